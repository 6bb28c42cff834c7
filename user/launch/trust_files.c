/* A container's roots come from its image, and this runs as root. So certificates are copied as
 * bytes, and never parsed. */
#include "launch/trust_files.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/words.h"
#include "util/file.h"

#define CA_FILE "ca.pem"
#define NPM_FILE "npm.pem"
#define JAVA_FILE "java.jks"
#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"
#define JAVA_PASSWORD "changeit"
#define MAX_ROOTS_BYTES (4 << 20)

/* Debian and Alpine, Fedora, openSUSE, and others. */
static const char *const system_bundles[] = {
	"/etc/ssl/certs/ca-certificates.crt",
	"/etc/pki/tls/certs/ca-bundle.crt",
	"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"/etc/ssl/ca-bundle.pem",
	"/etc/ssl/cert.pem",
};

/* Each names a PEM file. One that the workload has set gets a file of its own, with those roots. */
static const struct {
	const char *name;
	const char *file; /* if the workload has not set it; with NULL, it stays unset */
} variables[] = {
	{ "SSL_CERT_FILE", TRUST_BUNDLE }, /* OpenSSL, so Python's ssl; httpx; Go */
	{ "CURL_CA_BUNDLE", TRUST_BUNDLE },
	{ "GIT_SSL_CAINFO", TRUST_BUNDLE },
	{ "REQUESTS_CA_BUNDLE", TRUST_BUNDLE },
	{ "PIP_CERT", TRUST_BUNDLE },
	{ "CARGO_HTTP_CAINFO", TRUST_BUNDLE },
	{ "AWS_CA_BUNDLE", TRUST_BUNDLE },
	{ "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", TRUST_BUNDLE },
	{ "NODE_EXTRA_CA_CERTS", CA_FILE }, /* Node adds these to its own */
	{ "npm_config_cafile", NULL },
	{ "NPM_CONFIG_CAFILE", NULL },
	{ "NIX_SSL_CERT_FILE", NULL },
};

static void release_buffer(struct evbuffer **buffer)
{
	evbuffer_free(*buffer);
}

static void release_bio(BIO **bio)
{
	BIO_free(*bio);
}

struct block {
	char *label, *header;
	unsigned char *der;
	long size;
};

static void block_release(struct block *block)
{
	OPENSSL_free(block->label);
	OPENSSL_free(block->header);
	OPENSSL_clear_free(block->der, block->size);
	*block = (struct block){ 0 };
}

/* Passes over keys, and blocks that are damaged. */
static bool next_certificate(BIO *pem, struct block *block)
{
	for (size_t left = SIZE_MAX; BIO_ctrl_pending(pem) < left;) {
		left = BIO_ctrl_pending(pem);
		block_release(block);
		if (PEM_read_bio(pem, &block->label, &block->header, &block->der, &block->size) &&
		    (!strcmp(block->label, PEM_STRING_X509) ||
		     !strcmp(block->label, PEM_STRING_X509_TRUSTED)))
			return true;
		ERR_clear_error();
	}
	return false;
}

static size_t copy_certificates(BIO *to, const char *text)
{
	AUTO(release_bio) BIO *from = BIO_new_mem_buf(text, -1);
	AUTO(block_release) struct block block = { 0 };
	size_t count = 0;

	while (next_certificate(from, &block))
		count += PEM_write_bio(to, block.label, "", block.der, block.size) > 0;
	return count;
}

static size_t copy_roots(BIO *to, const struct trust_source *source, const char *path)
{
	AUTO_CLOSE int fd =
		source->open ? source->open(path, source->context) : open(path, O_PATH | O_CLOEXEC);
	AUTO_FREE char *text = NULL;

	return file_read_regular(fd, MAX_ROOTS_BYTES, &text) ? 0 : copy_certificates(to, text);
}

static bool copy_system_roots(BIO *to, const struct trust_source *source)
{
	for (size_t i = 0; i < ARRAY_SIZE(system_bundles); i++)
		if (copy_roots(to, source, system_bundles[i]))
			return true;
	return false;
}

static const char *own_file(const struct trust_source *source, const char *variable)
{
	const char *path = environment_get(source->environment, variable);

	return path && *path ? path : NULL;
}

static void add_file(struct trust_files *files, const char *name, const void *bytes, size_t size)
{
	*APPEND(files->all, files->count) =
		(struct trust_file){ xstrdup(name), memcpy(xalloc(size + 1), bytes, size), size };
}

static void add_pem(struct trust_files *files, const char *name, BIO *roots, const char *more)
{
	char *bytes;

	copy_certificates(roots, more);

	long size = BIO_get_mem_data(roots, &bytes);

	add_file(files, name, bytes, size);
}

/* Without `path`, it has the system's roots. An image may have none, since Node, Java and pip bring
 * their own. The variables take those from them, so they get the host's. */
static void add_bundle(struct trust_files *files, const char *name, const char *ca,
                       const struct trust_source *source, const char *path)
{
	AUTO(release_bio) BIO *roots = BIO_new(BIO_s_mem());

	if (path)
		copy_roots(roots, source, path);
	else if (!copy_system_roots(roots, source))
		copy_system_roots(roots, &(struct trust_source){ 0 });
	add_pem(files, name, roots, ca);
}

static void put_number(struct evbuffer *to, uint64_t number, int size)
{
	while (size--)
		evbuffer_add(to, &(uint8_t){ number >> 8 * size }, 1);
}

static void put_text(struct evbuffer *to, const char *text)
{
	put_number(to, strlen(text), 2);
	evbuffer_add(to, text, strlen(text));
}

