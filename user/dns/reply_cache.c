#include "dns/reply_cache.h"

#include <string.h>

#include "util/clock.h"

#define MAX_REPLIES 1024
#define ID_SIZE NS_INT16SZ

/* While the sandbox's generation stays the same, a decision holds this long. That bounds how late a
 * binding is renewed, and a change of resolv.conf is seen. */
#define DECISION_TIME (20 * MILLISECOND)

struct cached_reply {
	struct dns_outcome outcome;
	__u64 generation, decided_at;
	size_t size;
	__u8 reply[];
};

struct reply_key {
	__u32 sandbox, on_link;
	__u8 query[MAX_QUERY];
};

/* Returns the size of the key. */
static size_t make_key(const struct dns_job *job, struct reply_key *key)
{
	size_t size = job->size > ID_SIZE ? job->size - ID_SIZE : 0;

	key->sandbox = job->sandbox;
	key->on_link = job->on_link;
	memcpy(key->query, job->query + ID_SIZE, size);
	return offsetof(struct reply_key, query) + size;
}

__u64 dns_source_of(const struct dns_decision *decision)
{
	if (decision->host_count || decision->local)
		return hash_bytes(decision->hosts, decision->host_count * sizeof(*decision->hosts));
	return hash_bytes(decision->servers, decision->server_count * sizeof(*decision->servers)) +
	       decision->engine + decision->stand_in.words[3];
}

void dns_outcome_clear(struct dns_outcome *outcome)
{
	free(TAKE(outcome->name));
	free(TAKE(outcome->addresses));
}

static void free_entry(void *value)
{
	struct cached_reply *entry = value;

	if (entry)
		dns_outcome_clear(&entry->outcome);
	free(entry);
}

void dns_reply_cache_clear(struct dns_reply_cache *cache)
{
	table_clear(&cache->replies, free_entry);
}

static void expire(struct dns_reply_cache *cache, __u64 now)
{
	if (now < cache->expires)
		return;
	dns_reply_cache_clear(cache);
	cache->expires = now + SECOND;
}

/* A TTL is rounded down, so one that is not zero outlasts the entry. */
void dns_reply_cache_put(struct dns_reply_cache *cache, const struct dns_job *job,
                         struct dns_outcome *outcome, const __u8 *reply, size_t size)
{
	struct reply_key key;

	expire(cache, clock_now());
	if (!outcome->ttl || size < NS_HFIXEDSZ || cache->replies.count >= MAX_REPLIES)
		return;

	struct cached_reply *entry = xalloc(sizeof(*entry) + size);

	entry->outcome = *outcome;
	entry->size = size;
	memcpy(entry->reply, reply, size);
	*outcome = (struct dns_outcome){ 0 };
	free_entry(table_put(&cache->replies, &key, make_key(job, &key), entry));
}

/* Returns whether the decision is as before, and all the addresses are open. */
static bool decide_again(struct dns_decider *decider, const struct dns_asker *asker,
                         const struct dns_outcome *outcome)
{
	struct address addresses[DNS_MAX_RECORDS];
	struct dns_decision decision;
	size_t count = outcome->count;

	/* The resolver process has to see a query that is to be logged, or is for an engine. */
	dns_decide(decider, asker, outcome->name, false, &decision);
	if (decision.access != DNS_ALLOWED || decision.engine ||
	    dns_source_of(&decision) != outcome->source)
		return false;
	memcpy(addresses, outcome->addresses, count * sizeof(*addresses));
	return !dns_decider_open(decider, asker, outcome->name, addresses, &count, outcome->ttl) &&
	       count == outcome->count;
}

size_t dns_reply_cache_get(struct dns_reply_cache *cache, struct dns_decider *decider,
                           const struct dns_asker *asker, const struct dns_job *job,
                           __u8 reply[DNS_DATAGRAM_MAX])
{
	struct reply_key key;
	__u64 now = clock_now();

	expire(cache, now);

	struct cached_reply *entry = table_get(&cache->replies, &key, make_key(job, &key));

	if (!entry)
		return 0;
	if (!entry->generation || now - entry->decided_at > DECISION_TIME ||
	    entry->generation != dns_decider_generation(decider, asker->sandbox)) {
		if (!decide_again(decider, asker, &entry->outcome))
			return 0;
		entry->generation = dns_decider_generation(decider, asker->sandbox);
		entry->decided_at = now;
	}
	memcpy(reply, entry->reply, entry->size);
	memcpy(reply, job->query, ID_SIZE);
	return entry->size;
}
