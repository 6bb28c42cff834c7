#include "sandbox/targets/links.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/core/worklist.h"
#include "sandbox/targets/orphans.h"
#include "util/net.h"
#include "util/walk.h"

struct link_target *link_by_id(const struct sandbox *sandbox, __u32 id)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].id == id)
			return &sandbox->links[i];
	return NULL;
}

/* 1, 0 or a negative errno. An index is reused, so the link's device must still exist. */
static int holds(const struct sandbox *sandbox, const struct netns_handle *netns, int index)
{
	int result = 0;

	for (size_t i = 0; result <= 0 && i < sandbox->link_count; i++) {
		const struct link_target *link = &sandbox->links[i];

		if (link->cookie == netns->cookie && link->index == index)
			result = walk_merge(result,
			                    kernel_of(sandbox)->link_hooks_exist(&link->hooks));
	}
	return result;
}

/* The index of devices */

struct device_key {
	__u64 netns, index;
};

static void index_link(struct sandbox *sandbox, const struct link_target *link)
{
	struct device_key key = { link->cookie, link->index };

	table_put(&sandbox->manager->link_holders, &key, sizeof(key), sandbox);
	if (link->cookie == netns_host(sandbox->manager)->cookie)
		table_remove(&sandbox->manager->unclaimed_taps, &link->index, sizeof(link->index));
}

static void unindex_link(const struct sandbox *sandbox, const struct link_target *link)
{
	struct device_key key = { link->cookie, link->index };

	if (table_get(&sandbox->manager->link_holders, &key, sizeof(key)) == sandbox)
		table_remove(&sandbox->manager->link_holders, &key, sizeof(key));
}

void links_index(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (kernel_of(sandbox)->link_hooks_exist(&sandbox->links[i].hooks) != 0)
			index_link(sandbox, &sandbox->links[i]);
}

void links_unindex(const struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		unindex_link(sandbox, &sandbox->links[i]);
}

struct sandbox *link_last_holder(const struct netns_handle *netns, int index)
{
	struct device_key key = { netns->cookie, index };

	return table_get(&netns->manager->link_holders, &key, sizeof(key));
}

int link_holder(const struct netns_handle *netns, int index, struct sandbox **holder)
{
	struct sandbox *last = link_last_holder(netns, index);
	int result = last ? holds(last, netns, index) : 0;

	*holder = result > 0 ? last : NULL;
	return result < 0 ? result : 0;
}

/* Only a sandbox that is being made, and so has no rules yet, takes a link from an orphan. */
static int prepare(struct sandbox *sandbox, const struct netns_handle *netns,
                   const __u32 constants[LINK_CONSTANTS], struct link_target *link)
{
	const struct kernel_ops *kernel = kernel_of(sandbox);
	int result =
		kernel->link_hooks_prepare(netns->fd, link->index, constants, false, &link->hooks);

	if (result != -EEXIST || sandbox->rules)
		return result;
	result = orphans_have_link(netns, link->index);
	if (result <= 0)
		return result ?: -EEXIST;
	sandbox->mending = true;
	return kernel->link_hooks_prepare(netns->fd, link->index, constants, true, &link->hooks);
}

int links_add(struct sandbox *sandbox, const struct netns_handle *netns,
              const struct device *device, const char *path, bool found, __u32 flags,
              struct error *error)
{
	struct link_target link = { .index = device->index,
		                    .tap = !strcmp(device->kind, "tun"),
		                    .found = found,
		                    .preexisting = flags & LINK_PREEXISTING,
		                    .cookie = netns->cookie,
		                    .inode = netns->inode };
	struct sandbox *holder = NULL;
	int result = holds(sandbox, netns, device->index);

	if (result < 0)
		return fail(error, -result, "cannot tell whether %s is guarded: %m", device->name);
	if (result)
		return 0;
	if (!device->ethernet || (!link.tap && strcmp(device->kind, "veth") != 0))
		return fail(error, EINVAL,
		            "%s is neither a tap nor a veth, so Postern would not see the guest's "
		            "frames on it; connect the guest through one of those",
		            device->name);
	link.id = tables_next_epoch(&sandbox->manager->tables);

	__u32 constants[] = { [LINK_SLOT] = sandbox->index,
		              [LINK_SANDBOX] = sandbox->subject.id,
		              [LINK_ID] = link.id,
		              [LINK_FLAGS] = flags };

	result = prepare(sandbox, netns, constants, &link);
	if (result == -ENODEV && found)
		return 0;
	if (result == -EEXIST)
		result = link_holder(netns, link.index, &holder) ?: result;
	if (holder)
		worklist_add(holder, DUE_TARGET_CHECK);
	if (result == -EEXIST)
		return fail(error, EEXIST,
		            "%s is guarded by the sandbox %s already; reload or detach that one",
		            device->name, holder ? holder->subject.name : "of another Postern");
	if (result)
		return fail(error, -result, "cannot prepare the hooks for %s: %m", device->name);
	memcpy(link.name, device->name, sizeof(link.name));
	link.path = path ? xstrdup(path) : NULL;
	*APPEND(sandbox->links, sandbox->link_count) = link;
	index_link(sandbox, &link);
	return 0;
}

/* Finding a link's network namespace. An open descriptor would keep it alive, so none is kept. */

struct search {
	struct sandbox_manager *manager;
	const struct link_target *link;
	struct netns_handle *netns;
};

