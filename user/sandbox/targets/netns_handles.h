/* The network namespaces in which sandboxes have sockets, and the daemon's own sockets there.
 *
 * A handle keeps its namespace alive. So it is closed soon after the last process of a sandbox has
 * left the namespace, and is opened again on demand. Handles may take half of the daemon's
 * descriptors. Then opening one closes another, so only a pinned one may be kept meanwhile. */
#pragma once

#include "sandbox/core/registry.h"

struct netns_user {
	struct sandbox *sandbox;
	pid_t last_tid; /* a thread of the sandbox that was last seen inside */
};

struct netns_handle {
	struct sandbox_manager *manager;
	__u64 cookie;
	ino_t inode;
	int fd;
	int diag;                   /* a sock_diag socket */
	int raw[2];                 /* raw sockets, for IPv4 and IPv6 */
	int frames;                 /* a packet socket */
	struct event *monitor;      /* a netlink socket that reports changes of its devices */
	struct event *listeners[2]; /* for DNS over TCP, and steered connections */
	struct table
		users; /* a `struct netns_user` by sandbox id; none for the daemon's or a link's */
	bool pinned;
	TAILQ_ENTRY(netns_handle) by_use;
};

struct netns_callbacks {
	/* A client has connected to a listener. This takes over the socket. */
	void (*accepted)(const struct netns_handle *netns, int fd);

	/* `device` is NULL if any device may have changed. */
	void (*link_changed)(const struct netns_handle *netns, const struct device *device);
};

int netns_handles_start(struct sandbox_manager *manager, const struct netns_callbacks *callbacks,
                        struct error *error);
void netns_handles_stop(struct sandbox_manager *manager);

/* The daemon's own namespace. */
struct netns_handle *netns_host(const struct sandbox_manager *manager);

struct netns_handle *netns_by_cookie(const struct sandbox_manager *manager, __u64 cookie);

/* Finds or opens a handle. The descriptor stays the caller's. -EINVAL means that it is no network
 * namespace. */
int netns_by_fd(struct sandbox_manager *manager, int fd, struct netns_handle **out);

/* From now until the handle is closed, `link_changed` is called for the namespace's devices. */
int netns_monitor_links(struct netns_handle *netns);

/* Finds or opens the handle for the socket that a request is about, or gives NULL. */
struct netns_handle *netns_of_request(struct sandbox *sandbox, const struct request *request);

/* Visits, once each, the daemon's own namespace and all in which the sandbox has a thread. See
 * util/walk.h for the results. */
int netns_each(const struct sandbox *sandbox,
               int (*visit)(struct netns_handle *netns, void *context), void *context);

/* Sends an IP packet to a local address. */
void netns_inject(struct netns_handle *netns, const struct address *to, const __u8 *packet,
                  size_t size);

/* How many handles may be open. */
size_t netns_handles_limit(void);

/* Checks the next few handles, and closes those of namespaces that their sandboxes have left. */
void netns_close_unused(struct sandbox_manager *manager);

/* Closes the handles that only this sandbox uses. */
void netns_release_all(struct sandbox *sandbox);
