/* The daemon's side of the gateway: starts and supervises a relay and its HAProxy.
 *
 * Each daemon starts a gateway of its own, and gives it all new connections. Those that earlier
 * daemons left are retired: they are still answered, and exit after their last connection. */
#pragma once

#include <event2/event.h>

#include "gateway/protocol.h"
#include "util/error.h"

struct gateway_service;
struct gateway;

struct gateway_callbacks {
	/* The call's texts are terminated, and nothing else of it has been checked. */
	void (*called)(void *context, struct gateway *gateway, const struct gateway_call *call);

	/* Whether there is a relay that takes connections has changed. */
	void (*changed)(void *context, bool up);

	/* That process has ended, and is started again. */
	void (*restarted)(void *context, const char *process, const char *why);

	void *context;
};

/* The service's functions, as a table that a test can replace. */
struct gateway_backend {
	/* Finds the gateways of earlier daemons, and starts nothing. `slots` is that map. */
	struct gateway_service *(*start)(struct event_base *loop, const char *state_folder,
	                                 int slots, const struct gateway_callbacks *callbacks);

	/* The processes stay for as long as they have connections. */
	void (*stop)(struct gateway_service *service);

	/* Starts the relay unless it runs, and HAProxy too if it is to decrypt. */
	int (*need)(struct gateway_service *service, bool decrypts, struct error *error);
	void (*retire)(struct gateway_service *service);

	/* These take over the socket and the job, unless the first finds no relay with room. */
	bool (*hand_over)(struct gateway_service *service, const struct gateway_source *from,
	                  enum sniffing sniffing, int fd);
	void (*answer)(struct gateway *gateway, const struct gateway_call *call, json_t *job,
	               int fd);

	/* Connects to one of the gateway's own sockets. */
	int (*connect)(const struct gateway *gateway, const char *name);

	/* Ends a sandbox's connections. With `flush`, what they have sent is delivered first. */
	void (*forget)(struct gateway_service *service, __u32 sandbox, bool flush);
	bool (*is_flushing)(const struct gateway_service *service, __u32 sandbox);

	/* Gives a job to every relay, and takes it over. */
	void (*broadcast)(struct gateway_service *service, json_t *job);
};

extern const struct gateway_backend gateway_jailed;
