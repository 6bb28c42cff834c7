/* The CA's certificates, judged by OpenSSL's strict verifier. */
#include <errno.h>
#include <ftw.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "gateway/ca.h"
#include "util/child.h"
#include "util/file.h"
#undef fail
#include <cmocka.h>

#define NOW 1800000000

static char *scratch, *folder;
static struct error error;

static int set_up(void **state)
{
	(void)state;
	scratch = mkdtemp(xstrdup("/tmp/postern-ca-XXXXXX"));
	folder = xasprintf("%s/etc/ca", scratch);
	return 0;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
	(void)info, (void)type, (void)walk;
	return remove(path);
}

static int tear_down(void **state)
{
	int result = nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS);

	(void)state;
	free(folder);
	free(scratch);
	return result;
}

static struct ca *own_ca(void)
{
	struct ca *ca = NULL;

	assert_int_equal(ca_load_own(folder, getuid(), NOW, &ca, &error), 0);
	return ca;
}

static X509 *first_certificate(const char *pem)
{
	BIO *bio = BIO_new_mem_buf(pem, -1);
	X509 *certificate = PEM_read_bio_X509(bio, NULL, NULL, NULL);

	BIO_free(bio);
	assert_non_null(certificate);
	return certificate;
}

static int verify(const struct ca *ca, const char *pem, const char *name, time_t when)
{
	X509 *root = first_certificate(ca_certificates(ca)), *leaf = first_certificate(pem);
	X509_STORE *store = X509_STORE_new();
	X509_STORE_CTX *context = X509_STORE_CTX_new();

	X509_STORE_add_cert(store, root);
	X509_STORE_CTX_init(context, store, leaf, NULL);
	X509_STORE_CTX_set_flags(context, X509_V_FLAG_X509_STRICT);
	X509_STORE_CTX_set_purpose(context, X509_PURPOSE_SSL_SERVER);
	X509_STORE_CTX_set_time(context, 0, when);
	X509_VERIFY_PARAM_set1_host(X509_STORE_CTX_get0_param(context), name, 0);
	X509_verify_cert(context);

	int result = X509_STORE_CTX_get_error(context);

	X509_STORE_CTX_free(context);
	X509_STORE_free(store);
	X509_free(leaf);
	X509_free(root);
	return result;
}

static void a_certificate_passes_strict_checks_for_its_name_and_time(void **state)
{
	AUTO(ca_release) struct ca *ca = own_ca();
	AUTO_FREE char *pem = ca_issue(ca, "api.example.test", NOW);

	(void)state;
	assert_null(ca_shortcoming(ca));
	assert_int_equal(verify(ca, pem, "api.example.test", NOW), X509_V_OK);
	assert_int_equal(verify(ca, pem, "api.example.test", NOW - CA_DAY), X509_V_OK);
	assert_int_equal(verify(ca, pem, "api.example.test", NOW + 27 * CA_DAY), X509_V_OK);
	assert_int_equal(verify(ca, pem, "api.example.test", NOW + 29 * CA_DAY),
	                 X509_V_ERR_CERT_HAS_EXPIRED);
	assert_int_equal(verify(ca, pem, "example.test", NOW), X509_V_ERR_HOSTNAME_MISMATCH);
}

static void a_name_of_any_length_gets_one(void **state)
{
	AUTO(ca_release) struct ca *ca = own_ca();

	(void)state;
	for (int length = 58; length <= 63; length++) {
		AUTO_FREE char *name = xasprintf("a%0*d.test", length - 1, 0);
		AUTO_FREE char *pem = ca_issue(ca, name, NOW);

		assert_int_equal(verify(ca, pem, name, NOW), X509_V_OK);
	}
}

static void certificates_share_a_key_but_no_serial(void **state)
{
	AUTO(ca_release) struct ca *ca = own_ca();
	AUTO_FREE char *first = ca_issue(ca, "a.test", NOW);
	AUTO_FREE char *second = ca_issue(ca, "a.test", NOW);
	X509 *one = first_certificate(first), *other = first_certificate(second);

	(void)state;
	assert_int_equal(EVP_PKEY_eq(X509_get0_pubkey(one), X509_get0_pubkey(other)), 1);
	assert_true(ASN1_INTEGER_cmp(X509_get0_serialNumber(one), X509_get0_serialNumber(other)));
	X509_free(one);
	X509_free(other);
}

