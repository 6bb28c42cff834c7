#include "launch/devices.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/mount_ops.h"

/* Relative to /dev. */
#define KEPT                                                                                       \
	"{null,zero,full,random,urandom,tty,ptmx,pts,shm,mqueue,hugepages,fd,stdin,stdout,stderr," \
	"log,fuse,kvm,dri,kfd,dxg,accel,nvidia*}"

/* Each of these takes `name` from the working directory, the old /dev, to `path` in the new. */

static int keep_mount(const char *name, const char *path, const struct stat *info)
{
	struct mount_attr usable = { .attr_clr = MOUNT_ATTR_NODEV };
	AUTO_CLOSE int tree = open_tree(AT_FDCWD, name, OPEN_TREE_CLONE | AT_RECURSIVE | O_CLOEXEC);

	if (tree < 0 || mount_setattr(tree, "", AT_EMPTY_PATH, &usable, sizeof(usable)) < 0)
		return -1;
	if (S_ISDIR(info->st_mode) ? mkdir(path, 0755) : mknod(path, S_IFREG, 0))
		return -1;
	return move_mount(tree, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH);
}

static int keep_link(const char *name, const char *path)
{
	char target[PATH_MAX] = "";

	return readlink(name, target, sizeof(target) - 1) < 0 ? -1 : symlink(target, path);
}

static int keep(const char *name, struct error *error)
{
	AUTO_FREE char *path = xasprintf("/dev/%s", name);
	struct stat info;
	int result = lstat(name, &info);

	if (!result && S_ISLNK(info.st_mode))
		result = keep_link(name, path);
	else if (!result && S_ISCHR(info.st_mode))
		result = mknod(path, info.st_mode, info.st_rdev);
	else if (!result && !S_ISBLK(info.st_mode))
		result = keep_mount(name, path, &info);
	return result ? fail(error, errno, "cannot give the command %s: %m", path) : 0;
}

int devices_replace(struct error *error)
{
	AUTO(globfree) glob_t kept = { 0 };

	if (chdir("/dev") < 0 || glob(KEPT, GLOB_BRACE | GLOB_NOSORT, NULL, &kept))
		return fail(error, ENOENT, "cannot list /dev");

	int result =
		mount_restrict("/", MOUNT_ATTR_NODEV, error) ?: mount_writable_tmpfs("/dev", error);

	for (size_t i = 0; !result && i < kept.gl_pathc; i++)
		result = keep(kept.gl_pathv[i], error);
	return result;
}
