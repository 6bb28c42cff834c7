#include "gateway/ca.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "policy/name.h"
#include "util/file.h"

#define KEY_FILE "tls.key"
#define CERTIFICATE_FILE "tls.crt"
#define ROOT_FILE "ca.crt"

#define OWN_LIFETIME (3650 * CA_DAY)
#define MAX_FILE_BYTES (1 << 20)
#define MIN_SECURITY_BITS 112 /* RSA with 2048 bits */
#define SERIAL_BITS 127

struct ca {
	char *path, *key_path;
	bool own;
	EVP_PKEY *key, *leaf_key;
	STACK_OF(X509) * chain; /* the key's certificate is the first */
	char *certificates;
};

static void release_bio(BIO **bio)
{
	BIO_free(*bio);
}

static void release_certificate(X509 **certificate)
{
	X509_free(*certificate);
}

static void release_key(EVP_PKEY **key)
{
	EVP_PKEY_free(*key);
}

static const char *library_error(void)
{
	const char *reason = ERR_reason_error_string(ERR_peek_last_error());

	ERR_clear_error();
	return reason ?: "OpenSSL gave no reason";
}

static char *text_of(BIO *memory)
{
	char *bytes;
	long size = BIO_get_mem_data(memory, &bytes);

	return xstrndup(bytes, size);
}

static X509 *signer(const struct ca *ca)
{
	return sk_X509_value(ca->chain, 0);
}

/* Making certificates */

static bool set_random_serial(X509 *certificate)
{
	BIGNUM *number = BN_new();
	bool done = number && BN_rand(number, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
	            BN_to_ASN1_INTEGER(number, X509_get_serialNumber(certificate));

	BN_free(number);
	return done;
}

/* Without `common_name`, the subject is empty. */
static X509 *begin_certificate(EVP_PKEY *key, const char *common_name, time_t now, long lifetime)
{
	AUTO(release_certificate) X509 *certificate = X509_new();

	if (!certificate || !X509_set_version(certificate, X509_VERSION_3) ||
	    !set_random_serial(certificate) || !X509_set_pubkey(certificate, key) ||
	    !ASN1_TIME_set(X509_getm_notBefore(certificate), now - CA_BACKDATE) ||
	    !ASN1_TIME_set(X509_getm_notAfter(certificate), now - CA_BACKDATE + lifetime))
		return NULL;
	if (common_name &&
	    !X509_NAME_add_entry_by_NID(X509_get_subject_name(certificate), NID_commonName,
	                                MBSTRING_ASC, (const void *)common_name, -1, -1, 0))
		return NULL;
	return TAKE(certificate);
}

/* `value` is in the syntax of x509v3_config(5). */
static bool extend(X509 *certificate, X509 *issuer, int nid, const char *value)
{
	X509V3_CTX context = { 0 };

	X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);

	X509_EXTENSION *extension = X509V3_EXT_nconf_nid(NULL, &context, nid, value);
	bool done = extension && X509_add_ext(certificate, extension, -1);

	X509_EXTENSION_free(extension);
	return done;
}

static bool sign(X509 *certificate, X509 *issuer, EVP_PKEY *key)
{
	return X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
	       extend(certificate, issuer, NID_subject_key_identifier, "hash") &&
	       (certificate == issuer ||
	        extend(certificate, issuer, NID_authority_key_identifier, "keyid,issuer")) &&
	       X509_sign(certificate, key, EVP_sha256()) > 0;
}

