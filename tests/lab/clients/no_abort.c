/* For LD_PRELOAD. SOCK_DESTROY fails as on a kernel without CONFIG_INET_DIAG_DESTROY. */
#include <errno.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <stddef.h>
#include <sys/socket.h>

static int option_of(int fd, int name)
{
	int value = -1;

	getsockopt(fd, SOL_SOCKET, name, &value, &(socklen_t){ sizeof(value) });
	return value;
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	const struct nlmsghdr *header = buf;

	if (option_of(fd, SO_DOMAIN) != AF_NETLINK ||
	    option_of(fd, SO_PROTOCOL) != NETLINK_SOCK_DIAG || header->nlmsg_type != SOCK_DESTROY)
		return sendto(fd, buf, n, flags, NULL, 0);
	errno = EOPNOTSUPP;
	return -1;
}
