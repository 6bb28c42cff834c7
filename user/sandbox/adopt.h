/* Adoption: taking over the sandboxes of an earlier daemon, from the pinned maps and the state
 * folder alone. */
#pragma once

#include "sandbox/core/registry.h"

/* Fails only on state from a newer Postern. A sandbox that cannot be adopted is left enforcing, and
 * is listed in the manager's `unadopted`. Unless it only waits for room, it becomes an orphan. */
int adopt_all(struct sandbox_manager *manager, struct error *error);

/* Once no sandbox is unadopted any more, deletes the map entries and files that those left. */
void adopt_sweep_leftovers(struct sandbox_manager *manager);

/* For a new sandbox that failed halfway through replacing an orphan's hooks. Taking its hooks off
 * would open the targets, so it is locked down, freed, and listed as an orphan itself. */
void adopt_as_orphan(struct sandbox *sandbox);

/* Adoption writes to the state folder. If that is full, a sandbox waits, enforcing. This tries
 * those again, and calls `resume` for each that it adopts. */
void adopt_postponed(struct sandbox_manager *manager, void (*resume)(struct sandbox *sandbox));
