#include "util/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

#define MAX_POLICY_FILE (256 << 20)

int kept_has_lockdown(const char *folder, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" KEPT_LOCKDOWN, folder);

	if (!access(path, F_OK))
		return 1;
	return errno == ENOENT ? 0 : fail(error, errno, "cannot look for %s: %m", path);
}

int kept_write_lockdown(const char *folder, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" KEPT_LOCKDOWN, folder);
	AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);

	return fd < 0 ? fail(error, errno, "cannot make %s: %m", path) : 0;
}

int kept_read_policy(const char *folder, json_t **policy, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" KEPT_POLICY, folder);
	AUTO_FREE char *text = NULL;
	int result = file_read(path, MAX_POLICY_FILE, &text, NULL);

	*policy = NULL;
	if (result)
		return result == -ENOENT ? 0 : fail(error, -result, "cannot read %s: %m", path);

	AUTO_JSON json_t *loaded = json_loads(text, 0, NULL);

	if (!json_is_object(json_object_get(loaded, "source")))
		return fail(error, EBADMSG, "%s is damaged; delete it", path);
	*policy = TAKE(loaded);
	return 0;
}

int kept_write_policy(const char *folder, const json_t *policy, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" KEPT_POLICY, folder);
	AUTO_FREE char *text = json_dumps(policy, JSON_COMPACT);
	int result = text ? file_replace(path, text, strlen(text)) : -ENOMEM;

	return result ? fail(error, -result, "cannot write %s: %m", path) : 0;
}

int kept_remove(const char *folder, const char *name, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/%s", folder, name);

	if (unlink(path) < 0 && errno != ENOENT)
		return fail(error, errno, "cannot delete %s: %m", path);
	return 0;
}

void kept_sync(const char *folder)
{
	static const char *const names[] = { KEPT_LOCKDOWN, KEPT_POLICY, "." };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", folder, names[i]);
		AUTO_CLOSE int fd = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);

		if (fd >= 0 && fsync(fd) < 0)
			complain("cannot write %s to the disk: %m", path);
	}
}

static json_t *names_in(const json_t *source)
{
	json_t *names = json_array();
	const json_t *document;
	size_t i;

	json_array_extend(names, json_object_get(source, "files"));
	json_array_foreach(json_object_get(source, "documents"), i, document)
		json_array_append_new(names,
		                      json_string(json_text(document, "name") ?: "<inline>"));
	if (!json_array_size(names))
		json_array_append_new(names, json_string("<inline>"));
	return names;
}

int kept_describe(const char *folder, json_t **description, struct error *error)
{
	AUTO_JSON json_t *policy = NULL;
	int locked = kept_has_lockdown(folder, error);
	int result = locked < 0 ? locked : kept_read_policy(folder, &policy, error);

	if (!result)
		*description = json_pack("{s:b, s:o}", "lockdown", locked, "policy",
		                         policy ? names_in(json_object_get(policy, "source"))
		                                : json_array());
	return result;
}
