/* Logs each sandbox's usage: once a period, an `allow` event for each destination in use, with its
 * new connections and the bytes sent. The connections come from tallies, and the bytes from the
 * kernel's meters, which outlast the daemon. */
#pragma once

#include "sandbox/core/registry.h"

#define USAGE_DEFAULT_INTERVAL (60 * SECOND)

/* Call it after adoption. An interval of zero is the default. */
void usage_start(struct sandbox_manager *manager, __u64 interval);

/* Logs the connections that only this daemon knows of. The meters stay for the next one. */
void usage_stop(struct sandbox_manager *manager);

/* Ends the period if its time has come, and logs the one before. */
void usage_tick(struct sandbox_manager *manager);

/* Notes a tally of traffic that passed, with the name and rule that it had then. Either may be
 * NULL. `count` is the connections that no event has told of. */
void usage_note(struct sandbox *sandbox, const struct tally_key *key, const struct process *process,
                const char *name, const struct rule *rule, __u64 count);

/* Logs all that is left of a sandbox whose hooks are off. */
void usage_finish(struct sandbox *sandbox);
