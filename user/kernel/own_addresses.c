#include "kernel/own_addresses.h"

#include <errno.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <string.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/netlink.h"
#include "util/net.h"
#include "util/table.h"

static struct table known;
static struct event *changed;

/* All the addresses, private ones too. Only pods need them, so they are listed on demand. */
static struct table all;
static bool all_are_listed;

bool own_addresses_have(const struct address *address)
{
	return table_get(&known, address, sizeof(*address));
}

static bool list_all(void)
{
	struct ifaddrs *list;
	struct address address;

	if (getifaddrs(&list) < 0)
		return false;
	table_clear(&all, NULL);
	for (const struct ifaddrs *each = list; each; each = each->ifa_next) {
		/* In IPVS mode, kube-proxy gives that device the address of every Service. */
		if (!each->ifa_addr || !strcmp(each->ifa_name, "kube-ipvs0") ||
		    !address_from_socket(each->ifa_addr, &address, NULL))
			continue;
		address = address_canonical(&address);
		table_put(&all, &address, sizeof(address), &all);
	}
	freeifaddrs(list);
	return true;
}

bool node_addresses_have(const struct address *address)
{
	all_are_listed = all_are_listed || list_all();
	return !all_are_listed || table_get(&all, address, sizeof(*address));
}

static void drop_if_gone(const void *address, void *context)
{
	(void)context;
	if (!own_addresses_have(address))
		map_delete(MAP_OWN_ADDRESSES, address);
}

static int refresh(void)
{
	AUTO_FREE struct address *addresses = NULL;
	size_t count;
	int result = address_list_own(&addresses, &count);

	if (result)
		return result;
	table_clear(&known, NULL);
	for (size_t i = 0; i < count; i++) {
		struct address address = address_canonical(&addresses[i]);

		if (guard_length(&address))
			continue;
		table_put(&known, &address, sizeof(address), &known);
		result = map_put(MAP_OWN_ADDRESSES, &address, &(__u8){ 1 }) ?: result;
	}
	return map_each(MAP_OWN_ADDRESSES, drop_if_gone, NULL) ?: result;
}

/* Stops at the first address that needs a refresh. The private guard already covers the others,
 * such as the link-local address of each new veth. */
static int skip_guarded(const struct nlmsghdr *message, void *context)
{
	const struct ifaddrmsg *info = mnl_nlmsg_get_payload(message);
	const struct nlattr *local = netlink_find(message, sizeof(*info), IFA_LOCAL)
	                                     ?: netlink_find(message, sizeof(*info), IFA_ADDRESS);

	(void)context;
	if (!local)
		return MNL_CB_OK;

	struct address address = address_from_bytes(info->ifa_family, mnl_attr_get_payload(local));

	return guard_length(&address) ? MNL_CB_OK : MNL_CB_STOP;
}

static void on_change(int fd, short what, void *context)
{
	_Alignas(struct nlmsghdr) char messages[8192];
	ssize_t size = recv(fd, messages, sizeof(messages), 0);

	(void)what, (void)context;
	all_are_listed = false;
	if (size >= 0 && mnl_cb_run(messages, size, 0, 0, skip_guarded, NULL) == MNL_CB_OK)
		return;
	if ((errno = -refresh()))
		complain("cannot guard the host's new addresses: %m");
}

int own_addresses_start(struct event_base *loop, struct error *error)
{
	AUTO_CLOSE int fd =
		socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
	struct sockaddr_nl groups = { .nl_family = AF_NETLINK,
		                      .nl_groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR };
	int result = fd < 0 || bind(fd, (void *)&groups, sizeof(groups)) ? -errno : refresh();

	if (result)
		return fail(error, -result, "cannot guard the host's own addresses: %m");
	changed = event_new(loop, take_fd(&fd), EV_READ | EV_PERSIST, on_change, NULL);
	return event_add(changed, NULL);
}

void own_addresses_stop(void)
{
	AUTO_CLOSE int fd = changed ? event_get_fd(changed) : -1;

	if (changed)
		event_free(TAKE(changed));
	all_are_listed = false;
	table_clear(&all, NULL);
	table_clear(&known, NULL);
}
