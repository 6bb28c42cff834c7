/* Finding a meter in the direct-mapped cache, for the hooks and for the daemon. */
#pragma once

#include "shared/address.h"
#include "shared/postern.h"

/* The one entry in which that meter may be. This is Fibonacci hashing. */
INLINE struct cached_meter *meter_cache_entry(struct meter_accounts *all,
                                              const struct meter_key *key)
{
	__u64 sum = ((__u64)key->label << 32 | key->address.words[3]) + key->name + key->sandbox;

	return &all->cache[sum * 0x9e3779b97f4a7c15ULL >> (64 - METER_CACHE_BITS)];
}

INLINE bool meter_key_equal(const struct meter_key *a, const struct meter_key *b)
{
	return a->label == b->label && a->sandbox == b->sandbox && a->name == b->name &&
	       address_equal(&a->address, &b->address);
}
