/* Adoption: taking over the sandboxes of an earlier daemon, from the pinned maps and the state
 * folder alone. */
#pragma once

#include "sandbox/core/registry.h"

/* Fails only on state from a newer Postern. A sandbox that cannot be adopted is left enforcing, and
 * is listed in the manager's `unadopted`. */
int adopt_all(struct sandbox_manager *manager, struct error *error);

/* Adoption writes to the state folder. If that is full, a sandbox waits, enforcing. This tries
 * those again, and calls `resume` for each that it adopts. */
void adopt_postponed(struct sandbox_manager *manager, void (*resume)(struct sandbox *sandbox));
