/* Upstream answers, kept for their TTL within a budget of memory. The least recently used go
 * first. */
#pragma once

#include <sys/queue.h>

#include "dns/answer.h"
#include "util/table.h"

/* A question, and whom it is put to. It has no padding before the end of the name. */
struct dns_key {
	__u64 servers; /* a keyed hash of their addresses */
	__u16 type;
	struct dns_name name;
};

static inline size_t dns_key_size(const struct dns_key *key)
{
	return offsetof(struct dns_key, name.wire) + key->name.size;
}

struct dns_cache {
	struct table entries;
	TAILQ_HEAD(, dns_cache_entry) by_use;
	size_t size, budget;
};

void dns_cache_init(struct dns_cache *cache, size_t budget);
void dns_cache_clear(struct dns_cache *cache);

/* The answer has the TTL that is left, and is valid until the next call. */
const struct dns_answer *dns_cache_get(struct dns_cache *cache, const struct dns_key *key,
                                       __u64 now);

/* Takes over the answer's records. */
void dns_cache_put(struct dns_cache *cache, const struct dns_key *key, struct dns_answer *answer,
                   __u64 now);
