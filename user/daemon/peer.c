#include "daemon/peer.h"

#include <errno.h>
#include <limits.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/sockios.h>
#include <linux/unix_diag.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "kernel/netlink.h"
#include "kernel/netns.h"
#include "util/process.h"

/* New in Linux 6.5, so older headers lack it. */
#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77
#endif

static int read_peer_inode(const struct nlmsghdr *message, void *inode)
{
	const struct nlattr *peer =
		netlink_find(message, sizeof(struct unix_diag_msg), UNIX_DIAG_PEER);

	*(__u32 *)inode = peer ? mnl_attr_get_u32(peer) : 0;
	return MNL_CB_OK;
}

/* Finds the inode of the client's end, which is zero once that end is closed. Both ends are in the
 * client's network namespace. Returns -ENOENT on a kernel without CONFIG_UNIX_DIAG. */
static int find_peer_inode(int socket, __u32 *inode)
{
	AUTO_CLOSE int netns = ioctl(socket, SIOCGSKNS);
	struct netlink_request request;
	struct stat info;

	if (netns < 0 || fstat(socket, &info))
		return -errno;

	AUTO_CLOSE int diag = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_SOCK_DIAG);
	struct unix_diag_req *query =
		netlink_start(&request, SOCK_DIAG_BY_FAMILY, 0, sizeof(*query));

	*query = (struct unix_diag_req){ .sdiag_family = AF_UNIX,
		                         .udiag_ino = info.st_ino,
		                         .udiag_show = UDIAG_SHOW_PEER,
		                         .udiag_cookie = { INET_DIAG_NOCOOKIE,
		                                           INET_DIAG_NOCOOKIE } };
	return diag < 0 ? diag : netlink_exchange(diag, &request, read_peer_inode, inode);
}

static int has_target(const struct process_file *file, void *target)
{
	return !strcmp(file->target, target);
}

/* 1, 0 or a negative errno, like started_by(). */
static int holds_socket(pid_t pid, __u32 inode)
{
	AUTO_FREE char *target = xasprintf("socket:[%u]", inode);

	return process_each_file(pid, has_target, target);
}

/* Start times are in clock ticks, and may be one too high in a time namespace. */
static int started_by(pid_t pid, __u64 time)
{
	__u64 start;

	return process_start_time(pid, &start)
	               ?: start && start <= time / (SECOND / sysconf(_SC_CLK_TCK)) + 1;
}

/*
 * Before Linux 6.5, a pidfd can only be opened by pid, and the pid may have been reused already.
 * A process that got it after the accept shows by its start time. One that got it while the
 * connection was in the listen queue shows by not holding the client's end of the connection.
 */
static int pin_by_pid(int socket, pid_t pid, __u64 accept_time)
{
	AUTO_CLOSE int pidfd = process_open(pid);
	__u32 inode = 0;

	if (pidfd < 0)
		return pidfd;

	int result = started_by(pid, accept_time);

	if (result <= 0)
		return result ?: -ESRCH;
	result = find_peer_inode(socket, &inode);
	if (result == -ENOENT)
		return take_fd(&pidfd);
	result = result ?: holds_socket(pid, inode);
	return result > 0 ? take_fd(&pidfd) : result ?: -ESRCH;
}

int peer_pin(int socket, __u64 accept_time, struct api_peer *peer)
{
	struct ucred credentials;
	int pidfd;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials,
	               &(socklen_t){ sizeof(credentials) }))
		return -errno;
	*peer = (struct api_peer){ credentials.pid, credentials.uid };
	if (peer->pid <= 0)
		return -ESRCH;
	if (getsockopt(socket, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){ sizeof(pidfd) }))
		pidfd = errno == ENOPROTOOPT ? pin_by_pid(socket, peer->pid, accept_time) : -errno;

	/* Some kernels say EINVAL of a process that was reaped, or a pid that a thread has now. */
	return pidfd == -EINVAL ? -ESRCH : pidfd;
}

json_t *peer_rights(int socket)
{
	socklen_t size = NGROUPS_MAX * sizeof(gid_t);
	AUTO_FREE gid_t *groups = xrealloc(NULL, size);
	struct ucred credentials;

	if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials,
	               &(socklen_t){ sizeof(credentials) }) ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERGROUPS, groups, &size))
		return NULL;

	json_t *list = json_array();

	for (size_t i = 0; i < size / sizeof(gid_t); i++)
		json_array_append_new(list, json_integer(groups[i]));
	return json_pack("{s:I, s:I, s:o}", "uid", (json_int_t)credentials.uid, "gid",
	                 (json_int_t)credentials.gid, "groups", list);
}

bool peer_exists(int pidfd)
{
	return !syscall(SYS_pidfd_send_signal, pidfd, 0, NULL, 0) || errno == EPERM;
}
