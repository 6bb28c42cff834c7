#include "kernel/netns.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "util/error.h"
#include "util/process.h"

#define RETURN_ATTEMPTS 8 /* setns() allocates memory, and so can fail for a moment */

struct path {
	char text[40];
};

static struct path path_of(pid_t thread)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/ns/net", thread);
	return path;
}

int netns_inode(int netns, ino_t *inode)
{
	struct stat info;

	if (fstat(netns, &info))
		return -errno;
	*inode = info.st_ino;
	return 0;
}

int netns_inode_of(pid_t thread, ino_t *inode)
{
	struct stat info;

	*inode = 0;
	if (stat(path_of(thread).text, &info))
		return process_unless_gone(thread, -errno);
	*inode = info.st_ino;
	return 0;
}

int netns_cookie(int socket, __u64 *cookie)
{
	socklen_t size = sizeof(*cookie);

	return getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, cookie, &size) ? -errno : 0;
}

int netns_has_thread(ino_t netns, pid_t thread)
{
	ino_t inode;

	return netns_inode_of(thread, &inode) ?: inode == netns;
}

static int is_elsewhere(pid_t thread, void *netns)
{
	ino_t inode;

	return netns_inode_of(thread, &inode) ?: inode && inode != *(ino_t *)netns;
}

int netns_has_process(ino_t netns, pid_t pid)
{
	int result = netns_has_thread(netns, pid);

	if (result <= 0)
		return result;
	result = process_each_thread(pid, is_elsewhere, &netns);
	return result < 0 ? result : !result;
}

int netns_open_of(pid_t thread)
{
	int fd = open(path_of(thread).text, O_RDONLY | O_CLOEXEC);

	return fd >= 0 ? fd : process_unless_gone(thread, -errno) ?: -ENOENT;
}

int netns_within(int netns, int (*act)(void *context), void *context)
{
	AUTO_CLOSE int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	if (home < 0 || setns(netns, CLONE_NEWNET) < 0)
		return -errno;

	int result = act(context);

	for (int attempt = 0; attempt < RETURN_ATTEMPTS; attempt++)
		if (!setns(home, CLONE_NEWNET))
			return result;
	/* Carrying on would make the daemon's later sockets in the sandbox's network. */
	complain("cannot return to the daemon's network namespace: %m");
	abort();
}

static int make_socket(void *context)
{
	const int *kind = context;
	int fd = socket(kind[0], kind[1] | SOCK_CLOEXEC | SOCK_NONBLOCK, kind[2]);

	return fd < 0 ? -errno : fd;
}

int netns_socket(int netns, int family, int type, int protocol)
{
	return netns_within(netns, make_socket, (int[]){ family, type, protocol });
}
