/* Turns a sandbox's verdicts into events: adds the name, rule and hint, merges repeats, and counts.
 */
#pragma once

#include "policy/hint.h"
#include "sandbox/core/registry.h"

struct event_builder {
	struct table repeats; /* the daemon's own denials in this tick, with their repeats */
	size_t repeat_counts[OUTCOME_COUNT];
	struct table used;           /* destinations that have had their `allow` event */
	struct table hits;           /* a __u64 for each rule, by its effect and text */
	__u64 lookup_failed;         /* when one last did */
	char *reload_failure;        /* why the last reload failed, or NULL */
	struct table gateway_errors; /* the messages that were logged since `gateway_failed` */
	__u64 gateway_failed, untrusted_logged;
};

struct event_builder *event_builder_new(void);
void event_builder_free(struct event_builder *builder);

/* Logs `count` of a tally's verdicts, as one event at that time. */
void event_builder_tally(struct sandbox *sandbox, const struct tally_key *key,
                         const struct tally *tally, __u64 count, __u64 time);

/* Logs an allowed connection to a stand-in of ask mode, in place of the hooks' tally. */
void event_builder_released(struct sandbox *sandbox, const struct decision *decision,
                            const struct process *process);

/* Adds `count` repeats to the denial that event_builder_decision() has just been given. */
void event_builder_repeat(struct sandbox *sandbox, const struct decision *decision,
                          const struct process *process, __u64 count);

/* These log one denial that the daemon decided. `address`, if any, was removed from an answer. */
void event_builder_decision(struct sandbox *sandbox, const struct decision *decision,
                            const struct process *process);
void event_builder_lookup(struct sandbox *sandbox, const char *name, const struct address *address,
                          const struct explanation *explanation, const struct process *process);

/* Logs the target of a record, such as SRV, in the answer for `asked`. An allowed one is logged
 * once, so that `learn` knows what `asked` was for. `service` is zero if the record has no port. */
void event_builder_target(struct sandbox *sandbox, const char *asked, const char *target,
                          __u32 service, const struct explanation *explanation,
                          const struct process *process);

/* Logs a request that the gateway judged. This fills in the event's destination, rule and hint. An
 * allowed one is logged once. The rule may be NULL. */
void event_builder_request(struct sandbox *sandbox, struct decision_event *event,
                           const struct denied_use *use, const struct rule *rule);

/* Logs that the gateway could not carry a connection: each message once a minute, and only so many.
 */
PRINTF(2, 3) void event_builder_gateway_error(struct sandbox *sandbox, const char *format, ...);

/* Logs a notice, with the members of `details`, which it takes over and which may be NULL. */
PRINTF(4, 5)
void sandbox_notice(const struct sandbox *sandbox, const char *notice, json_t *details,
                    const char *format, ...);

/* Looks at an answer that is about to leave. The sandbox may be NULL. */
void event_builder_note_answer(struct sandbox *sandbox, const __u8 *message, size_t size);

/* The time is within the last minute. Zero never is. */
bool sandbox_is_recent(const struct sandbox *sandbox, __u64 time);

__u64 event_builder_hits(const struct event_builder *builder, const struct rule *rule);

/* Logs the repeats since the last time. */
void event_builder_flush(struct sandbox *sandbox);
