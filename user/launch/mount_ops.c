#include "launch/mount_ops.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define SPARE_BYTES (1 << 20)

int mount_bind(const char *source, const char *target, unsigned int flags, uint64_t attributes,
               struct error *error)
{
	struct mount_attr change = { .attr_set = attributes };
	AUTO_CLOSE int tree =
		open_tree(AT_FDCWD, source,
	                  OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_SYMLINK_NOFOLLOW | flags);

	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &change, sizeof(change)) < 0 ||
	    move_mount(tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return fail(error, errno, "cannot mount %s on %s: %m", source, target);
	return 0;
}

int mount_restrict(const char *path, uint64_t attributes, struct error *error)
{
	struct mount_attr change = { .attr_set = attributes };

	if (mount_setattr(AT_FDCWD, path, AT_RECURSIVE, &change, sizeof(change)) < 0)
		return fail(error, errno, "cannot restrict the mounts under %s: %m", path);
	return 0;
}

static int mount_tmpfs(const char *path, unsigned long flags, size_t size, struct error *error)
{
	AUTO_FREE char *options = xasprintf("mode=755,size=%zu", size + SPARE_BYTES);

	if (mount("postern", path, "tmpfs", MS_NOSUID | MS_NOEXEC | flags, options) < 0)
		return fail(error, errno, "cannot mount a tmpfs on %s: %m", path);
	return 0;
}

int mount_writable_tmpfs(const char *path, struct error *error)
{
	return mount_tmpfs(path, 0, 0, error);
}

int mount_tmpfs_for(const char *path, size_t size, struct error *error)
{
	return mount_tmpfs(path, 0, size, error);
}

int mount_mask(const char *path, struct error *error)
{
	AUTO_FREE char *real = realpath(path, NULL);
	struct stat info;

	if (!real && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (!real || stat(real, &info) < 0)
		return fail(error, errno, "cannot hide %s: %m", path);
	if (S_ISDIR(info.st_mode))
		return mount_tmpfs(real, MS_RDONLY, 0, error);
	return mount_bind("/dev/null", real, 0, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV, error);
}
