#include "sandbox/targets/links.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <string.h>
#include <unistd.h>

#include "util/net.h"

struct link_target *link_by_id(const struct sandbox *sandbox, __u32 id)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].id == id)
			return &sandbox->links[i];
	return NULL;
}

static bool holds(const struct sandbox *sandbox, const struct netns_handle *netns, int index)
{
	for (const struct link_target *link = sandbox->links;
	     link < sandbox->links + sandbox->link_count; link++)
		if (link->cookie == netns->cookie && link->index == index &&
		    kernel_of(sandbox)->link_hooks_exist(&link->hooks))
			return true;
	return false;
}

struct sandbox *link_holder(const struct netns_handle *netns, int index)
{
	struct sandbox *sandbox;

	table_foreach(&netns->manager->by_id, sandbox)
		if (holds(sandbox, netns, index))
			return sandbox;
	return NULL;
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

	if (holds(sandbox, netns, device->index))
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
	int result = kernel_of(sandbox)->link_hooks_prepare(netns->fd, link.index, constants,
	                                                    &link.hooks);
	const struct sandbox *holder = result == -EEXIST ? link_holder(netns, link.index) : NULL;

	if (result == -EEXIST)
		return fail(error, EEXIST,
		            "%s is guarded by the sandbox %s already; reload or detach that one",
		            device->name, holder ? holder->subject.name : "of another Postern");
	if (result)
		return fail(error, -result, "cannot prepare the hooks for %s: %m", device->name);
	memcpy(link.name, device->name, sizeof(link.name));
	link.path = path ? xstrdup(path) : NULL;
	*APPEND(sandbox->links, sandbox->link_count) = link;
	return 0;
}

/* Finding a link's namespace again: no descriptor is kept, since that would keep it alive. */

struct search {
	struct sandbox_manager *manager;
	const struct link_target *link;
	struct netns_handle *netns;
};

/* Takes over the descriptor. */
static void consider(struct search *search, int owned)
{
	AUTO_CLOSE int fd = owned;

	if (!search->netns && fd >= 0 && netns_inode(fd) == search->link->inode &&
	    netns_by_fd(search->manager, fd))
		search->netns = netns_by_cookie(search->manager, search->link->cookie);
}

static void consider_tap(const struct process_file *file, void *context)
{
	struct search *search = context;
	struct tap tap;

	if (!search->manager->kernel->tap_of_file(file, &tap))
		consider(search, tap.netns);
}

static int consider_process(pid_t pid, void *context)
{
	struct search *search = context;

	consider(search, netns_open_of(pid));
	return search->netns != NULL;
}

static int consider_holder(pid_t thread, void *search)
{
	if (!consider_process(thread, search))
		process_each_file(thread, consider_tap, search);
	return ((struct search *)search)->netns != NULL;
}

static struct netns_handle *netns_of_link(const struct sandbox *sandbox,
                                          const struct link_target *link)
{
	struct search search = { sandbox->manager, link,
		                 netns_by_cookie(sandbox->manager, link->cookie) };

	if (!search.netns && link->path)
		consider(&search, open(link->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	if (!search.netns && !sandbox_each_thread(sandbox, consider_holder, &search))
		process_each(consider_process, &search);
	return search.netns;
}

int links_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (struct link_target *link = sandbox->links; link < sandbox->links + sandbox->link_count;
	     link++) {
		if (link->hooks.fds[FROM_GUEST] < 0)
			continue;

		const struct netns_handle *netns = netns_of_link(sandbox, link);
		int failure = kernel_of(sandbox)->link_hooks_attach(netns ? netns->fd : -1,
		                                                    link->index, &link->hooks);

		if (failure) {
			kernel_of(sandbox)->link_hooks_detach(netns ? netns->fd : -1, link->index,
			                                      &link->hooks);
			result = fail(error, -failure,
			              "cannot attach to %s: %m; without tcx, Postern needs tc "
			              "priority 1 to be free or to hold BPF filters",
			              link->name);
		}
	}
	return result;
}

static void unhook(const struct sandbox *sandbox, struct link_target *link)
{
	const struct netns_handle *netns = kernel_of(sandbox)->link_hooks_linger(&link->hooks)
	                                           ? netns_of_link(sandbox, link)
	                                           : NULL;

	kernel_of(sandbox)->link_hooks_detach(netns ? netns->fd : -1, link->index, &link->hooks);
}

void links_unhook(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		unhook(sandbox, &sandbox->links[i]);
}

void links_prune(struct sandbox *sandbox)
{
	size_t kept = 0;

	for (size_t i = 0; i < sandbox->link_count; i++) {
		if (kernel_of(sandbox)->link_hooks_exist(&sandbox->links[i].hooks)) {
			sandbox->links[kept++] = sandbox->links[i];
		} else {
			unhook(sandbox, &sandbox->links[i]);
			free(sandbox->links[i].path);
		}
	}
	sandbox->link_count = kept;
}

void link_inject(const struct sandbox *sandbox, __u32 id, const struct ethernet_addresses *ethernet,
                 const __u8 *packet, size_t size)
{
	const struct link_target *link = link_by_id(sandbox, id);
	struct netns_handle *netns = link ? netns_of_link(sandbox, link) : NULL;

	if (!netns)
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
