/* The daemon's copy of what it has put into the policy maps and the state folder. */
#pragma once

#include <pthread.h>

#include "kernel/ops.h"
#include "util/table.h"

struct policy_tables {
	const struct kernel_ops *kernel;
	__u64 (*now)(void);
	const char *folder;
	bool closing; /* only memory is freed from now on: the maps and files are the next daemon's
	               */

	/* The worker threads use these too. */
	pthread_mutex_t rules_lock, classes_lock;
	struct table rules_by_digest, rules_by_id, rules_by_source;
	struct table classes, pages;

	struct table names;
	size_t binding_count; /* of all sandboxes */

	/* The keys that an earlier daemon left. Until the sweep their entries are never deleted,
	 * because a sandbox that has not been adopted yet may use them. */
	struct table inherited_pages, inherited_names;
};

void tables_init(struct policy_tables *tables, const struct kernel_ops *kernel, __u64 (*now)(void),
                 const char *folder);

/* All rules and bindings must have been dropped. */
void tables_release(struct policy_tables *tables);

/* Notes which pages and names the maps hold already. */
int tables_inherit(struct policy_tables *tables);

/* Never zero, and not repeated by any daemon that shares the maps. Any thread may call it. */
__u32 tables_next_epoch(const struct policy_tables *tables);

/* Deletes an entry from a map, unless the tables are closing. */
void tables_delete(const struct policy_tables *tables, enum map map, const void *key);
