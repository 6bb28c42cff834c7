/* A policy as the kernel and the state folder hold it. Sandboxes with equal policies share one.
 * Any thread may call these; with a large policy they take long. */
#pragma once

#include "policy/ruleset.h"
#include "sandbox/tables/tables.h"

struct rules {
	struct policy_tables *tables;
	__u32 id; /* in the word, in the prefixes' keys and in the file's name */
	struct policy *policy;
	struct ruleset *ruleset;
	__u64 digest;
	size_t users;
	size_t installed; /* how many of the prefixes are in the kernel */
};

/* Takes over the policy. */
int rules_install(struct policy_tables *tables, struct policy *policy, struct rules **out,
                  struct error *error);

/* Reads the policy that an earlier daemon stored under that id. */
int rules_read_stored(struct policy_tables *tables, __u32 id, struct policy **policy,
                      struct error *error);

struct rules *rules_hold(struct rules *rules);
void rules_drop(struct rules *rules);

/* The same for the event loop: deleting a large policy takes long, so the worker thread does it. */
void rules_drop_later(struct rules *rules);

/* Deletes the prefixes and files that an earlier daemon left. */
void rules_sweep(struct policy_tables *tables);

/* The flags that the policy gives a word. */
__u8 rules_flags(const struct rules *rules);
