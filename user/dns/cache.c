#include "dns/cache.h"

#include "shared/postern.h"
#include "util/alloc.h"

/* About what the allocator and the table add to each thing that is stored. */
#define OVERHEAD 32

struct dns_cache_entry {
	TAILQ_ENTRY(dns_cache_entry) link;
	__u64 expiry;
	size_t size;
	struct dns_answer answer;
	struct dns_key key;
};

void dns_cache_init(struct dns_cache *cache, size_t budget)
{
	*cache = (struct dns_cache){ .budget = budget };
	TAILQ_INIT(&cache->by_use);
}

static void evict(struct dns_cache *cache, struct dns_cache_entry *entry)
{
	table_remove(&cache->entries, &entry->key, dns_key_size(&entry->key));
	TAILQ_REMOVE(&cache->by_use, entry, link);
	cache->size -= entry->size;
	dns_answer_clear(&entry->answer);
	free(entry);
}

void dns_cache_clear(struct dns_cache *cache)
{
	while (!TAILQ_EMPTY(&cache->by_use))
		evict(cache, TAILQ_FIRST(&cache->by_use));
	table_clear(&cache->entries, NULL);
}

const struct dns_answer *dns_cache_get(struct dns_cache *cache, const struct dns_key *key,
                                       __u64 now)
{
	struct dns_cache_entry *entry = table_get(&cache->entries, key, dns_key_size(key));

	if (!entry || entry->expiry <= now)
		return NULL;
	TAILQ_REMOVE(&cache->by_use, entry, link);
	TAILQ_INSERT_TAIL(&cache->by_use, entry, link);
	entry->answer.ttl = (entry->expiry - now) / SECOND;
	return &entry->answer;
}

static size_t entry_size(const struct dns_cache_entry *entry)
{
	size_t size = sizeof(*entry) + dns_key_size(&entry->key) + 3 * OVERHEAD;

	if (entry->answer.targets)
		size += entry->answer.target_count * sizeof(struct dns_name) + OVERHEAD;
	for (size_t i = 0; i < entry->answer.count; i++)
		size += sizeof(struct dns_record) + entry->answer.records[i].size + OVERHEAD;
	return size;
}

void dns_cache_put(struct dns_cache *cache, const struct dns_key *key, struct dns_answer *answer,
                   __u64 now)
{
	struct dns_cache_entry *entry = table_get(&cache->entries, key, dns_key_size(key));

	if (entry)
		evict(cache, entry);
	if (!answer->ttl) {
		dns_answer_clear(answer);
		return;
	}
	entry = xalloc(sizeof(*entry));
	entry->key = *key;
	entry->answer = *answer;
	entry->expiry = now + answer->ttl * SECOND;
	entry->size = entry_size(entry);
	table_put(&cache->entries, key, dns_key_size(key), entry);
	TAILQ_INSERT_TAIL(&cache->by_use, entry, link);
	cache->size += entry->size;
	while (cache->size > cache->budget)
		evict(cache, TAILQ_FIRST(&cache->by_use));
}
