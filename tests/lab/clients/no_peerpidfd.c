/* For LD_PRELOAD. SO_PEERPIDFD fails as it does before Linux 6.5. With NO_UNIX_DIAG in the
 * environment, queries about Unix sockets also fail, as they do without CONFIG_UNIX_DIAG. */
#include <errno.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PEERPIDFD 77

int getsockopt(int fd, int level, int optname, void *optval, socklen_t *optlen)
{
	if (level != SOL_SOCKET || optname != PEERPIDFD)
		return syscall(SYS_getsockopt, fd, level, optname, optval, optlen);
	errno = ENOPROTOOPT;
	return -1;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	const struct nlmsghdr *header = buf;
	const struct unix_diag_req *query = NLMSG_DATA(header);
	int family = 0;

	getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){ sizeof(family) });
	if (!getenv("NO_UNIX_DIAG") || family != AF_NETLINK || n < NLMSG_LENGTH(sizeof(*query)) ||
	    header->nlmsg_type != SOCK_DIAG_BY_FAMILY || query->sdiag_family != AF_UNIX)
		return syscall(SYS_sendto, fd, buf, n, flags, NULL, 0);
	errno = ENOENT;
	return -1;
}
