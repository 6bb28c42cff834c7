/* Finds the documents of a policy: in a source, in files, and through `use`. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "policy/loader.h"
#include "policy/presets.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"
#include "util/timestamp.h"

#define LONGEST_LIFE (100ULL * 365 * 24 * 3600 * SECOND)

/* A file is read once for each time of expiry, however many others use it. Its directory is part of
 * its identity, as the paths in it start from there. */
struct file_id {
	__u64 device, inode, directory_device, directory_inode;
};

struct visit {
	__u64 digest; /* of its identity and its text */
	bool finished;
};

static size_t max_bytes(bool small)
{
	return small ? POLICY_SMALL_BYTES : POLICY_MAX_BYTES;
}

static int refuse_size(struct loader *loader, const char *name)
{
	loader->too_large = true;
	return fail(loader->error, EINVAL, "%s: the policy is larger than %d MiB in all", name,
	            POLICY_MAX_BYTES >> 20);
}

static char *path_beside(const char *file, const char *path)
{
	const char *slash = file ? strrchr(file, '/') : NULL;

	if (!slash || *path == '/')
		return path_absolute(path);
	while (text_starts_with(path, "./") && path[2] != '/')
		path += 2;
	return xasprintf("%.*s/%s", (int)(slash - file), file, path);
}

/* Opening a device or a FIFO could block or have side effects, so the file's type is checked
 * first. */
static int open_regular(const char *path, struct file_id *id, struct error *error)
{
	AUTO_FREE char *directory = path_beside(path, ".");
	AUTO_CLOSE int fd = -1;
	struct stat file, parent;

	if (stat(path, &file) || stat(directory, &parent))
		return fail(error, errno, "cannot read %s: %m", path);
	if (S_ISREG(file.st_mode)) {
		fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		if (fd < 0 || fstat(fd, &file))
			return fail(error, errno, "cannot read %s: %m", path);
	}
	if (!S_ISREG(file.st_mode))
		return fail(error, EINVAL, "cannot read %s: it is %s", path,
		            S_ISDIR(file.st_mode) ? "a directory" : "not a regular file");
	*id = (struct file_id){ file.st_dev, file.st_ino, parent.st_dev, parent.st_ino };
	return take_fd(&fd);
}

static __u64 digest_file(const struct file_id *id, const char *text, size_t size)
{
	return hash_more(hash_bytes(id, sizeof(*id)), text, size);
}

static void add_digest(__u64 *all, __u64 file)
{
	*all = hash_more(*all, &file, sizeof(file));
}

static int read_file(const struct document *document, int fd, const struct file_id *id,
                     struct visit *visit)
{
	struct loader *loader = document->loader;
	AUTO_FREE char *text = NULL;
	size_t size;
	int result = file_read_fd(fd, loader->max_bytes - loader->bytes, &text, &size);

	if (result == -EFBIG)
		return refuse_size(loader, document->name);
	if (result)
		return fail(loader->error, -result, "cannot read %s: %m", document->path);
	loader->bytes += size;
	visit->digest = digest_file(id, text, size);
	add_digest(&loader->policy->files_digest, visit->digest);
	return document_read(document, text, size);
}

static int add_file(struct loader *loader, const char *path, unsigned depth,
                    const struct location *location)
{
	struct policy *policy = loader->policy;
	struct file_id id;
	AUTO_CLOSE int fd = open_regular(path, &id, loader->error);

	if (fd < 0)
		return error_code(location_prefix_error(location, loader->error));

	bool new_path = !table_put(&loader->paths, path, strlen(path), loader);
	const __u64 key[] = { id.device, id.inode, id.directory_device, id.directory_inode,
		              loader->until };
	struct visit *visit = table_get(&loader->visits, key, sizeof(key));

	if (new_path)
		*APPEND(policy->files, policy->file_count) = xstrdup(path);
	if (new_path && visit)
		add_digest(&policy->files_digest, visit->digest);
	if (visit && !visit->finished)
		return fail_at(loader->error, location,
		               "'use' makes a cycle: %s leads back here; remove one 'use'", path);
	if (visit)
		return 0;
	visit = xalloc(sizeof(*visit));
	table_put(&loader->visits, key, sizeof(key), visit);

	int result = read_file(&(struct document){ loader, path, path, depth }, fd, &id, visit);

	visit->finished = true;
	return result;
}

