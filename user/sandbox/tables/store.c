#include "sandbox/tables/store.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

#define RECORD_VERSION 2

/* Version 1 did not say whether a link's guest was running before the attach. Assume so.
 */
static void sandbox_to_version_2(json_t *record)
{
	json_t *link;
	size_t i;

	json_array_foreach(json_object_get(record, "links"), i, link)
		json_object_set_new(link, "preexisting", json_true());
}

/* Each brings the content of a file to that version from the one before. */
static void (*const upgrades[RECORD_VERSION + 1][STORE_KINDS])(json_t *content) = {
	[2][STORE_SANDBOX] = sandbox_to_version_2,
};

static const char *const prefixes[] = { [STORE_POLICY] = "policy-", [STORE_SANDBOX] = "sandbox-" };

static char *path_of(const struct policy_tables *tables, enum store_kind kind, __u32 id,
                     __u32 epoch)
{
	return xasprintf("%s/%s%08x-%08x.json", tables->folder, prefixes[kind], id, epoch);
}

int store_write(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch,
                const char *text, struct error *error)
{
	AUTO_FREE char *path = path_of(tables, kind, id, epoch);
	AUTO_FREE char *file =
		text ? xasprintf("{\"layout\":%d,\"content\":%s}", RECORD_VERSION, text) : NULL;
	int result = file ? file_replace(path, file, strlen(file)) : -ENOMEM;

	return result ? fail(error, -result, "cannot write %s: %m; nothing was changed", path) : 0;
}

int store_read(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch,
               json_t **object, struct error *error)
{
	AUTO_FREE char *path = path_of(tables, kind, id, epoch);
	json_error_t problem;
	AUTO_JSON json_t *file = json_load_file(path, 0, &problem);
	json_int_t layout = json_integer_value(json_object_get(file, "layout"));

	if (!file)
		return fail(error, EIO, "cannot read %s: %s", path, problem.text);
	if (layout < 1)
		return fail(error, EIO, "cannot read %s: it names no layout", path);
	if (layout > RECORD_VERSION)
		return fail(
			error, EPROTO,
			"%s has layout %lld, and this Postern knows layout %d. Its sandbox stays "
			"guarded; start the version that made it, or a later one",
			path, layout, RECORD_VERSION);
	*object = json_incref(json_object_get(file, "content"));
	while (layout++ < RECORD_VERSION)
		if (upgrades[layout][kind])
			upgrades[layout][kind](*object);
	return 0;
}

bool store_has(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch)
{
	AUTO_FREE char *path = path_of(tables, kind, id, epoch);

	return !access(path, F_OK);
}

void store_remove(const struct policy_tables *tables, enum store_kind kind, __u32 id, __u32 epoch)
{
	AUTO_FREE char *path = path_of(tables, kind, id, epoch);

	if (!tables->closing)
		unlink(path);
}

void store_sweep(const struct policy_tables *tables, enum store_kind kind,
                 bool (*is_live)(__u32 id, __u32 epoch, void *context), void *context)
{
	DIR *folder = opendir(tables->folder);

	if (!folder)
		return;
	for (const struct dirent *entry; (entry = readdir(folder));) {
		if (!text_starts_with(entry->d_name, prefixes[kind]))
			continue;

		char *rest;
		__u32 id = strtoul(entry->d_name + strlen(prefixes[kind]), &rest, 16);
		__u32 epoch = *rest == '-' ? strtoul(rest + 1, &rest, 16) : 0;

		if (!strcmp(rest, ".json.new") ||
		    (!strcmp(rest, ".json") && !is_live(id, epoch, context)))
			unlinkat(dirfd(folder), entry->d_name, 0);
	}
	closedir(folder);
}
