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

/* Ends the attached sandboxes whose targets have all gone: at once, or if what their workloads
 * wrote last has been delivered. True if there were any. */
bool sandbox_end_abandoned(struct sandbox_manager *manager, bool at_once);
