#include "sandbox/targets/links.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <string.h>
#include <unistd.h>

#include "kernel/netns.h"
#include "kernel/taps.h"
#include "util/net.h"

struct link_target *link_by_id(const struct sandbox *sandbox, __u32 id)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].id == id)
			return &sandbox->links[i];
	return NULL;
}

static bool holds(const struct sandbox *sandbox, const struct site *site, int index)
{
	for (const struct link_target *link = sandbox->links;
	     link < sandbox->links + sandbox->link_count; link++)
		if (link->cookie == site->cookie && link->index == index &&
		    link_hooks_exist(&link->hooks))
			return true;
	return false;
}

struct sandbox *link_holder(const struct site *site, int index)
{
	struct sandbox *sandbox;

	table_foreach(sandboxes(), sandbox)
		if (holds(sandbox, site, index))
			return sandbox;
	return NULL;
}

int links_add(struct sandbox *sandbox, const struct site *site, const struct device *device,
              const char *path, bool found, __u32 flags, struct error *error)
{
	struct link_target link = { .index = device->index,
		                    .tap = !strcmp(device->kind, "tun"),
		                    .found = found,
		                    .preexisting = flags & LINK_PREEXISTING,
		                    .cookie = site->cookie,
		                    .inode = site->inode };

	if (holds(sandbox, site, device->index))
		return 0;
	if (!device->ethernet || (!link.tap && strcmp(device->kind, "veth") != 0))
		return fail(error, EINVAL,
		            "%s is neither a tap nor a veth, so Postern would not see the guest's "
		            "frames on it; connect the guest through one of those",
		            device->name);
	link.id = sandbox_next_epoch();

	__u32 constants[] = { [LINK_SLOT] = sandbox->index,
		              [LINK_SANDBOX] = sandbox->subject.id,
		              [LINK_ID] = link.id,
		              [LINK_FLAGS] = flags };
	int result = link_hooks_prepare(site->netns, link.index, constants, &link.hooks);
	const struct sandbox *holder = result == -EEXIST ? link_holder(site, link.index) : NULL;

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
	const struct link_target *link;
	struct site *site;
};

/* Takes over the descriptor. */
static void consider(struct search *search, int netns)
{
	AUTO_CLOSE int fd = netns;

	if (!search->site && fd >= 0 && netns_inode(fd) == search->link->inode && site_of_netns(fd))
		search->site = site_by_cookie(search->link->cookie);
}

static void consider_tap(const struct process_file *file, void *search)
{
	struct tap tap;

	if (!tap_of_file(file, &tap))
		consider(search, tap.netns);
}

static int consider_process(pid_t pid, void *context)
{
	struct search *search = context;

	consider(search, netns_open_of(pid));
	return search->site != NULL;
}

static int consider_holder(pid_t thread, void *search)
{
	if (!consider_process(thread, search))
		process_each_file(thread, consider_tap, search);
	return ((struct search *)search)->site != NULL;
}

static struct site *site_of_link(const struct sandbox *sandbox, const struct link_target *link)
{
	struct search search = { link, site_by_cookie(link->cookie) };

	if (!search.site && link->path)
		consider(&search, open(link->path, O_RDONLY | O_NONBLOCK | O_CLOEXEC));
	if (!search.site && !sandbox_each_thread(sandbox, consider_holder, &search))
		process_each(consider_process, &search);
	return search.site;
}

int links_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (struct link_target *link = sandbox->links; link < sandbox->links + sandbox->link_count;
	     link++) {
		if (link->hooks.fds[FROM_GUEST] < 0)
			continue;

		const struct site *site = site_of_link(sandbox, link);
		int failure = link_hooks_attach(site ? site->netns : -1, link->index, &link->hooks);

		if (failure) {
			link_hooks_detach(site ? site->netns : -1, link->index, &link->hooks);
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
	const struct site *site =
		link_hooks_linger(&link->hooks) ? site_of_link(sandbox, link) : NULL;

	link_hooks_detach(site ? site->netns : -1, link->index, &link->hooks);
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
		if (link_hooks_exist(&sandbox->links[i].hooks)) {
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
	struct site *site = link ? site_of_link(sandbox, link) : NULL;

	if (!site)
		return;

	struct ethhdr header = { .h_proto = htons(packet[0] >> 4 == 4 ? ETH_P_IP : ETH_P_IPV6) };
	struct sockaddr_ll device = { .sll_family = AF_PACKET,
		                      .sll_protocol = header.h_proto,
		                      .sll_ifindex = link->index };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)packet, size } };

	memcpy(header.h_dest, ethernet->guest, ETH_ALEN);
	memcpy(header.h_source, ethernet->gateway, ETH_ALEN);
	if (site->frames < 0) {
		site->frames = netns_socket(site->netns, AF_PACKET, SOCK_RAW, 0);
		setsockopt(site->frames, SOL_PACKET, PACKET_QDISC_BYPASS, &(int){ 1 }, sizeof(int));
	}
	sendmsg(site->frames,
	        &(struct msghdr){ .msg_name = &device,
	                          .msg_namelen = sizeof(device),
	                          .msg_iov = parts,
	                          .msg_iovlen = ARRAY_SIZE(parts) },
	        0);
}
