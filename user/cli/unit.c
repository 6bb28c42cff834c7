#include "cli/unit.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/cgroup.h"
#include "util/file.h"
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

static pid_t start_systemctl(const char *name, int output)
{
	const char *argv[] = { "systemctl", "show", "--property=ControlGroup", "--value", "--",
		               name,        NULL };
	posix_spawn_file_actions_t actions;
	pid_t child;

	signal(SIGCHLD, SIG_DFL); /* or its status would be lost */
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);

	int failed = posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	return failed ? -1 : child;
}

/* The cgroup below the mount, "" if the unit has none, or NULL if systemd cannot be asked. */
static char *ask_systemd(const char *name)
{
	AUTO_FREE char *answer = NULL;
	int ends[2], status;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return NULL;

	pid_t child = start_systemctl(name, ends[1]);

	close(ends[1]);

	int result = file_read_fd(ends[0], PATH_MAX, &answer, NULL);

	close(ends[0]);
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || status || result)
		return NULL;
	return xstrndup(answer, strcspn(answer, "\n"));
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

	if (result)
		return result;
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