static X509 *make_root(EVP_PKEY *key, time_t now)
{
	unsigned long long tag;

	/* Clients find a root by its subject, so that of each host differs. */
	if (RAND_bytes((void *)&tag, sizeof(tag)) != 1)
		return NULL;

	AUTO_FREE char *name = xasprintf("Postern CA %016llx", tag);
	AUTO(release_certificate) X509 *root = begin_certificate(key, name, now, OWN_LIFETIME);

	if (!root || !extend(root, root, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") ||
	    !extend(root, root, NID_key_usage, "critical,keyCertSign,cRLSign") ||
	    !sign(root, root, key))
		return NULL;
	return TAKE(root);
}

static X509 *make_leaf(const struct ca *ca, const char *name, time_t now)
{
	/* RFC 5280 limits a common name, and wants the alternative name critical if the subject is
	 * empty. */
	bool fits = strlen(name) <= ub_common_name;
	AUTO_FREE char *alternative = xasprintf("%sDNS:%s", fits ? "" : "critical,", name);
	AUTO(release_certificate)
	X509 *leaf = begin_certificate(ca->leaf_key, fits ? name : NULL, now, CA_LEAF_LIFETIME);
	X509 *issuer = signer(ca);

	if (!leaf || !extend(leaf, issuer, NID_basic_constraints, "critical,CA:FALSE") ||
	    !extend(leaf, issuer, NID_key_usage, "critical,digitalSignature") ||
	    !extend(leaf, issuer, NID_ext_key_usage, "serverAuth") ||
	    !extend(leaf, issuer, NID_subject_alt_name, alternative) ||
	    !sign(leaf, issuer, ca->key))
		return NULL;
	return TAKE(leaf);
}

char *ca_issue(const struct ca *ca, const char *name, time_t now)
{
	struct error ignored;

	if (!name_is_plain(name) || ca_check_dates(ca, now, &ignored))
		return NULL;

	AUTO(release_certificate) X509 *leaf = make_leaf(ca, name, now);
	AUTO(release_bio) BIO *pem = BIO_new(BIO_s_mem());
	bool done = leaf && pem &&
	            PEM_write_bio_PrivateKey(pem, ca->leaf_key, NULL, NULL, 0, NULL, NULL) &&
	            PEM_write_bio_X509(pem, leaf);

	for (int i = 0; done && i < sk_X509_num(ca->chain); i++)
		if (X509_self_signed(sk_X509_value(ca->chain, i), false) != 1)
			done = PEM_write_bio_X509(pem, sk_X509_value(ca->chain, i));
	ERR_clear_error();
	return done ? text_of(pem) : NULL;
}

/* Loading */

/* With no `name`, reads the descriptor itself. */
static int read_pem(int at, const char *name, BIO **pem)
{
	AUTO_CLOSE int fd = name ? openat(at, name, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
	                         : fcntl(at, F_DUPFD_CLOEXEC, 0);
	AUTO_FREE char *text = NULL;
	size_t size;

	if (fd < 0 || lseek(fd, 0, SEEK_SET) < 0)
		return -errno;

	int result = file_read_fd(fd, MAX_FILE_BYTES, &text, &size);

	if (result)
		return result;
	*pem = BIO_new(BIO_s_mem());
	result = *pem && BIO_write(*pem, text, size) == (int)size ? 0 : -ENOMEM;
	explicit_bzero(text, size);
	return result;
}

static char *path_of(const struct ca *ca, const char *name)
{
	return name ? xasprintf("%s/%s", ca->path, name) : xstrdup(ca->path);
}

static int refuse_password(char *buffer, int size, int writing, void *asked)
{
	(void)buffer, (void)size, (void)writing;
	*(bool *)asked = true;
	return -1;
}

static int read_key(struct ca *ca, int at, const char *name, struct error *error)
{
	const char *path = ca->key_path = path_of(ca, name);
	AUTO(release_bio) BIO *pem = NULL;
	int result = read_pem(at, name, &pem);
	bool encrypted = false;

	if (result)
		return fail(error, -result, "cannot read the CA's key %s: %m", path);
	ca->key = PEM_read_bio_PrivateKey(pem, NULL, refuse_password, &encrypted);
	if (encrypted)
		return fail(error, EINVAL,
		            "the CA's key in %s has a password; take it off with 'openssl pkey'",
		            path);
	if (!ca->key)
		return fail(error, EINVAL, "%s has no private key in PEM form; add the CA's", path);
	if (!EVP_PKEY_is_a(ca->key, "RSA") && !EVP_PKEY_is_a(ca->key, "EC"))
		return fail(error, EINVAL,
		            "the CA's key in %s is of the type %s, which many clients refuse; use "
		            "RSA or EC",
		            path, EVP_PKEY_get0_type_name(ca->key));
	if (EVP_PKEY_get_security_bits(ca->key) < MIN_SECURITY_BITS)
		return fail(error, EINVAL,
		            "the CA's key in %s has only %d bits, which clients refuse; use RSA "
		            "with 2048 or more, or P-256",
		            path, EVP_PKEY_get_bits(ca->key));
	return 0;
}

static bool chain_has(const struct ca *ca, const X509 *certificate)
{
	for (int i = 0; i < sk_X509_num(ca->chain); i++)
		if (!X509_cmp(sk_X509_value(ca->chain, i), certificate))
			return true;
	return false;
}

static int read_certificates(struct ca *ca, int at, const char *name, struct error *error)
{
	AUTO_FREE char *path = path_of(ca, name);
	AUTO(release_bio) BIO *pem = NULL;
	int result = read_pem(at, name, &pem);

	if (result)
		return fail(error, -result, "cannot read the CA's certificate %s: %m", path);
	for (X509 *next; (next = PEM_read_bio_X509(pem, NULL, refuse_password, &(bool){ 0 }));) {
		int place = X509_check_private_key(next, ca->key) ? 0 : -1;

		if (chain_has(ca, next) || !sk_X509_insert(ca->chain, next, place))
			X509_free(next);
	}
	if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
		return fail(error, EINVAL, "a certificate in %s is damaged: %s", path,
		            library_error());
	if (!sk_X509_num(ca->chain))
		return fail(error, EINVAL, "%s has no certificate in PEM form; add the CA's", path);
	return 0;
}

static int read_files(struct ca *ca, int fd, bool folder, struct error *error)
{
	int result = read_key(ca, fd, folder ? KEY_FILE : NULL, error);

	result = result ?: read_certificates(ca, fd, folder ? CERTIFICATE_FILE : NULL, error);
	if (!result && folder && !faccessat(fd, ROOT_FILE, F_OK, 0))
		result = read_certificates(ca, fd, ROOT_FILE, error);
	return result;
}

static int complete(struct ca *ca, struct error *error)
{
	AUTO(release_bio) BIO *pem = BIO_new(BIO_s_mem());

	if (!X509_check_private_key(signer(ca), ca->key))
		return fail(
			error, EINVAL,
			"the key in %s belongs to none of the certificates there; give the CA's "
			"own certificate",
			ca->path);
	if (X509_check_ca(signer(ca)) != 1)
		return fail(error, EINVAL,
		            "the certificate in %s may not sign others; it needs basicConstraints "
		            "CA:TRUE, and keyCertSign in any keyUsage",
		            ca->path);

	bool done = pem && (ca->leaf_key = EVP_EC_gen("P-256"));

	for (int i = 0; done && i < sk_X509_num(ca->chain); i++)
		done = PEM_write_bio_X509(pem, sk_X509_value(ca->chain, i));
	if (!done)
		return fail(error, EIO, "cannot make a key for the gateway: %s", library_error());
	ca->certificates = text_of(pem);
	return 0;
}

static int load(int fd, const char *path, bool own, time_t now, struct ca **out,
                struct error *error)
{
	AUTO(ca_release) struct ca *ca = xalloc(sizeof(*ca));
	struct stat info;

	*ca = (struct ca){ .path = xstrdup(path), .own = own, .chain = sk_X509_new_null() };
	if (fstat(fd, &info) < 0 || (!S_ISDIR(info.st_mode) && !S_ISREG(info.st_mode)))
		return fail(error, EINVAL, "the CA %s is neither a folder nor a file", path);

	int result = read_files(ca, fd, S_ISDIR(info.st_mode), error);

	result = result ?: complete(ca, error) ?: ca_check_dates(ca, now, error);
	ERR_clear_error();
	if (!result)
		*out = TAKE(ca);
	return result;
}

int ca_load(const char *path, time_t now, struct ca **out, struct error *error)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);

	if (fd < 0)
		return fail(error, errno,
		            "cannot open the CA %s: %m; name a folder with " CERTIFICATE_FILE
		            " and " KEY_FILE ", or one PEM file with both",
		            path);
	return load(fd, path, false, now, out, error);
}

