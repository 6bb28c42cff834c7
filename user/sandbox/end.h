/* Ending a sandbox. */
#pragma once

#include "sandbox/core/registry.h"

/* Takes the hooks off. A cgroup that Postern made is emptied and removed first, and stays guarded
 * until then. */
void sandbox_end(struct sandbox *sandbox, const char *why);

/* Undoes a sandbox that never began to enforce, or that was ending when its daemon died. */
void sandbox_discard(struct sandbox *sandbox);

/* Frees a sandbox, and leaves its slot, its hooks and its record as they are. */
void sandbox_forget(struct sandbox *sandbox);

/* Ends an attached sandbox if its targets have all gone, and what its workload wrote last has been
 * delivered. */
void sandbox_check_targets(struct sandbox *sandbox);

/* The same for all on DUE_TARGET_CHECK, without waiting for deliveries. True if any has ended. */
bool sandbox_end_abandoned(struct sandbox_manager *manager);
