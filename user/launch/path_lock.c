#include "launch/path_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>

#include "launch/mount_ops.h"
#include "util/mounts.h"
#include "util/path_walk.h"

static int lock_component(const struct path_step *step, void *context, struct error *error)
{
	struct path_locks *locks = context;

	if (S_ISLNK(step->info.st_mode))
		return mount_bind(step->path, step->path, 0, MOUNT_ATTR_RDONLY, error);
	if (S_ISDIR(step->info.st_mode))
		free(table_put(&locks->directories, step->path, strlen(step->path),
		               xstrdup(step->path)));
	return 0;
}

int path_locks_add(struct path_locks *locks, const char *path, char **real, struct error *error)
{
	AUTO(path_step_release) struct path_step *last = NULL;
	int result = path_walk(path, lock_component, locks, &last, error);

	*real = result ? NULL : xstrdup(last->path);
	if (result != -ENOENT || !last)
		return result;
	/* Nothing can be mounted on a missing file. Only a read-only directory keeps it missing. */
	if (!locks->as_root || !last->parent)
		return 0;
	return mount_bind(last->path, last->path, AT_RECURSIVE, MOUNT_ATTR_RDONLY, error);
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