/* The host's own CA */

static int write_pem(int folder, const char *name, BIO *pem, uid_t owner)
{
	AUTO_CLOSE int fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	char *bytes;
	long size = BIO_get_mem_data(pem, &bytes);

	if (fd < 0 || fchown(fd, owner, -1) < 0)
		return -errno;
	return file_write_fd(fd, bytes, size) ?: fsync(fd) < 0 ? -errno : 0;
}

/* The folder appears whole or not at all. If another process makes it first, that one stays. */
static int write_folder(const char *folder, uid_t owner, BIO *key, BIO *certificate)
{
	AUTO_FREE char *draft = xasprintf("%s.XXXXXX", folder);
	AUTO_FREE char *parent = xstrdup(folder);
	int result = directory_make(dirname(parent), 0755);

	if (result || !mkdtemp(draft))
		return result ?: -errno;

	AUTO_CLOSE int fd = open(draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || fchown(fd, owner, -1) < 0 || fchmod(fd, 0700) < 0)
		result = -errno;
	result = result ?: write_pem(fd, KEY_FILE, key, owner);
	result = result ?: write_pem(fd, CERTIFICATE_FILE, certificate, owner);
	if (!result && (fsync(fd) < 0 || rename(draft, folder) < 0))
		result = -errno;
	if (result) {
		unlinkat(fd, KEY_FILE, 0);
		unlinkat(fd, CERTIFICATE_FILE, 0);
		rmdir(draft);
	}
	return result == -ENOTEMPTY || result == -EEXIST ? 0 : result;
}

