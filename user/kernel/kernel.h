/* The loaded programs and their maps. A process has one set, and only user/kernel/ calls libbpf. */
#pragma once

#include "shared/meter.h"
#include "shared/postern.h"
#include "util/error.h"

/* Loads the programs. Reuses the maps that are pinned in the directory `pins`, or creates and pins
 * them, and migrates maps of an older layout. If `pins` is NULL, the maps last as long as the
 * process. */
int kernel_open(const char *pins, struct error *error);

/* Closes this process's handles. Attached programs keep running. */
void kernel_close(void);

/* Removes the pinned maps and their directory. Call it only when no sandbox is left. */
void kernel_unpin(const char *pins);

/* The mmapped entries that the programs access concurrently. */
struct settings *kernel_settings(void);
struct slot *kernel_slot(__u32 index);
struct dirty_slots *kernel_dirty_slots(void);
struct meter_accounts *kernel_meter_accounts(void);

/* The descriptor of the array `slots`, for the gateway to map. */
int kernel_slots_fd(void);

/* The mmapped entry of `notes`, which survives a restart of the daemon. */
struct notes *kernel_notes(__u32 index);

/* Stores a sandbox's word, which commits a change: see WORD() in shared/postern.h. */
static inline void slot_store_word(struct slot *slot, __u64 word)
{
	__atomic_store_n(&slot->word, word, __ATOMIC_SEQ_CST);
}

/* Fills in the verdict that the hooks would give, by running postern_decide in the kernel. */
int kernel_evaluate(struct decision *decision);

enum map {
	MAP_OWNERS,
	MAP_PREFIXES,
	MAP_PAGES,
	MAP_LEARNED,
	MAP_NAMES,
	MAP_SECRETS,
	MAP_OWN_ADDRESSES,
	MAP_LOCAL_NETS,
	MAP_FLOWS,
	MAP_CALLERS,
	MAP_DNS_CLIENTS,
	MAP_STEERED,
	MAP_LINK_GATEWAYS,
	MAP_ALIASES,
	MAP_TALLIES,
	MAP_TALLY_RING,
	MAP_METERS,
	MAP_REQUESTS,
	MAP_QUERIES,
	MAP_LINK_HOOKS,
	MAP_LINK_FLOWS,
	MAP_LINK_INSPECTIONS,
	MAP_COUNT,
};

int map_fd(enum map map);
int map_put(enum map map, const void *key, const void *value);
int map_replace(enum map map, const void *key, const void *value);
int map_get(enum map map, const void *key, void *value);
int map_has(enum map map, const void *key); /* 1, 0 or a negative errno */
int map_take(enum map map, const void *key, void *value);
void map_delete(enum map map, const void *key);

/* Visits the keys that the map has now. The visitor may change the map. After a failure, only
 * some keys have been visited. */
int map_each(enum map map, void (*visit)(const void *key, void *context), void *context);

/* A position in a hash map. It starts as zeros. */
struct map_cursor {
	__u32 bucket;
	bool started, done;
};

typedef void map_visitor(const void *key, const void *value, void *context);

/* Visits the next few hundred entries of a hash map, with one system call. The visitor may change
 * the map. A failure makes the cursor `done`. */
int map_read_batch(enum map map, struct map_cursor *cursor, map_visitor *visit, void *context);