static void a_name_that_is_not_plain_gets_none(void **state)
{
	static const char *const names[] = { "",        "*.a.test", "a.test,DNS:b.test", "A.test",
		                             "a..test", "a.test.",  "a.test\n" };
	AUTO(ca_release) struct ca *ca = own_ca();

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		assert_null(ca_issue(ca, names[i], NOW));
}

static void the_own_ca_is_made_once(void **state)
{
	AUTO(ca_release) struct ca *first = own_ca();
	AUTO(ca_release) struct ca *second = own_ca();
	AUTO(ca_release) struct ca *given = NULL;

	(void)state;
	assert_int_equal(ca_load(folder, NOW, &given, &error), 0);
	assert_string_equal(ca_certificates(first), ca_certificates(second));
	assert_string_equal(ca_certificates(first), ca_certificates(given));
	assert_null(strstr(ca_certificates(first), "KEY-"));
}

static void a_folder_that_others_could_read_is_refused(void **state)
{
	AUTO(ca_release) struct ca *ca = own_ca();
	struct ca *refused;

	(void)state;
	assert_int_equal(ca_load_own(folder, getuid() + 1, NOW, &refused, &error), -EPERM);
	chmod(folder, 0750);
	assert_int_equal(ca_load_own(folder, getuid(), NOW, &refused, &error), -EPERM);
	assert_non_null(strstr(error.text, "mode 0750"));
}

static void an_expired_ca_says_what_to_do(void **state)
{
	AUTO(ca_release) struct ca *ca = own_ca();
	time_t later = NOW + 3650 * CA_DAY;
	struct ca *refused;

	(void)state;
	assert_null(ca_issue(ca, "a.test", later));
	assert_int_equal(ca_load_own(folder, getuid(), later, &refused, &error), -EKEYEXPIRED);
	assert_non_null(strstr(error.text, "remove that folder and restart the daemon"));
}

static void shell(const char *script)
{
	AUTO_FREE char *output = NULL;

	if (child_capture((const char *[]){ "sh", "-ec", script, scratch, NULL }, &output, &error))
		assert_string_equal(error.text, "");
}

static void an_intermediate_is_sent_along(void **state)
{
	AUTO_FREE char *path = xasprintf("%s/issued.pem", scratch);
	AUTO(ca_release) struct ca *ca = NULL;

	(void)state;
	shell("cd $0; make() { openssl req -x509 -config /dev/null -nodes -newkey rsa:2048 "
	      "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=keyCertSign "
	      "-addext subjectKeyIdentifier=hash \"$@\"; }; "
	      "make -subj /CN=root -keyout ca.key -out ca.crt; "
	      "make -subj /CN=middle -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key "
	      "-addext authorityKeyIdentifier=keyid");
	assert_int_equal(ca_load(scratch, time(NULL) + 60, &ca, &error), 0);

	AUTO_FREE char *pem = ca_issue(ca, "a.test", time(NULL) + 60);

	assert_int_equal(file_replace(path, pem, strlen(pem)), 0);
	shell("cd $0; test $(grep -c 'BEGIN CERT' issued.pem) = 2; openssl verify -x509_strict "
	      "-purpose sslserver -verify_hostname a.test -CAfile ca.crt -untrusted issued.pem "
	      "issued.pem");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_certificate_passes_strict_checks_for_its_name_and_time),
		TEST(a_name_of_any_length_gets_one),
		TEST(certificates_share_a_key_but_no_serial),
		TEST(a_name_that_is_not_plain_gets_none),
		TEST(the_own_ca_is_made_once),
		TEST(a_folder_that_others_could_read_is_refused),
		TEST(an_expired_ca_says_what_to_do),
		TEST(an_intermediate_is_sent_along),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