static int add_preset(struct loader *loader, const char *name, unsigned depth,
                      const struct location *location)
{
	const struct preset *preset = preset_find(name);

	if (!preset)
		return fail_at(
			loader->error, location,
			"there is no such preset as '%1$.100s'; 'postern presets' lists them; "
			"for a file, write ./%1$.100s",
			name);

	AUTO_FREE char *key = xasprintf("%llx %s", loader->until, preset->name);

	if (table_put(&loader->presets, key, strlen(key), loader))
		return 0;

	AUTO_FREE char *label = xasprintf(PRESET_ORIGIN "%s>", preset->name);
	AUTO_FREE char *text = xstrdup(preset->text);

	return document_read(&(struct document){ loader, label, NULL, depth }, text, strlen(text));
}

/* The daemon's working directory is not the user's. */
static int check_relative(const struct document *document, const char *path,
                          const struct location *location)
{
	if (document->path || !document->name || *path == '/')
		return 0;
	return fail_at(document->loader->error, location,
	               "a policy that is not a file has no directory to find '%.100s' in; write an "
	               "absolute path",
	               path);
}

int document_path(const struct document *document, const struct node *node, const char *key,
                  char **path)
{
	const char *text = node->text ?: "";

	if (!*text || strchr("~$", *text) || strlen(text) >= PATH_MAX)
		return fail_at(
			document->loader->error, &node->location,
			"'%s' is one path, absolute or from this file's directory; neither ~ "
			"nor a variable is expanded",
			key);
	if (check_relative(document, text, &node->location))
		return -EINVAL;
	*path = path_beside(document->path, text);
	return 0;
}

int document_use(const struct document *document, const char *what, const struct location *location)
{
	struct loader *loader = document->loader;

	if (loader_count_entry(loader, location))
		return -EINVAL;
	if (document->depth == POLICY_MAX_DEPTH)
		return fail_at(loader->error, location, "'use' is nested more than %d levels deep",
		               POLICY_MAX_DEPTH);
	if (!strpbrk(what, "/."))
		return add_preset(loader, what, document->depth + 1, location);
	if (check_relative(document, what, location))
		return -EINVAL;

	AUTO_FREE char *path = path_beside(document->path, what);

	return add_file(loader, path, document->depth + 1, location);
}

/* Converts a time of day to the kernel's clock, which no later setting of the date moves. */
static int read_expiry(struct loader *loader, const char *name, const json_t *expires)
{
	const char *text = json_string_value(expires) ?: "", *time = strchr(text, 'T');
	__u64 now = clock_read(CLOCK_REALTIME), end;

	if (!time || !strpbrk(time, "Z+-") || !timestamp_parse(text, &end))
		return fail(loader->error, EINVAL,
		            "%s: 'expires' is a time with its zone, such as 2027-01-05T10:10:00Z",
		            name);
	loader->until = end > now ? clock_now() + MIN(end - now, LONGEST_LIFE) : LONG_AGO;
	return 0;
}

static int add_document(struct loader *loader, const json_t *json)
{
	struct document document = { loader, json_text(json, "name") ?: "<policy>", NULL, 0 };
	const json_t *text = json_object_get(json, "text"),
		     *expires = json_object_get(json, "expires");
	size_t size = json_string_length(text);

	if (!json_is_string(text))
		return fail(loader->error, EINVAL, "each of a policy's 'documents' needs a 'text'");
	if (size > loader->max_bytes - loader->bytes)
		return refuse_size(loader, document.name);
	loader->bytes += size;
	if (expires && read_expiry(loader, document.name, expires))
		return -EINVAL;

	AUTO_FREE char *copy = xmemdup(json_string_value(text), size + 1);
	int result = document_read(&document, copy, size);

	loader->until = 0;
	return result;
}

static int add_item(struct loader *loader, const char *key, const json_t *item)
{
	const char *text = json_string_value(item);
	char flag[16];
	struct location location = { .file = flag };

	if (!strcmp(key, "documents"))
		return add_document(loader, item);
	if (!text || strlen(text) != json_string_length(item))
		return fail(loader->error, EINVAL, "a policy's '%s' must hold strings", key);
	if (!strcmp(key, "files")) {
		AUTO_FREE char *path = path_absolute(text);

		return add_file(loader, path, 0, &(struct location){ 0 });
	}
	if (!strcmp(key, "secrets"))
		return loader_add_secret(loader, text);
	snprintf(flag, sizeof(flag), "--%s", key);
	if (!strcmp(key, "use"))
		return document_use(&(struct document){ .loader = loader }, text, &location);
	return loader_add_text(loader, text, !strcmp(key, "deny"), &location);
}

