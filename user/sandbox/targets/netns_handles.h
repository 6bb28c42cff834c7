/* The network namespaces in which sandboxes have sockets, and the daemon's own sockets there.
 *
 * Holding a site keeps its namespace alive, so a site is closed soon after its sandbox's last
 * process has left it, and is opened again on demand. */
#pragma once

#include "kernel/devices.h"
#include "sandbox/core/registry.h"

struct site {
	__u64 cookie;
	ino_t inode;
	int netns, diag;
	int raw[2];                 /* for IPv4 and IPv6 */
	int frames;                 /* a packet socket */
	struct event *monitor;      /* of its devices */
	struct event *listeners[2]; /* for DNS over TCP */
	__u32 sandbox;              /* that used it last; zero for the daemon's own, or a link's */
	pid_t witness;              /* a thread of that sandbox that was last seen inside */
};

struct site_handlers {
	/* Takes over the socket. */
	void (*accepted)(const struct site *site, int fd);

	/* A device has changed. Without one: any may have, or the site is new to its sandbox. */
	void (*news)(const struct site *site, const struct device *device);
};

int sites_start(const struct site_handlers *given, struct error *error);
void sites_stop(void);

struct site *site_home(void);
struct site *site_by_cookie(__u64 cookie);

/* Finds or opens one. The descriptor stays the caller's. */
struct site *site_of_netns(int netns);

/* Finds or opens the site of a request, or gives NULL. */
struct site *site_of_request(struct sandbox *sandbox, const struct request *request);

/* Visits, once each, the daemon's own site and all in which the sandbox has a thread. Stops at, and
 * returns, the first result that is not zero. */
int sites_each(const struct sandbox *sandbox, int (*visit)(struct site *site, void *context),
               void *context);

/* Sends an IP packet to a local address. */
void site_inject(struct site *site, const struct address *to, const __u8 *packet, size_t size);

void sites_close_deserted(void);
void sites_close_of(const struct sandbox *sandbox);
