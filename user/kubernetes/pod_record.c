#include "kubernetes/pod_record.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

static char *path_of(const struct pod_record *record)
{
	return xasprintf("%s/pods/%s.json", paths()->state, record->uid);
}

int pod_record_write(const struct pod_record *record, struct error *error)
{
	AUTO_JSON json_t *json =
		json_pack("{s:s, s:s, s:s*, s:O*, s:b, s:b, s:b, s:s*}", "uid", record->uid,
	                  "sandbox", record->sandbox, "cgroup", record->cgroup, "attachment",
	                  record->attachment, "seen", record->seen, "guarded", record->guarded,
	                  "lockdown", record->lockdown, "applied", record->applied);
	AUTO_FREE char *path = path_of(record), *text = json_dumps(json, JSON_COMPACT);
	int result = text ? file_replace(path, text, strlen(text)) : -EINVAL;

	if (!result)
		return 0;

	/* An outdated record would mislead the next agent. Without one, it asks the daemon. */
	unlink(path);
	return fail(error, -result, "cannot write %s: %m", path);
}

void pod_record_remove(const struct pod_record *record)
{
	AUTO_FREE char *path = path_of(record);

	unlink(path);
}

void pod_record_clear(struct pod_record *record)
{
	free(record->uid);
	free(record->sandbox);
	free(record->cgroup);
	free(record->applied);
	json_decref(record->attachment);
}

static char *copy_of(const json_t *json, const char *key)
{
	return json_text(json, key) ? xstrdup(json_text(json, key)) : NULL;
}

int pod_records_read(void (*take)(void *context, const struct pod_record *record), void *context,
                     struct error *error)
{
	AUTO_FREE char *folder = xasprintf("%s/pods", paths()->state);
	struct dirent **entries = NULL;
	int count = directory_make(folder, 0700) ? -1 : scandir(folder, &entries, NULL, NULL);

	if (count < 0)
		return fail(error, errno, "cannot read %s: %m", folder);
	for (int i = 0; i < count; i++) {
		AUTO_FREE struct dirent *entry = entries[i];
		AUTO_FREE char *path = xasprintf("%s/%s", folder, entry->d_name);
		AUTO_JSON json_t *json =
			text_ends_with(path, ".json") ? json_load_file(path, 0, NULL) : NULL;

		if (!json_text(json, "uid") || !json_text(json, "sandbox")) {
			unlink(path);
			continue;
		}
		take(context,
		     &(struct pod_record){
			     .uid = copy_of(json, "uid"),
			     .sandbox = copy_of(json, "sandbox"),
			     .cgroup = copy_of(json, "cgroup"),
			     .attachment = json_incref(json_object_get(json, "attachment")),
			     .seen = json_is_true(json_object_get(json, "seen")),
			     .guarded = json_is_true(json_object_get(json, "guarded")),
			     .lockdown = json_is_true(json_object_get(json, "lockdown")),
			     .applied = copy_of(json, "applied") });
	}
	free(entries);
	return 0;
}
