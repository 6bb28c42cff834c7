#include "kernel/gateway_netns.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_link.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>
#include <sched.h>

#include "kernel/devices.h"
#include "kernel/link_hooks.h"
#include "kernel/netlink.h"
#include "kernel/netns.h"
#include "util/net.h"

#define OUTER_NAME "postern%d" /* the kernel fills in the number */
#define INNER_NAME "gateway"
#define ALIAS_BITS (8 * sizeof(struct alias))

static int unshare_netns(void *unused)
{
	(void)unused;
	if (unshare(CLONE_NEWNET))
		return -errno;

	int fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

static int add_veth(int outer_netns, int inner_netns)
{
	static const __u8 mac[] = ALIAS_MAC;
	struct netlink_request request;

	netlink_start(&request, RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(request.header, IFLA_IFNAME, OUTER_NAME);

	struct nlattr *info = mnl_attr_nest_start(request.header, IFLA_LINKINFO);

	mnl_attr_put_strz(request.header, IFLA_INFO_KIND, "veth");

	struct nlattr *data = mnl_attr_nest_start(request.header, IFLA_INFO_DATA);
	struct nlattr *peer = mnl_attr_nest_start(request.header, VETH_INFO_PEER);

	mnl_nlmsg_put_extra_header(request.header, sizeof(struct ifinfomsg));
	mnl_attr_put_strz(request.header, IFLA_IFNAME, INNER_NAME);
	mnl_attr_put(request.header, IFLA_ADDRESS, sizeof(mac), mac);
	mnl_attr_put_u32(request.header, IFLA_NET_NS_FD, inner_netns);
	mnl_attr_nest_end(request.header, peer);
	mnl_attr_nest_end(request.header, data);
	mnl_attr_nest_end(request.header, info);
	return netlink_route(outer_netns, &request, NULL, NULL);
}

/* A link-local address would be a change that the host's programs react to. This fails on a host
 * without IPv6, which gives none. */
static void forgo_link_local(int netns, int device)
{
	struct netlink_request request;
	struct ifinfomsg *link = netlink_start(&request, RTM_SETLINK, 0, sizeof(*link));
	struct nlattr *families = mnl_attr_nest_start(request.header, IFLA_AF_SPEC);
	struct nlattr *ipv6 = mnl_attr_nest_start(request.header, AF_INET6);

	link->ifi_index = device;
	mnl_attr_put_u8(request.header, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
	mnl_attr_nest_end(request.header, ipv6);
	mnl_attr_nest_end(request.header, families);
	netlink_route(netns, &request, NULL, NULL);
}

static int set_up(int netns, int device)
{
	struct netlink_request request;
	struct ifinfomsg *link = netlink_start(&request, RTM_SETLINK, 0, sizeof(*link));

	forgo_link_local(netns, device);
	link->ifi_index = device;
	link->ifi_flags = link->ifi_change = IFF_UP | IFF_NOARP;
	return netlink_route(netns, &request, NULL, NULL);
}

static int add_address(int netns, int device, bool ipv6)
{
	struct address address = address_of_alias(ALIAS_LISTENER, ipv6);
	size_t size = ipv6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
	struct netlink_request request;
	struct ifaddrmsg *body = netlink_start(&request, RTM_NEWADDR, NLM_F_CREATE, sizeof(*body));

	*body = (struct ifaddrmsg){ .ifa_family = ipv6 ? AF_INET6 : AF_INET,
		                    .ifa_prefixlen = 8 * size - ALIAS_BITS,
		                    .ifa_flags = IFA_F_NODAD,
		                    .ifa_index = device };
	mnl_attr_put(request.header, IFA_LOCAL, size, address.bytes + sizeof(address) - size);
	return netlink_route(netns, &request, NULL, NULL);
}

/* The listener takes both families, if the host has IPv6. */
static int open_listener(int netns, int device)
{
	bool ipv6 = !add_address(netns, device, true);
	struct address any = ipv6 ? (struct address){ .halves = { 0 } } : address_from_ipv4(0);
	union socket_address local;
	socklen_t length = address_to_socket(&any, ALIAS_PORT, &local);
	AUTO_CLOSE int fd = netns_socket(netns, local.any.sa_family, SOCK_STREAM, 0);

	if (fd < 0)
		return fd;
	return bind(fd, &local.any, length) || listen(fd, SOMAXCONN) ? -errno : take_fd(&fd);
}

int gateway_netns_open(int links_netns, int *device)
{
	AUTO_CLOSE int netns = netns_within(links_netns, unshare_netns, NULL);
	struct device inner = { 0 };
	int result = netns < 0 ? netns : add_veth(links_netns, netns);

	result = result ?: device_find(netns, INNER_NAME, 0, &inner);
	result = result ?: link_hooks_attach_back(links_netns, inner.peer);
	result = result ?: set_up(links_netns, inner.peer) ?: set_up(netns, inner.index);
	result = result ?: add_address(netns, inner.index, false);
	*device = inner.peer;
	return result ?: open_listener(netns, inner.index);
}
