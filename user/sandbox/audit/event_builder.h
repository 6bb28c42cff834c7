/* Turns what happened in a sandbox into events: names them, folds repeats and keeps count. */
#pragma once

#include "sandbox/core/registry.h"

struct ledger {
	struct table folds; /* repeats of what the daemon itself denied */
	size_t fold_counts[OUTCOME_COUNT];
	struct table used; /* destinations that have had their `allow` event */
	struct table hits; /* a __u64 for each rule, by its effect and text */
	__u64 evicted;
	__u32 flows_refused; /* as last seen in the slot */
	__u64 flows_told;
	__u64 eviction_told, lookup_failed; /* when, last */
	char *reload_failure;               /* why the last reload failed, or NULL */
};

struct ledger *ledger_new(void);
void ledger_free(struct ledger *ledger);

/* Logs `count` events from the kernel. */
void ledger_tally(struct sandbox *sandbox, const struct tally_key *key, const struct tally *tally,
                  __u64 count);

/* These log one denial of the daemon's own. The address is one that an answer was cleared of. */
void ledger_decision(struct sandbox *sandbox, const struct decision *decision,
                     const struct process *process);
void ledger_lookup(struct sandbox *sandbox, const char *name, const struct address *address,
                   const struct explanation *explanation, const struct process *process);

/* Logs a notice, with the members of `details`, which it takes over and which may be NULL. */
PRINTF(4, 5)
void ledger_notice(const struct sandbox *sandbox, const char *notice, json_t *details,
                   const char *format, ...);

void ledger_note_eviction(struct sandbox *sandbox, size_t count);

/* Looks at an answer that is about to leave. The sandbox may be NULL. */
void ledger_note_answer(struct sandbox *sandbox, const __u8 *message, size_t size);

/* For the times in a ledger. */
bool ledger_is_recent(__u64 time);

__u64 ledger_hits(const struct ledger *ledger, const struct rule *rule);

/* Logs the repeats and the losses since the last time. */
void ledger_flush(struct sandbox *sandbox);