/* Either flag overrides the files' mode. */
static int override_mode(struct loader *loader, bool audit, bool ask)
{
	if (audit && ask)
		return fail(loader->error, EINVAL,
		            "--audit and --ask are two modes; give only one");
	if (audit || ask) {
		loader->policy->audit = audit;
		loader->policy->ask = ask;
	}
	return 0;
}

static int add_source(struct loader *loader, const json_t *source)
{
	static const char *const lists[] = {
		"files", "documents", "use", "allow", "deny", "secrets"
	};
	const json_t *audit = json_object_get(source, "audit"), *item;
	const json_t *proxy = json_object_get(source, "default_proxy");
	const json_t *ask = json_object_get(source, "ask");
	size_t known = json_is_boolean(audit) + json_is_boolean(ask) + json_is_object(proxy), index;

	for (size_t i = 0; i < ARRAY_SIZE(lists); i++)
		known += json_is_array(json_object_get(source, lists[i]));
	if (source && (!json_is_object(source) || known != json_object_size(source)))
		return fail(loader->error, EINVAL,
		            "a policy's source is an object that may hold the arrays files, "
		            "documents, use, allow, deny and secrets, and the booleans audit and "
		            "ask");
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		const json_t *list = json_object_get(source, lists[i]);

		json_array_foreach(list, index, item)
			if (add_item(loader, lists[i], item))
				return -EINVAL;
	}
	return override_mode(loader, json_is_true(audit), json_is_true(ask))
	               ?: loader_add_default_proxy(loader, proxy);
}

static void loader_clear(struct loader *loader)
{
	table_clear(&loader->rules, NULL);
	table_clear(&loader->paths, NULL);
	table_clear(&loader->presets, NULL);
	table_clear(&loader->visits, free);
	index_clear(&loader->patterns);
	free(loader->mode_origin);
	free(loader->upstream_origin);
	free(loader->proxy_origin);
}

int policy_load_if(bool small, const json_t *source, struct policy **policy, struct error *error)
{
	AUTO(policy_release) struct policy *fresh = xalloc(sizeof(*fresh));
	struct loader loader = { .policy = fresh, .error = error, .max_bytes = max_bytes(small) };

	fresh->max_sent = FOREVER;

	int result = add_source(&loader, source);

	loader_clear(&loader);
	if (!result)
		*policy = TAKE(fresh);
	return small && loader.too_large ? -EFBIG : result;
}

int policy_load(const json_t *source, struct policy **policy, struct error *error)
{
	return policy_load_if(false, source, policy, error);
}

int policy_load_text(const char *path, const char *text, size_t size, struct policy **policy,
                     struct error *error)
{
	AUTO(policy_release) struct policy *fresh = xalloc(sizeof(*fresh));
	AUTO(loader_clear)
	struct loader loader = { .policy = fresh, .error = error, .max_bytes = POLICY_MAX_BYTES };
	AUTO_FREE char *copy = memcpy(xalloc(size + 1), text, size);

	fresh->max_sent = FOREVER;
	if (size > loader.max_bytes)
		return refuse_size(&loader, path);
	loader.bytes = size;

	int result = document_read(&(struct document){ &loader, path, path, 0 }, copy, size);

	if (!result)
		*policy = TAKE(fresh);
	return result;
}

/* Contents are compared, because a write through a mapping, or two writes within one tick of the
 * clock, can leave a file's size and times as they were. */
bool policy_files_match(const struct policy *policy, __u64 digest, bool small)
{
	size_t room = max_bytes(small);
	__u64 found = 0;

	for (size_t i = 0; i < policy->file_count; i++) {
		struct file_id id;
		AUTO_CLOSE int fd = open_regular(policy->files[i], &id, &(struct error){ "" });
		AUTO_FREE char *text = NULL;
		size_t size;

		if (fd < 0 || file_read_fd(fd, room, &text, &size))
			return false;
		room -= size;
		add_digest(&found, digest_file(&id, text, size));
	}
	return found == digest;
}
