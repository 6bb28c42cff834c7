/* The daemon's copies of the last second's replies, so that a repeated query needs no round trip to
 * the resolver process. Queries and replies are opaque bytes here, apart from their 16-bit id. */
#pragma once

#include "dns/decider.h"

/* What the daemon did for a query, and has to do again before it repeats the reply. */
struct dns_outcome {
	__u64 source; /* dns_source_of() the decision */
	char *name;
	struct address *addresses;
	size_t count;
	__u32 ttl;
};

/* A hash of where a decision says that the answer comes from. */
__u64 dns_source_of(const struct dns_decision *decision);

void dns_outcome_clear(struct dns_outcome *outcome);

struct dns_reply_cache {
	struct table replies;
	__u64 expires; /* all of them at once */
};

/* Takes over what the outcome points to. */
void dns_reply_cache_put(struct dns_reply_cache *cache, const struct dns_job *job,
                         struct dns_outcome *outcome, const __u8 *reply, size_t size);

/* If the same sandbox has just sent the same query, and the decision on it is still the same, this
 * sees that the addresses are open and returns the size of the reply. Otherwise it returns zero. */
size_t dns_reply_cache_get(struct dns_reply_cache *cache, struct dns_decider *decider,
                           const struct dns_asker *asker, const struct dns_job *job,
                           __u8 reply[DNS_DATAGRAM_MAX]);

void dns_reply_cache_clear(struct dns_reply_cache *cache);
