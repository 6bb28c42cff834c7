#include "cli/targets.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "cli/unit.h"
#include "util/paths.h"
#include "util/text.h"

static int add_cgroup(json_t *targets, const char *path, struct error *error)
{
	/* The daemon would look for these below the cgroup mount. */
	bool from_here = !strcmp(path, ".") || !strcmp(path, "..") ||
	                 text_starts_with(path, "./") || text_starts_with(path, "../");
	AUTO_FREE char *whole = from_here ? path_absolute(path) : xstrdup(path);

	if (!*path || json_array_append_new(targets, json_pack("{s:s}", "cgroup", whole)))
		return fail(error, EINVAL, "'%s' is not the path of a cgroup, in UTF-8", path);
	return 0;
}

static int add_pid(json_t *targets, const char *text, struct error *error)
{
	char *end;
	long pid = strtol(text, &end, 10);

	if (!isdigit((unsigned char)*text) || *end || pid <= 0 || pid > INT_MAX)
		return fail(error, EINVAL, "'%s' is not a process id", text);
	return json_array_append_new(targets, json_pack("{s:i}", "pid", (int)pid));
}

static int add_unit(json_t *targets, const char *unit, struct error *error)
{
	AUTO_FREE char *path = NULL;

	return unit_find_cgroup(unit, &path, error) ?: add_cgroup(targets, path, error);
}

int targets_add(json_t *targets, int option, const char *value, struct error *error)
{
	switch (option) {
	case OPTION_CGROUP:
		return add_cgroup(targets, value, error);
	case OPTION_PID:
		return add_pid(targets, value, error);
	default:
		return add_unit(targets, value, error);
	}
}
