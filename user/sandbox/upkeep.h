/* Works off the worklists. Events fill them. What no event announces is found by a sweep, which
 * visits a bounded number of sandboxes in each tick. */
#pragma once

#include "sandbox/core/registry.h"

void upkeep_start(struct sandbox_manager *manager);
void upkeep_stop(struct sandbox_manager *manager);

/* For a sandbox that has begun to enforce, or has been adopted. */
void upkeep_add(struct sandbox *sandbox);

/* Returns true once in each period of the sweep. */
bool upkeep_tick(struct sandbox_manager *manager);