static uint32_t put_java_entries(struct evbuffer *to, const char *bundle)
{
	AUTO(release_bio) BIO *pem = BIO_new_mem_buf(bundle, -1);
	AUTO(block_release) struct block block = { 0 };
	uint32_t count = 0;

	while (next_certificate(pem, &block)) {
		if (strcmp(block.label, PEM_STRING_X509) != 0)
			continue;

		AUTO_FREE char *alias = xasprintf("root-%u", ++count);

		put_number(to, 2, 4); /* a trusted certificate */
		put_text(to, alias);
		put_number(to, 0, 8); /* when it was added */
		put_text(to, "X.509");
		put_number(to, block.size, 4);
		evbuffer_add(to, block.der, block.size);
	}
	return count;
}

/* JKS, unlike PKCS #12, is read by every Java without a password. It ends with a SHA-1 digest of
 * the password in UTF-16, a fixed phrase and all the rest, which is checked if a password is given.
 */
static int add_java_store(struct trust_files *files, const char *bundle, struct error *error)
{
	AUTO(release_buffer) struct evbuffer *entries = evbuffer_new();
	AUTO(release_buffer) struct evbuffer *store = evbuffer_new();
	uint32_t count = put_java_entries(entries, bundle);
	unsigned char digest[SHA_DIGEST_LENGTH];

	for (const char *letter = JAVA_PASSWORD; *letter; letter++)
		put_number(store, *letter, 2);
	evbuffer_add_printf(store, "Mighty Aphrodite");

	size_t salt = evbuffer_get_length(store);

	put_number(store, 0xfeedfeed, 4);
	put_number(store, 2, 4); /* the version */
	put_number(store, count, 4);
	evbuffer_add_buffer(store, entries);
	if (!SHA1(evbuffer_pullup(store, -1), evbuffer_get_length(store), digest))
		return fail(error, ENOSYS, "cannot make Java's trust store: OpenSSL has no SHA-1");
	evbuffer_drain(store, salt);
	evbuffer_add(store, digest, sizeof(digest));
	add_file(files, JAVA_FILE, evbuffer_pullup(store, -1), evbuffer_get_length(store));
	return 0;
}

static void put_variable(struct trust_files *files, const char *name, char *value)
{
	json_object_set_new(files->variables, name, json_string_nocheck(value));
	free(value);
}

/* npm heeds NODE_EXTRA_CA_CERTS only if no .npmrc has a `cafile`. This variable comes before those,
 * and takes the place of all of Node's roots. */
static void add_npm(struct trust_files *files, const struct trust_source *source,
                    const char *folder)
{
	const char *extra = own_file(source, "NODE_EXTRA_CA_CERTS");
	AUTO(release_bio) BIO *roots = BIO_new(BIO_s_mem());

	if (own_file(source, "npm_config_cafile") || own_file(source, "NPM_CONFIG_CAFILE"))
		return;
	if (extra) {
		copy_roots(roots, source, extra);
		add_pem(files, NPM_FILE, roots, files->all[0].bytes);
	}
	put_variable(files, "npm_config_cafile",
	             xasprintf("%s/%s", folder, extra ? NPM_FILE : TRUST_BUNDLE));
}

/* The last of equal options counts. A type or password is set only in the place of an earlier one,
 * since it would also apply to a store that a command line names. */
static char *java_options(const char *own, const char *folder)
{
	const char *quote = !strpbrk(folder, " \t\n'\"") ? "" : strchr(folder, '"') ? "'" : "\"";

	return xasprintf("%s%s-Djavax.net.ssl.trustStore=%s%s/" JAVA_FILE "%s%s%s", own,
	                 *own ? " " : "", quote, folder, quote,
	                 strstr(own, "trustStoreType") ? " -Djavax.net.ssl.trustStoreType=JKS" : "",
	                 strstr(own, "trustStorePassword")
	                         ? " -Djavax.net.ssl.trustStorePassword=" JAVA_PASSWORD
	                         : "");
}

int trust_files_make(struct trust_files *files, const char *ca, const struct trust_source *source,
                     const char *folder, struct error *error)
{
	const char *main_roots = own_file(source, "SSL_CERT_FILE");

	files->variables = json_object();
	add_bundle(files, TRUST_BUNDLE, ca, source, main_roots);
	add_file(files, CA_FILE, ca, strlen(ca));
	for (size_t i = 0; i < ARRAY_SIZE(variables); i++) {
		const char *name = variables[i].name, *roots = own_file(source, name);
		bool apart = roots && (!main_roots || strcmp(roots, main_roots) != 0);
		AUTO_FREE char *own = xasprintf("%s.pem", name);
		const char *file = apart ? own : roots ? TRUST_BUNDLE : variables[i].file;

		if (apart)
			add_bundle(files, own, ca, source, roots);
		if (file)
			put_variable(files, name, xasprintf("%s/%s", folder, file));
	}
	put_variable(
		files, JAVA_VARIABLE,
		java_options(environment_get(source->environment, JAVA_VARIABLE) ?: "", folder));
	add_npm(files, source, folder);
	return add_java_store(files, files->all[0].bytes, error);
}

int trust_files_write(const struct trust_files *files, const char *folder, struct error *error)
{
	mode_t mask = umask(0022);
	int result = directory_make(folder, 0755);

	umask(mask);
	for (size_t i = 0; !result && i < files->count; i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, files->all[i].name);

		result = file_replace_as(path, files->all[i].bytes, files->all[i].size, 0644);
	}
	return result ? fail(error, -result, "cannot write the files of trust in %s: %m", folder)
	              : 0;
}

void trust_files_release(struct trust_files *files)
{
	for (size_t i = 0; i < files->count; i++) {
		free(files->all[i].name);
		free(files->all[i].bytes);
	}
	free(files->all);
	json_decref(files->variables);
}
