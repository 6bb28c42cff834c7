/* Puts a sandbox under new rules, in one atomic step. */
#pragma once

#include "sandbox/core/registry.h"

/* Adds the bindings that a sandbox has without a look-up. */
typedef int bindings_seeder(const struct sandbox *sandbox, const struct rules *rules,
                            struct bindings *bindings);

/* Matches what the sandbox has learned against the rules under a new epoch, writes its record, and
 * then stores the slot's word. Until that store, a failure or a crash changes nothing. The sandbox
 * takes its own references to the rules and the source. */
int sandbox_commit(struct sandbox *sandbox, struct rules *rules, json_t *source,
                   bindings_seeder *seed, struct error *error);

/* Sets or clears flags of the word, and keeps the epoch. */
void sandbox_flag(struct sandbox *sandbox, __u8 flags, bool on);
