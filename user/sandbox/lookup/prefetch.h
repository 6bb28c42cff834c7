/* Resolves a policy's exact names in the background, for clients that hold an address already. */
#pragma once

#include "sandbox/core/registry.h"

/* Takes the names that `old`, which may be NULL, did not allow. If the sandbox has
 * WORD_PREFETCHING, its preexisting connections are evaluated when the answers are in. */
void prefetch_start(struct sandbox *sandbox, const struct ruleset *old);
