#include "util/systemd_unit.h"

#include <errno.h>
#include <string.h>

#include "util/cgroup.h"
#include "util/child.h"
#include "util/text.h"

/* What systemd allows in a name. Anything else it would take for a path or a pattern. */
static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
			      "0123456789:-_.\\@";

static char *full_name(const char *unit)
{
	static const char *const with_cgroup[] = { ".service", ".scope", ".slice",
		                                   ".socket",  ".mount", ".swap" };

	for (size_t i = 0; i < ARRAY_SIZE(with_cgroup); i++)
		if (text_ends_with(unit, with_cgroup[i]))
			return xstrdup(unit);
	return xasprintf("%s.service", unit);
}

/* Returns the unit's cgroup below the mount, "" if it has none, or NULL if systemd cannot be
 * asked. */
static char *ask_systemd(const char *name)
{
	const char *argv[] = { "systemctl", "show", "--property=ControlGroup", "--value", "--",
		               name,        NULL };
	AUTO_FREE char *answer = NULL;
	struct error ignored;

	return child_capture(argv, &answer, &ignored) ? NULL
	                                              : xstrndup(answer, strcspn(answer, "\n"));
}

struct search {
	const char *name;
	char *found;
	struct error *error;
};

static int consider(const char *path, void *context)
{
	struct search *search = context;

	if (strcmp(basename(path), search->name) != 0)
		return 0;
	if (search->found)
		return fail(search->error, ENOTUNIQ,
		            "both %s and %s could be the unit; choose one with --cgroup",
		            search->found, path);
	search->found = xstrdup(path);
	return 0;
}

static int search_tree(const char *root, const char *name, char **path, struct error *error)
{
	struct search search = { name, .error = error };
	int result = cgroup_each(root, consider, &search);
	AUTO_FREE char *found = search.found;

	if (result == -ENOTUNIQ)
		return result;
	if (result && result != -ENAMETOOLONG)
		return fail(error, -result, "cannot list the cgroups below %s: %m; use --cgroup",
		            root);
	if (!found)
		return fail(error, ENOENT,
		            "systemctl does not answer, and no cgroup below %s is named %s; "
		            "start the unit, or use --cgroup",
		            root, name);
	*path = TAKE(found);
	return 0;
}

int unit_find_cgroup(const char *unit, char **path, struct error *error)
{
	AUTO_FREE char *name = full_name(unit), *root = NULL;

	if (!*unit || unit[strspn(unit, letters)])
		return fail(error, EINVAL, "'%s' is not the name of a unit", unit);

	int result = cgroup_root(&root, error);

	if (result)
		return result;

	AUTO_FREE char *answer = ask_systemd(name);

	if (!answer)
		return search_tree(root, name, path, error);
	if (*answer != '/')
		return fail(error, ENOENT,
		            "the unit %s is not running; start it, or attach in its ExecStartPre=",
		            name);
	*path = xasprintf("%s%s", root, answer);
	return 0;
}
