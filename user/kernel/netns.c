#include "kernel/netns.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "util/error.h"
#include "util/process.h"

struct path {
	char text[40];
};

static struct path path_of(pid_t thread)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "/proc/%d/ns/net", thread);
	return path;
}

ino_t netns_inode(int netns)
{
	struct stat info;

	return fstat(netns, &info) ? 0 : info.st_ino;
}

ino_t netns_inode_of(pid_t thread)
{
	struct stat info;

	return stat(path_of(thread).text, &info) ? 0 : info.st_ino;
}

__u64 netns_cookie(int socket)
{
	__u64 cookie = 0;

	getsockopt(socket, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){ sizeof(cookie) });
	return cookie;
}

static int is_elsewhere(pid_t thread, void *netns)
{
	ino_t inode = netns_inode_of(thread);

	return inode && inode != *(ino_t *)netns;
}

bool netns_is_home_of(ino_t netns, pid_t pid)
{
	return netns_inode_of(pid) == netns && !process_each_thread(pid, is_elsewhere, &netns);
}

int netns_open_of(pid_t thread)
{
	int fd = open(path_of(thread).text, O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

int netns_within(int netns, int (*act)(void *context), void *context)
{
	AUTO_CLOSE int home = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	if (home < 0 || setns(netns, CLONE_NEWNET) < 0)
		return -errno;

	int result = act(context);

	/* Carrying on would let the sandbox's network choose the resolver. */
	if (setns(home, CLONE_NEWNET) < 0) {
		complain("cannot return to the daemon's network namespace: %m");
		abort();
	}
	return result;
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
