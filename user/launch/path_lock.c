#include "launch/path_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/mount_ops.h"
#include "util/mounts.h"

#define MAX_LINKS 40

struct walk {
	char done[PATH_MAX]; /* free of links; empty for the root */
	char rest[PATH_MAX];
	int links;
};

static void step_back(struct walk *walk)
{
	char *slash = strrchr(walk->done, '/');

	if (slash)
		*slash = '\0';
}

/* Moves the next name from `rest` to `done`. Returns 1, or 0 at the end. */
static int step(struct walk *walk)
{
	for (;;) {
		const char *start = walk->rest + strspn(walk->rest, "/");
		AUTO_FREE char *name = xstrndup(start, strcspn(start, "/"));
		size_t used = strlen(walk->done), room = sizeof(walk->done) - used;

		start += strlen(name);
		memmove(walk->rest, start, strlen(start) + 1);
		if (!*name)
			return 0;
		if (!strcmp(name, ".."))
			step_back(walk);
		else if (strcmp(name, ".") != 0)
			return (size_t)snprintf(walk->done + used, room, "/%s", name) < room
			               ? 1
			               : -ENAMETOOLONG;
	}
}

static int follow_link(struct walk *walk, struct error *error)
{
	char target[PATH_MAX] = "";

	if (readlink(walk->done, target, sizeof(target) - 1) < 0)
		return fail(error, errno, "cannot read the link %s: %m", walk->done);

	AUTO_FREE char *rest = xasprintf("%s%s", target, walk->rest);

	if (++walk->links > MAX_LINKS || strlen(rest) >= sizeof(walk->rest))
		return fail(error, ELOOP, "cannot follow %s: %m", walk->done);

	int result = mount_bind(walk->done, walk->done, 0, MOUNT_ATTR_RDONLY, error);

	memcpy(walk->rest, rest, strlen(rest) + 1);
	if (target[0] == '/')
		walk->done[0] = '\0';
	step_back(walk);
	return result;
}

static void add_directory(struct path_locks *locks, const char *path)
{
	free(table_put(&locks->directories, path, strlen(path), xstrdup(path)));
}

/* Nothing can be mounted on a missing file. Only a read-only directory keeps it missing. */
static int keep_missing(const struct path_locks *locks, struct walk *walk, struct error *error)
{
	step_back(walk);
	if (!locks->as_root || !walk->done[0])
		return 0;
	return mount_bind(walk->done, walk->done, AT_RECURSIVE, MOUNT_ATTR_RDONLY, error);
}

int path_locks_add(struct path_locks *locks, const char *path, char **real, struct error *error)
{
	struct walk walk = { 0 };
	struct stat info;
	int result;

	*real = NULL;
	if ((size_t)snprintf(walk.rest, sizeof(walk.rest), "%s", path) >= sizeof(walk.rest))
		return fail(error, ENAMETOOLONG, "cannot protect %s: %m", path);
	while ((result = step(&walk)) > 0) {
		if (lstat(walk.done, &info) < 0)
			return errno == ENOENT ? keep_missing(locks, &walk, error)
			                       : fail(error, errno, "cannot protect %s: %m", path);
		if (S_ISDIR(info.st_mode))
			add_directory(locks, walk.done);
		else if (S_ISLNK(info.st_mode) && (result = follow_link(&walk, error)))
			return result;
	}
	if (result)
		return fail(error, -result, "cannot protect %s: %m", path);
	*real = xstrdup(walk.done);
	return 0;
}

int path_locks_apply(const struct path_locks *locks, const char *hidden_dir, struct error *error)
{
	const char *directory;

	table_foreach(&locks->directories, directory) {
		int result =
			path_below(directory, hidden_dir)
				? 0
				: mount_bind(directory, hidden_dir, 0, MOUNT_ATTR_RDONLY, error);

		if (result)
			return result;
	}
	return 0;
}

void path_locks_release(struct path_locks *locks)
{
	table_clear(&locks->directories, free);
}
