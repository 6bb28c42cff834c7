/* The life of a query: the daemon's decision, then an answer from the hosts file, the cache or
 * upstream, which leaves only once the daemon has opened its addresses. */
#pragma once

#include "dns/resolver.h"
#include "dns/share.h"

struct dns_requests {
	struct event_base *loop;
	const struct dns_daemon_ops *daemon;
	struct dns_resolver *resolver;
	struct timeval deadline; /* for a request that has to wait */
	struct timeval patience; /* the same, if it has a stand-in address to fall back on */
	struct dns_cache
		silences; /* the questions that outlasted that patience. It has no records */
	struct dns_share share;
	LIST_HEAD(, dns_request) waiting;
};

struct dns_caller {
	struct dns_asker asker;
	bool stream;
	dns_reply *reply;
	void *context;
};

/* Replies exactly once, perhaps at once. */
void dns_requests_serve(struct dns_requests *requests, const struct dns_caller *caller,
                        const __u8 *message, size_t size);

/* Ends with an empty reply the requests of one sandbox, or with NULL those of all. */
void dns_requests_drop(struct dns_requests *requests, const __u32 *sandbox);
