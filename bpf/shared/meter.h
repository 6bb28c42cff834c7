/* Meters, as the hooks and the daemon share them: their keys, quotas and cache. */
#pragma once

#include "shared/address.h"
#include "shared/postern.h"

/* A meter counts the bytes that a sandbox sends to one destination within one period. The daemon
 * ends a period by advancing `settings.meter_period`, and then collects its meters. */
#define MAX_METERS 1024 /* that one sandbox may open in a period */
#define MAX_ALL_METERS (1 << 15)
struct meter_key {
	struct address address;
	__u64 name; /* as in the connection's tally; zero unless it is TCP */
	__u32 sandbox;
	__u32 label;
};
ASSERT_SIZE(struct meter_key, 32);

/* A label packs the service, a flag and the period. Each packet's key is hashed, so it is short. */
#define METER_AUDITED (1U << 23) /* only audit mode lets this traffic pass */
#define METER_LABEL(service, audited) ((service) | ((audited) ? METER_AUDITED : 0))
#define METER_IN_PERIOD(label, period) ((label) % (1U << 24) | (__u32)(period) << 24)
#define METER_SERVICE(label) ((label) % METER_AUDITED)
#define METER_PERIOD(label) ((label) >> 24)

struct meter_account {
	__u64 unlisted; /* bytes for which no meter could be opened; the daemon clears this */
	__u32 opened;   /* meters of this period */
	__s32 held;     /* meters that the daemon has yet to collect */
};

/* A look-up in the map `meters` would double what the hooks cost a packet. So a new meter also
 * takes its entry in a cache, if that is free, and counts there. Its bytes are the sum of both. */
#define METER_CACHE_BITS 12
#define METER_CLAIMED (~0U) /* the label while a hook fills in the key */
struct cached_meter {
	struct meter_key key; /* its label is zero if the entry is free */
	__u64 sent;
};

/* The only entry of the map `meter_accounts`. */
struct meter_accounts {
	struct meter_account slots[MAX_SANDBOXES];
	struct cached_meter cache[1 << METER_CACHE_BITS];
	__u32 opened; /* by all sandboxes in this period */
	__u32 pad;
};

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
