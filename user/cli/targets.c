#include "cli/targets.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

#include "util/paths.h"
#include "util/systemd_unit.h"
#include "util/text.h"

static int add_cgroup(json_t *targets, const char *path, struct error *error)
{
	/* Relative paths are made absolute, or the daemon would look for them below the cgroup
	 * mount. */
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

static int add_container(json_t *targets, const char *name, struct error *error)
{
	if (json_array_append_new(targets, json_pack("{s:s}", "container", name)))
		return fail(error, EINVAL, "'%s' is not the name of a container, in UTF-8", name);
	return 0;
}

static int add_link(json_t *targets, const char *name, struct error *error)
{
	if (!*name || json_array_append_new(targets, json_pack("{s:s}", "link", name)))
		return fail(error, EINVAL, "'%s' is not the name of an interface, in UTF-8", name);
	return 0;
}

static int set_netns_of_last_link(json_t *targets, const char *netns, struct error *error)
{
	json_t *last = json_array_get(targets, json_array_size(targets) - 1);
	AUTO_FREE char *path = path_absolute(netns);

	if (!json_object_get(last, "link") || json_object_get(last, "netns"))
		return fail(error, EINVAL, "--netns comes once, after the --link that it is for");
	if (!*netns || json_object_set_new(last, "netns", json_string(path)))
		return fail(error, EINVAL, "'%s' is not the path of a namespace, in UTF-8", netns);
	return 0;
}

int targets_add(json_t *request, int option, const char *value, struct error *error)
{
	json_t *targets = json_object_get(request, "targets");

	switch (option) {
	case OPTION_CONTAINER:
		return add_container(targets, value, error);
	case OPTION_CGROUP:
		return add_cgroup(targets, value, error);
	case OPTION_PID:
		return add_pid(targets, value, error);
	case OPTION_LINK:
		return add_link(targets, value, error);
	case OPTION_NETNS:
		return set_netns_of_last_link(targets, value, error);
	default:
		return add_unit(targets, value, error);
	}
}
