/* Resolves a policy's exact names in the background, for clients that hold an address already. */
#pragma once

#include "sandbox/core/registry.h"

/* Takes the names that `old`, which may be NULL, did not allow. A sandbox that is settling has its
 * old connections judged when the answers are in. */
void prefetch_start(struct sandbox *sandbox, const struct ruleset *old);
