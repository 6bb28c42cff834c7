#include "kernel/devices.h"

#include <errno.h>
#include <linux/if.h>
#include <linux/net_namespace.h>
#include <linux/rtnetlink.h>
#include <net/if_arp.h>
#include <string.h>

#include "kernel/netlink.h"
#include "kernel/netns.h"
#include "util/alloc.h"

#define MAX_READS 64 /* of a monitor, in one turn of the event loop */
#define DUMP_ATTEMPTS 8

struct visitor {
	void (*visit)(const struct device *device, void *context);
	void *context;
};

static void copy_text(char *out, size_t size, const struct nlattr *attribute)
{
	if (attribute)
		snprintf(out, size, "%.*s", mnl_attr_get_payload_len(attribute),
		         mnl_attr_get_str(attribute));
}

static int on_device(const struct nlmsghdr *message, void *context)
{
	const struct visitor *visitor = context;
	const struct ifinfomsg *info = mnl_nlmsg_get_payload(message);
	const struct nlattr *peer = netlink_find(message, sizeof(*info), IFLA_LINK);
	const struct nlattr *nsid = netlink_find(message, sizeof(*info), IFLA_LINK_NETNSID);
	const struct nlattr *carrier = netlink_find(message, sizeof(*info), IFLA_CARRIER);
	const struct nlattr *master = netlink_find(message, sizeof(*info), IFLA_MASTER);
	struct device device = { .index = info->ifi_index,
		                 .ethernet = info->ifi_type == ARPHRD_ETHER,
		                 .loopback = info->ifi_flags & IFF_LOOPBACK,
		                 .up = info->ifi_flags & IFF_UP,
		                 .carrier = info->ifi_flags & IFF_LOWER_UP,
		                 .unopened = carrier && !mnl_attr_get_u8(carrier),
		                 .removed = message->nlmsg_type == RTM_DELLINK,
		                 .master = master ? (int)mnl_attr_get_u32(master) : 0,
		                 .peer = peer ? (int)mnl_attr_get_u32(peer) : 0,
		                 .peer_nsid = nsid ? (int)mnl_attr_get_u32(nsid) : NO_NSID };

	copy_text(device.name, sizeof(device.name),
	          netlink_find(message, sizeof(*info), IFLA_IFNAME));
	copy_text(device.kind, sizeof(device.kind),
	          netlink_find_nested(netlink_find(message, sizeof(*info), IFLA_LINKINFO),
	                              IFLA_INFO_KIND));
	/* A bridge sends messages of its own about its ports. */
	if (info->ifi_family != AF_BRIDGE)
		visitor->visit(&device, visitor->context);
	return MNL_CB_OK;
}

struct list {
	struct device **devices;
	size_t *count;
};

static void append(const struct device *device, void *context)
{
	const struct list *list = context;

	*APPEND(*list->devices, *list->count) = *device;
}

int devices_list(int netns, struct device **devices, size_t *count)
{
	struct list list = { devices, count };
	struct netlink_request request;
	int result = -EINTR;

	/* EINTR means that the devices changed during the dump, so it may have skipped some. */
	for (int attempt = 0; result == -EINTR && attempt < DUMP_ATTEMPTS; attempt++) {
		free(TAKE(*devices));
		*count = 0;
		netlink_start(&request, RTM_GETLINK, NLM_F_DUMP, sizeof(struct ifinfomsg));
		result = netlink_route(netns, &request, on_device,
		                       &(struct visitor){ append, &list });
	}
	return result;
}

static void keep(const struct device *device, void *kept)
{
	*(struct device *)kept = *device;
}

int device_find(int netns, const char *name, int index, struct device *device)
{
	struct netlink_request request;
	struct ifinfomsg *info = netlink_start(&request, RTM_GETLINK, 0, sizeof(*info));

	if (name && strlen(name) >= IF_NAMESIZE)
		return -ENODEV;
	if (name)
		mnl_attr_put_strz(request.header, IFLA_IFNAME, name);
	else
		info->ifi_index = index;
	return netlink_route(netns, &request, on_device, &(struct visitor){ keep, device });
}

static int on_nsid(const struct nlmsghdr *message, void *nsid)
{
	const struct nlattr *found = netlink_find(message, sizeof(struct rtgenmsg), NETNSA_NSID);

	if (found)
		*(int *)nsid = mnl_attr_get_u32(found);
	return MNL_CB_OK;
}

int devices_nsid(int netns, int other, int *nsid)
{
	struct netlink_request request;

	*nsid = NO_NSID;
	netlink_start(&request, RTM_GETNSID, 0, sizeof(struct rtgenmsg));
	mnl_attr_put_u32(request.header, NETNSA_FD, other);
	return netlink_route(netns, &request, on_nsid, nsid);
}

int devices_monitor(int netns)
{
	AUTO_CLOSE int fd = netns_socket(netns, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	if (fd < 0)
		return fd;
	return bind(fd, (void *)&groups, sizeof(groups)) ? -errno : take_fd(&fd);
}

bool devices_read_changes(int monitor, void (*visit)(const struct device *device, void *context),
                          void *context)
{
	_Alignas(struct nlmsghdr) char messages[16384];

	for (int turn = 0; turn < MAX_READS; turn++) {
		ssize_t size = recv(monitor, messages, sizeof(messages), 0);

		if (size < 0)
			return errno == EAGAIN;
		if (mnl_cb_run(messages, size, 0, 0, on_device,
		               &(struct visitor){ visit, context }) == MNL_CB_ERROR)
			return false;
	}
	return true;
}
