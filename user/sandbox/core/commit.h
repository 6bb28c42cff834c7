/* Puts a sandbox under new rules, in one step. */
#pragma once

#include "sandbox/core/registry.h"
#include "sandbox/tables/bindings.h"

/* Matches what the sandbox has learned against the rules under a new epoch, writes its record, and
 * then stores one word. Until that store, a failure or a crash changes nothing. The rules and the
 * source stay the caller's too. */
int sandbox_commit(struct sandbox *sandbox, struct rules *rules, json_t *source,
                   struct error *error);

/* Sets or clears flags of the word, which is no change of epoch. */
void sandbox_flag(struct sandbox *sandbox, __u8 flags, bool on);