/* Takes over the descriptor, which may be a negative errno instead. Gives 1 for a match. */
static int match_netns(struct search *search, int owned)
{
	AUTO_CLOSE int fd = owned;
	struct netns_handle *netns;
	ino_t inode = 0;
	int result = fd < 0 ? fd : netns_inode(fd, &inode);

	if (result || inode != search->link->inode)
		return result == -ENOENT ? 0 : result;
	result = netns_by_fd(search->manager, fd, &netns);
	search->netns = netns_by_cookie(search->manager, search->link->cookie);
	return result ?: search->netns != NULL;
}

static int match_tap(const struct process_file *file, void *context)
{
	struct search *search = context;
	struct tap tap;
	int result = search->manager->kernel->tap_of_file(file, &tap);

	return result == -ENOTTY || result == -EMEDIUMTYPE ? 0 : result ?: match_netns(search, tap.netns);
}

static int match_own_thread(pid_t thread, void *search)
{
	int result = match_netns(search, netns_open_of(thread));

	return result > 0 ? result
	                  : walk_merge(result, process_each_file(thread, match_tap, search));
}

/* A security module may hide some of the host's processes for good. */
static int match_any_process(pid_t pid, void *search)
{
	int result = match_netns(search, netns_open_of(pid));

	return result == -EACCES ? 0 : result;
}

int link_find_netns(const struct sandbox *sandbox, const struct link_target *link,
                    struct netns_handle **netns)
{
	struct search search = { sandbox->manager, link,
		                 netns_by_cookie(sandbox->manager, link->cookie) };
	int result = 0;

	if (!search.netns && link->path) {
		int fd = open(link->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

		result = match_netns(&search, fd < 0 ? -errno : fd);
	}
	if (!search.netns)
		result =
			walk_merge(result, sandbox_each_thread(sandbox, match_own_thread, &search));
	if (!search.netns)
		result = walk_merge(result, process_each(match_any_process, &search));
	*netns = search.netns;
	return search.netns ? 0 : result;
}

static int hook(const struct sandbox *sandbox, struct link_target *link, struct error *error)
{
	const struct kernel_ops *kernel = kernel_of(sandbox);
	struct netns_handle *netns;
	int result = link_find_netns(sandbox, link, &netns);

	if (!result)
		result = netns ? kernel->link_hooks_attach(netns->fd, link->index, &link->hooks)
		               : -ENODEV;
	if (!result)
		return 0;
	kernel->link_hooks_detach(netns ? netns->fd : -1, link->index, &link->hooks);
	if (result == -ENODEV && netns && link->found)
		return 0;
	return fail(error, -result, "cannot attach to %s: %m%s", link->name,
	            result == -EINVAL || result == -EEXIST
	                    ? "; without tcx, Postern needs tc priority 1 to be free or to hold "
	                      "BPF filters"
	                    : "");
}

int links_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].hooks.fds[FROM_GUEST] >= 0)
			result = hook(sandbox, &sandbox->links[i], error) ?: result;
	return result;
}

static int unhook(const struct sandbox *sandbox, struct link_target *link)
{
	const struct kernel_ops *kernel = kernel_of(sandbox);
	struct netns_handle *netns = NULL;
	bool attached =
		link->hooks.fds[FROM_GUEST] < 0 && kernel->link_hooks_linger(&link->hooks) != 0;
	int result = attached ? link_find_netns(sandbox, link, &netns) : 0;

	return kernel->link_hooks_detach(netns ? netns->fd : -1, link->index, &link->hooks)
	               ?: result;
}

int links_unhook(struct sandbox *sandbox)
{
	int result = 0;

	for (size_t i = 0; i < sandbox->link_count; i++)
		result = unhook(sandbox, &sandbox->links[i]) ?: result;
	return result;
}

void links_prune(struct sandbox *sandbox)
{
	size_t kept = 0;

	for (size_t i = 0; i < sandbox->link_count; i++) {
		struct link_target *link = &sandbox->links[i];

		if (kernel_of(sandbox)->link_hooks_exist(&link->hooks) == 0 &&
		    !unhook(sandbox, link)) {
			unindex_link(sandbox, link);
			free(link->path);
		} else {
			sandbox->links[kept++] = *link;
		}
	}
	if (kept == sandbox->link_count)
		return;
	sandbox->link_count = kept;
	links_index(sandbox); /* a link that stays may have the index of one that has gone */
}

void link_inject(const struct sandbox *sandbox, __u32 id, const struct ethernet_addresses *ethernet,
                 const __u8 *packet, size_t size)
{
	const struct link_target *link = link_by_id(sandbox, id);
	struct netns_handle *netns;

	if (!link || link_find_netns(sandbox, link, &netns) || !netns)
		return;

	struct ethhdr header = { .h_proto = htons(packet[0] >> 4 == 4 ? ETH_P_IP : ETH_P_IPV6) };
	struct sockaddr_ll device = { .sll_family = AF_PACKET,
		                      .sll_protocol = header.h_proto,
		                      .sll_ifindex = link->index };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)packet, size } };

	memcpy(header.h_dest, ethernet->guest, ETH_ALEN);
	memcpy(header.h_source, ethernet->gateway, ETH_ALEN);
	if (netns->frames < 0) {
		netns->frames = kernel_of(sandbox)->netns_socket(netns->fd, AF_PACKET, SOCK_RAW, 0);
		setsockopt(netns->frames, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 },
		           sizeof(int));
	}
	sendmsg(netns->frames,
	        &(struct msghdr){ .msg_name = &device,
	                          .msg_namelen = sizeof(device),
	                          .msg_iov = parts,
	                          .msg_iovlen = ARRAY_SIZE(parts) },
	        0);
}
