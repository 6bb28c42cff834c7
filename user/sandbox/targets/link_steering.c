#include "sandbox/targets/link_steering.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/targets/links.h"
#include "util/net.h"

struct entrance {
	struct sandbox_manager *manager;
	__u64 netns; /* the cookie of the links' namespace */
	int device;
	struct event *listener;
	size_t users;
};

struct steered_link {
	__u32 id;
	struct entrance *entrance;
};

struct steered_links {
	struct steered_link *items;
	size_t count;
	__u64 next_try; /* after a failure, which may have taken long */
};

struct link_steering {
	struct table entrances; /* by `netns` */
	struct table links;     /* a `struct steered_links` for each sandbox's id */
	bool draining;
};

static void delete_way(const void *link, void *context)
{
	const struct sandbox_manager *manager = context;

	manager->kernel->map_delete(MAP_LINK_GATEWAYS, link);
}

void link_steering_start(struct sandbox_manager *manager)
{
	manager->link_steering = xalloc(sizeof(*manager->link_steering));
	manager->kernel->map_each(MAP_LINK_GATEWAYS, delete_way, manager);
}

void link_steering_stop(struct sandbox_manager *manager)
{
	table_clear(&manager->link_steering->entrances, NULL);
	table_clear(&manager->link_steering->links, NULL);
	free(TAKE(manager->link_steering));
}

void link_steering_drain(struct sandbox_manager *manager)
{
	manager->link_steering->draining = true;
	manager->kernel->map_each(MAP_LINK_GATEWAYS, delete_way, manager);
}

/* Only the hooks choose a client's address here, so it tells the link. */
static bool identify(const struct entrance *entrance, const union socket_address *peer,
                     struct steered *steered)
{
	const struct kernel_ops *kernel = entrance->manager->kernel;
	struct aliased_flow aliased;
	struct endpoint client;
	struct link_flow flow;

	if (!address_from_socket(&peer->any, &client.address, &client.port))
		return false;

	struct alias alias = alias_of(&client.address);

	if (kernel->map_get(MAP_ALIASES, &alias, &aliased) ||
	    aliased.gateway_device != (__u32)entrance->device ||
	    aliased.key.guest_port != client.port ||
	    kernel->map_get(MAP_LINK_FLOWS, &aliased.key, &flow))
		return false;
	*steered = (struct steered){
		.to = { .address = aliased.key.remote, .port = aliased.key.remote_port },
		.sandbox = flow.sandbox,
	};
	return true;
}

static void on_connection(int listener, short what, void *context)
{
	struct entrance *entrance = context;
	union socket_address peer;
	struct steered steered;
	AUTO_CLOSE int fd = accept4(listener, &peer.any, &(socklen_t){ sizeof(peer) },
	                            SOCK_CLOEXEC | SOCK_NONBLOCK);

	(void)what;
	if (fd >= 0 && identify(entrance, &peer, &steered))
		entrance->manager->on_steered(entrance->manager, &steered, false, take_fd(&fd));
}

static int open_entrance(const struct sandbox *sandbox, const struct link_target *link,
                         struct entrance **out)
{
	struct sandbox_manager *manager = sandbox->manager;
	struct table *entrances = &manager->link_steering->entrances;
	struct netns_handle *netns;
	int device;

	*out = table_get(entrances, &link->cookie, sizeof(link->cookie));
	if (*out)
		return 0;

	int fd = link_find_netns(sandbox, link, &netns)
	                 ?: netns ? manager->kernel->gateway_netns_open(netns->fd, &device)
	                          : -ENODEV;

	if (fd < 0)
		return fd;

	struct entrance *entrance = *out = xalloc(sizeof(*entrance));

	*entrance = (struct entrance){
		.manager = manager,
		.netns = link->cookie,
		.device = device,
		.listener =
			event_new(manager->loop, fd, EV_READ | EV_PERSIST, on_connection, entrance),
	};
	event_add(entrance->listener, NULL);
	table_put(entrances, &entrance->netns, sizeof(entrance->netns), entrance);
	return 0;
}

static void release(const struct steered_link *link)
{
	struct entrance *entrance = link->entrance;

	delete_way(&link->id, entrance->manager);
	if (--entrance->users)
		return;

	AUTO_CLOSE int fd = event_get_fd(entrance->listener);

	event_free(entrance->listener);
	free(table_remove(&entrance->manager->link_steering->entrances, &entrance->netns,
	                  sizeof(entrance->netns)));
}

/* This first releases the sandbox's links that are gone. */
static bool has_way(const struct sandbox *sandbox, struct steered_links *links, __u32 id)
{
	bool found = false;
	size_t kept = 0;

	for (size_t i = 0; i < links->count; i++) {
		found |= links->items[i].id == id;
		if (link_by_id(sandbox, links->items[i].id))
			links->items[kept++] = links->items[i];
		else
			release(&links->items[i]);
	}
	links->count = kept;
	return found;
}

static struct steered_links *links_of(const struct sandbox *sandbox)
{
	struct table *all = &sandbox->manager->link_steering->links;
	const __u32 *id = &sandbox->subject.id;
	struct steered_links *links = table_get(all, id, sizeof(*id));

	if (!links)
		table_put(all, id, sizeof(*id), links = xalloc(sizeof(*links)));
	return links;
}

void link_steering_open(struct sandbox *sandbox, __u32 id)
{
	const struct link_target *link = link_by_id(sandbox, id);
	struct steered_link way = { .id = id };

	if (!link || sandbox->manager->link_steering->draining || !sandbox->used_gateway)
		return;

	struct steered_links *links = links_of(sandbox);

	if (has_way(sandbox, links, id) || sandbox_now(sandbox) < links->next_try)
		return;

	int result = open_entrance(sandbox, link, &way.entrance);

	if (!result) {
		way.entrance->users++;
		result = kernel_of(sandbox)->map_put(MAP_LINK_GATEWAYS, &id, &way.entrance->device);
		if (result)
			release(&way);
	}
	if (!result) {
		*APPEND(links->items, links->count) = way;
		return;
	}
	links->next_try = sandbox_now(sandbox) + SECOND;
	event_builder_gateway_error(sandbox, "cannot lead %s to the gateway: %s", link->name,
	                            strerror(-result));
}

void link_steering_forget(const struct sandbox *sandbox)
{
	AUTO_FREE struct steered_links *links =
		table_remove(&sandbox->manager->link_steering->links, &sandbox->subject.id,
	                     sizeof(sandbox->subject.id));

	for (size_t i = 0; links && i < links->count; i++)
		release(&links->items[i]);
	if (links)
		free(links->items);
}

bool link_steering_owns(const struct sandbox_manager *manager, __u64 netns, int device)
{
	const struct entrance *entrance =
		table_get(&manager->link_steering->entrances, &netns, sizeof(netns));

	return entrance && entrance->device == device;
}