static int make_own(const char *folder, uid_t owner, time_t now, struct error *error)
{
	AUTO(release_key) EVP_PKEY *key = EVP_EC_gen("P-256");
	AUTO(release_certificate) X509 *root = key ? make_root(key, now) : NULL;
	AUTO(release_bio) BIO *key_pem = BIO_new(BIO_s_mem());
	AUTO(release_bio) BIO *root_pem = BIO_new(BIO_s_mem());

	if (!root || !key_pem || !root_pem || !PEM_write_bio_X509(root_pem, root) ||
	    !PEM_write_bio_PrivateKey(key_pem, key, NULL, NULL, 0, NULL, NULL))
		return fail(error, EIO, "cannot make a CA: %s", library_error());

	int result = write_folder(folder, owner, key_pem, root_pem);

	if (result)
		return fail(error, -result,
		            "cannot make the CA in %s: %m; make that place writable, or start the "
		            "daemon with --ca",
		            folder);
	return 0;
}

int ca_load_own(const char *folder, uid_t owner, time_t now, struct ca **out, struct error *error)
{
	struct stat info;
	int result = lstat(folder, &info) < 0 ? make_own(folder, owner, now, error) : 0;

	if (result)
		return result;

	AUTO_CLOSE int fd = open(folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0 || fstat(fd, &info) < 0)
		return fail(error, errno,
		            "cannot open the CA's folder %s: %m; remove it to get a new CA",
		            folder);
	if (info.st_uid != owner || info.st_mode & 0077)
		return fail(
			error, EPERM,
			"the CA's folder %s must belong to uid %u with mode 0700, but has uid %u "
			"and mode %04o, so a sandbox may know its key; remove it to get a new "
			"CA, or give a CA of your own with 'postern daemon --ca'",
			folder, owner, info.st_uid, info.st_mode & 07777);
	return load(fd, folder, true, now, out, error);
}

/* Looking at a CA */

static int fail_for_date(const struct ca *ca, const char *what, const ASN1_TIME *time,
                         struct error *error)
{
	struct tm parts = { 0 };
	char date[32];

	ASN1_TIME_to_tm(time, &parts);
	strftime(date, sizeof(date), "%F %R UTC", &parts);
	return fail(error, EKEYEXPIRED,
	            "the CA in %s %s %s; if this host's clock is right, %s and restart the daemon, "
	            "then give guests the output of 'postern ca' again",
	            ca->path, what, date, ca->own ? "remove that folder" : "renew it");
}

int ca_check_dates(const struct ca *ca, time_t now, struct error *error)
{
	for (int i = 0; i < sk_X509_num(ca->chain); i++) {
		const ASN1_TIME *from = X509_get0_notBefore(sk_X509_value(ca->chain, i));
		const ASN1_TIME *until = X509_get0_notAfter(sk_X509_value(ca->chain, i));

		if (ASN1_TIME_cmp_time_t(until, now) <= 0)
			return fail_for_date(ca, "expired on", until, error);
		if (ASN1_TIME_cmp_time_t(from, now) > 0)
			return fail_for_date(ca, "is not valid before", from, error);
	}
	return 0;
}

const char *ca_shortcoming(const struct ca *ca)
{
	X509 *certificate = signer(ca);
	int constraints = X509_get_ext_by_NID(certificate, NID_basic_constraints, -1);

	if (!X509_get0_subject_key_id(certificate))
		return "it has no subjectKeyIdentifier";
	if (!(X509_get_extension_flags(certificate) & EXFLAG_KUSAGE))
		return "it has no keyUsage";
	if (!X509_EXTENSION_get_critical(X509_get_ext(certificate, constraints)))
		return "its basicConstraints are not critical";
	return NULL;
}

const char *ca_key_path(const struct ca *ca)
{
	return ca->key_path;
}

const char *ca_certificates(const struct ca *ca)
{
	return ca->certificates;
}

void ca_free(struct ca *ca)
{
	if (!ca)
		return;
	EVP_PKEY_free(ca->key);
	EVP_PKEY_free(ca->leaf_key);
	sk_X509_pop_free(ca->chain, X509_free);
	free(ca->certificates);
	free(ca->key_path);
	free(ca->path);
	free(ca);
}

void ca_release(struct ca **ca)
{
	ca_free(*ca);
}
