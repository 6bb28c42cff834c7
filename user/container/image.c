/* A stranger wrote these documents, and the engines parse them with Go, which ignores the case of
 * field names and merges repeated ones. So this follows no path to "Labels": it looks at every
 * object, and refuses a document with a repeated key. */
#include "container/image.h"

#include <errno.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

#define MAX_DOCUMENT (16 << 20)
#define MAX_BLOBS 1024
#define CONTENT_STORE "io.containerd.content.v1.content/blobs"

struct search {
	const char *key;
	const json_t *value;
	json_t *digests; /* that the documents so far refer to, layers aside */
	bool saw_config;
	struct error *error;
};

/* Without recursion, since the document chooses its depth. */
static bool search_json(struct search *search, json_t *document)
{
	AUTO_JSON json_t *queue = json_pack("[O]", document);
	json_t *json, *member;
	const char *key;
	size_t i;

	json_array_foreach(queue, i, json) {
		if (json_equal(json_object_get(json, search->key), search->value))
			return true;
		json_array_extend(queue, json);
		json_object_foreach(json, key, member) {
			/* Go also takes the letter U+017F for the "s" of "digest". */
			if (!strncasecmp(key, "dige", strlen("dige")) && json_is_string(member))
				json_array_append(search->digests, member);
			if (json != document || strcmp(key, "layers") != 0)
				json_array_append(queue, member);
		}
	}
	return false;
}

static int search_file(struct search *search, const char *path)
{
	AUTO_FREE char *text = NULL;
	json_error_t problem;
	size_t size;
	int result = file_read(path, MAX_DOCUMENT, &text, &size);

	if (result)
		return fail(search->error, -result, "cannot read %s: %m", path);

	AUTO_JSON json_t *document = json_loadb(
		text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL,
		&problem);

	if (!document)
		return fail(search->error, EBADMSG, "cannot parse %s: %s", path, problem.text);
	search->saw_config |= json_object_get(document, "rootfs") != NULL;
	return search_json(search, document);
}

static char *glob_quote(const char *path)
{
	char *quoted = xalloc(2 * strlen(path) + 1), *end = quoted;

	for (; *path; *end++ = *path++)
		if (strchr("*?[\\", *path))
			*end++ = '\\';
	return quoted;
}

static int search_files(struct search *search, const char *folder, const char *pattern)
{
	AUTO_FREE char *quoted = glob_quote(folder), *whole = xasprintf("%s/%s", quoted, pattern);
	glob_t found = { 0 };
	int result = glob(whole, 0, NULL, &found)
	                     ? fail(search->error, ENOENT, "there is no %s/%s", folder, pattern)
	                     : 0;

	for (size_t i = 0; !result && i < found.gl_pathc; i++)
		result = search_file(search, found.gl_pathv[i]);
	globfree(&found);
	return result;
}

/* ALGORITHM/HEX, or NULL for what is no digest. */
static char *digest_to_path(const char *digest)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyz0123456789";
	size_t colon = strspn(digest, letters);

	if (digest[colon] != ':' || !digest[colon + 1] ||
	    digest[colon + 1 + strspn(digest + colon + 1, letters)])
		return NULL;
	return xasprintf("%.*s/%s", (int)colon, digest, digest + colon + 1);
}

static bool has_blob(const char *blobs, const char *digest)
{
	AUTO_FREE char *name = digest_to_path(digest);
	AUTO_FREE char *path = name ? xasprintf("%s/%s", blobs, name) : NULL;

	return path && !access(path, F_OK);
}

/* Searches the index and every platform that was pulled, whichever of them Docker has read. */
static int search_blobs(struct search *search, const char *blobs, const struct image *image)
{
	AUTO_JSON json_t *seen = json_object();
	int result = 0;

	json_array_append_new(search->digests, json_string(image->id));
	json_array_append_new(search->digests, json_string(image->manifest));
	for (size_t i = 0; !result && i < json_array_size(search->digests); i++) {
		const char *digest = json_string_value(json_array_get(search->digests, i));

		if (json_object_get(seen, digest) || !has_blob(blobs, digest))
			continue;
		if (json_object_size(seen) == MAX_BLOBS)
			return fail(search->error, E2BIG, "it has over %d manifests", MAX_BLOBS);
		json_object_set_new(seen, digest, json_true());

		AUTO_FREE char *name = digest_to_path(digest);

		result = search_files(search, blobs, name);
	}
	return result;
}

/* A bundle's link "work" leads into containerd's root. A running container's bundle is not known,
 * so the usual roots follow: that of Docker's own containerd, and the system's. */
static int search_containerd(struct search *search, const struct container *container)
{
	AUTO_FREE char *linked =
		container->bundle ? xasprintf("%s/work/../../..", container->bundle) : NULL;
	AUTO_FREE char *own = xasprintf("%s/../../containerd/daemon", container->folder);
	const char *const roots[] = { linked ?: own, own, "/var/lib/containerd" };
	const struct image *image = &container->stored_image;

	for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
		AUTO_FREE char *blobs = xasprintf("%s/" CONTENT_STORE, roots[i]);

		if (has_blob(blobs, image->id) && has_blob(blobs, image->manifest))
			return search_blobs(search, blobs, image);
	}
	return fail(search->error, ENOENT, "containerd's store does not have %s", image->id);
}

/* The folder is ROOT/containers/ID. */
static int search_docker(struct search *search, const struct container *container)
{
	AUTO_FREE char *name = digest_to_path(container->stored_image.id);
	AUTO_FREE char *pattern = xasprintf("../../image/*/imagedb/content/%s", name ?: "");

	return search_files(search, container->folder, pattern);
}

/* The folder is STORAGE/DRIVER-containers/ID/userdata. An image's config is named by "=" and its
 * digest in base64, so it begins with that of "sha". */
static int search_podman(struct search *search, const struct container *container)
{
	AUTO_FREE char *id = glob_quote(container->stored_image.id);
	AUTO_FREE char *pattern = xasprintf("../../../*-images/%s/=c2hh*", id);

	return search_files(search, container->folder, pattern);
}

int image_has_label(const struct container *container, const char *key, const json_t *value,
                    struct error *error)
{
	const struct image *image = &container->stored_image;
	AUTO_JSON json_t *digests = json_array();
	struct search search = { key, value, digests, .error = error };

	if (!container->folder)
		return fail(error, ENOENT, "the engine's folder for the container is not known");
	if (!image->id)
		return 0;

	int result = container->is_podman ? search_podman(&search, container)
	             : image->manifest    ? search_containerd(&search, container)
	                                  : search_docker(&search, container);

	if (!result && !search.saw_config)
		return fail(error, ENOENT, "the engine no longer has the config of %s", image->id);
	return result;
}
