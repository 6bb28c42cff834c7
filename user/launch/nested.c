#include "launch/nested.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/mount_ops.h"
#include "util/file.h"
#include "util/path_walk.h"

/* What root cannot look at is another user's FUSE mount, which is a mount of its own already. */
static int make_mount_point(const char *path, struct error *error)
{
	struct statx info;

	if (statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC,
	          STATX_TYPE, &info) < 0 ||
	    !S_ISDIR(info.stx_mode) || info.stx_attributes & STATX_ATTR_MOUNT_ROOT)
		return 0;

	int result = mount_bind(path, path, AT_RECURSIVE, 0, error);

	return result == -ENOENT ? 0 : result;
}

static int mount_subdirectories(const char *path, struct error *error)
{
	DIR *directory = opendir(path);
	int result = 0;

	if (!directory)
		return fail(error, errno, "cannot list %s: %m", path);
	for (const struct dirent *entry; !result && (entry = readdir(directory));) {
		AUTO_FREE char *child = xasprintf("%s/%s", path, entry->d_name);

		if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
			result = make_mount_point(child, error);
	}
	closedir(directory);
	return result;
}

static int pin_component(const struct path_step *step, void *context, struct error *error)
{
	const struct launch *launch = context;
	const char *directory = step->parent->path;
	struct mount_attr read_only = { .attr_set = MOUNT_ATTR_RDONLY };
	struct statvfs mount;

	if (!path_may_rename(step, launch->identity->uid))
		return 0;
	if (statvfs(directory, &mount) < 0)
		return fail(error, errno, "cannot look at %s: %m", directory);
	if (mount.f_flag & ST_RDONLY)
		return 0;
	if (step->parent->info.st_mode & S_ISVTX || file_is_same(directory, ".") ||
	    file_is_same(directory, launch_home(launch)))
		complain("warning: --nested makes %s read-only, though not its subdirectories, to "
		         "keep %s in place",
		         directory, step->path);

	int result = make_mount_point(directory, error) ?: mount_subdirectories(directory, error);

	if (!result && mount_setattr(AT_FDCWD, directory, 0, &read_only, sizeof(read_only)) < 0)
		return fail(error, errno, "cannot make %s read-only: %m", directory);
	return result;
}

int nested_pin_paths(const struct launch *launch, const json_t *paths, struct error *error)
{
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path) {
		AUTO(path_step_release) struct path_step *last = NULL;
		int result = path_walk(json_string_value(path), pin_component, (void *)launch,
		                       &last, error);

		if (result && result != -ENOENT)
			return result;
	}
	return 0;
}

/* The new mount must have the same atime flags as the one that permits it. */
static bool mount_is_refused(const char *type)
{
	static const unsigned long atimes[] = { MS_RELATIME, MS_NOATIME, MS_STRICTATIME };

	for (size_t i = 0; i < 2 * ARRAY_SIZE(atimes); i++)
		if (!mount(type, "/proc", type, atimes[i / 2] | (i % 2 ? MS_NODIRATIME : 0),
		           NULL) ||
		    (errno != EPERM && errno != EACCES))
			return false;
	return true;
}

int nested_check_kernel_mounts(struct error *error)
{
	struct clone_args arguments = {
		.flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET,
		.exit_signal = SIGCHLD,
	};
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));
	int status;

	if (child < 0)
		return fail(error, errno,
		            "--nested needs user namespaces, and cannot make one: %m");
	if (!child)
		_exit(mount_is_refused("proc") && mount_is_refused("sysfs") ? 0 : 1);
	if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || status)
		return fail(
			error, EPERM,
			"with --nested, uid 0 could mount proc or sysfs and change the kernel's "
			"settings, because the host has one mounted where it cannot be masked; "
			"choose another user with --user");
	return 0;
}
