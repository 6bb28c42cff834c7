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
	const struct rule **timed; /* the policy's rules that end, in its order */
	size_t timed_count;
	__u64 digest; /* of the policy as it is stored */
	size_t size;  /* likewise */
	size_t users;
	size_t installed;                  /* how many of the prefixes are in the kernel */
	__u64 source_digest, files_digest; /* of what it was last loaded from, or zero */
	json_t *source;                    /* see rules_share_source() */
};

/* Takes over the policy. */
int rules_install(struct policy_tables *tables, struct policy *policy, struct rules **out,
                  struct error *error);

/* Loads a source and installs its policy. If rules from the same source are in use, and its files
 * are unchanged, it parses nothing. With `small`, it gives up on a large policy with -EFBIG. */
int rules_load(struct policy_tables *tables, const json_t *source, bool small, struct rules **out,
               struct error *error);

int rules_without_grants(struct rules *rules, struct rules **out, struct error *error);

/* Whether any grant lasts beyond that time. */
bool rules_have_grants(const struct rules *rules, __u64 time);

/* Whether copying, comparing or deleting them is work for the slow worker thread. */
bool rules_are_large(const struct rules *rules);

/* For the event loop only. Gives a new reference to the source, or to an equal one that another
 * sandbox holds. Nobody may change it afterwards. */
json_t *rules_share_source(struct rules *rules, json_t *source);

/* Reads the policy that an earlier daemon stored under that id. */
int rules_read_stored(struct policy_tables *tables, __u32 id, struct policy **policy,
                      struct error *error);

struct rules *rules_hold(struct rules *rules);
void rules_drop(struct rules *rules);

/* The same for the event loop: deleting a large policy takes long, so a worker thread does it. */
void rules_drop_later(struct rules *rules);

/* Deletes the prefixes and files that an earlier daemon left. */
void rules_sweep(struct policy_tables *tables);

/* The flags that the policy gives a word. */
__u8 rules_flags(const struct rules *rules);
