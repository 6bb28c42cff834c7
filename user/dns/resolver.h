/* Finds answers upstream. It caches them, joins equal questions, chases CNAME chains, and shares
 * the open look-ups among the sandboxes. It knows nothing of policy. */
#pragma once

#include "dns/cache.h"
#include "dns/exchange.h"

struct dns_resolver;

/* Someone's wait for an answer. The caller owns it, and fills in the first four fields. */
struct dns_wait {
	__u32 sandbox;
	struct dns_key key;
	/* Called once, from the loop. No answer means that the question had to queue, and may now
	 * be asked again if it is still allowed. */
	void (*wake)(const struct dns_answer *answer, void *context);
	void *context;

	bool waiting;
	struct dns_lookup *lookup; /* NULL while it queues */
	TAILQ_ENTRY(dns_wait) link;
};

struct dns_resolver *dns_resolver_new(struct event_base *loop, const struct dns_daemon_ops *daemon);

/* No wait may be left. */
void dns_resolver_free(struct dns_resolver *resolver);

void dns_key_init(struct dns_key *key, struct dns_servers servers, const struct dns_name *name,
                  __u16 type);

/* Valid until the next call. NULL if there is none. */
const struct dns_answer *dns_resolver_cached(struct dns_resolver *resolver,
                                             const struct dns_key *key);

/* After a failure the wait is not woken. There is no deadline: the caller cancels. */
int dns_resolver_ask(struct dns_resolver *resolver, struct dns_wait *wait,
                     struct dns_servers servers);

/* Does nothing to a wait that was woken, or never began. */
void dns_resolver_cancel(struct dns_resolver *resolver, struct dns_wait *wait);
