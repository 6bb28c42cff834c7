#include "launch/descriptors.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdbool.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/net.h"

static bool is_unix_socket(int fd)
{
	int family;
	socklen_t size = sizeof(family);

	return !getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) && family == AF_UNIX;
}

static bool is_kernel_control(int fd)
{
	struct statfs info;

	return fstatfs(fd, &info) < 0 || info.f_type == CGROUP2_SUPER_MAGIC ||
	       info.f_type == CGROUP_SUPER_MAGIC || info.f_type == BPF_FS_MAGIC ||
	       info.f_type == NSFS_MAGIC || info.f_type == ANON_INODE_FS_MAGIC;
}

/* Returns why a sandbox may not inherit the descriptor, or NULL. */
static const char *why_unsafe(int fd)
{
	struct stat info;

	if (fstat(fd, &info) < 0)
		return "of an unknown kind";
	switch (info.st_mode & S_IFMT) {
	case S_IFIFO:
	case S_IFBLK:
		return NULL;
	case S_IFSOCK:
		return is_unix_socket(fd) ? NULL : "a network socket";
	case S_IFCHR:
		return info.st_rdev == TUN_DEVICE ? "a network device" : NULL;
	case S_IFREG:
		return is_kernel_control(fd) ? "a kernel object" : NULL;
	case S_IFDIR:
		return "a directory";
	default:
		return "a kernel object";
	}
}

void descriptors_reserve_standard(void)
{
	int fd;

	do
		fd = open("/dev/null", O_RDWR | O_CLOEXEC);
	while (fd >= 0 && fd <= STDERR_FILENO);
	release_fd(&fd);
}

int descriptors_check_standard(struct error *error)
{
	static const char *const names[] = { "input", "output", "error" };

	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		const char *problem = why_unsafe(fd);

		if (problem)
			return fail(error, EPERM,
			            "standard %s is %s, which would lead out of the sandbox; "
			            "use a pipe, a file or a terminal",
			            names[fd], problem);
	}
	return 0;
}

int descriptors_list(int **fds, size_t *count, struct error *error)
{
	DIR *directory = opendir("/proc/self/fd");

	*fds = NULL;
	*count = 0;
	if (!directory)
		return fail(error, errno, "cannot list /proc/self/fd: %m");
	for (const struct dirent *entry; (entry = readdir(directory));) {
		int fd = strtol(entry->d_name, NULL, 10);

		/* All that Postern opens for itself is close-on-exec. */
		if (fd > STDERR_FILENO && !fcntl(fd, F_GETFD) && !why_unsafe(fd))
			*APPEND(*fds, *count) = fd;
	}
	closedir(directory);
	return 0;
}

/* Closes from `first` up to but not including `end`. */
static int close_gap(unsigned int first, unsigned int end, unsigned int keep_fd)
{
	if (first <= keep_fd && keep_fd < end) {
		if (first < keep_fd && close_range(first, keep_fd - 1, 0) < 0)
			return -errno;
		first = keep_fd + 1;
	}
	return first < end && close_range(first, end - 1, 0) < 0 ? -errno : 0;
}

int descriptors_close_others(int keep_fd, struct error *error)
{
	AUTO_FREE int *kept = NULL;
	unsigned int first = STDERR_FILENO + 1;
	size_t count;
	int result = descriptors_list(&kept, &count, error);

	if (result)
		return result;
	for (size_t i = 0; !result && i < count; first = kept[i++] + 1)
		result = close_gap(first, kept[i], keep_fd);
	result = result ?: close_gap(first, ~0U, keep_fd);
	return result ? fail(error, -result, "cannot close inherited descriptors: %m") : 0;
}
