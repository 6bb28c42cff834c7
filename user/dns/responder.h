/* All that reads DNS messages, from clients and from servers. It runs in the resolver process. */
#pragma once

#include "dns/request.h"
#include "dns/stream.h"

struct dns_responder {
	struct dns_requests requests;
	struct dns_streams streams;
};

int dns_responder_start(struct dns_responder *responder, struct event_base *loop,
                        const struct dns_daemon_ops *daemon, struct error *error);
void dns_responder_stop(struct dns_responder *responder);

/* Calls `reply` exactly once, perhaps before it returns. */
void dns_responder_datagram(struct dns_responder *responder, const struct dns_asker *asker,
                            const __u8 *query, size_t size, dns_reply *reply, void *context);

/* Drops the sandbox's queries and closes its TCP connections. */
void dns_responder_forget(struct dns_responder *responder, __u32 sandbox);
