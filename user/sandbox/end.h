/* Ending a sandbox. */
#pragma once

#include "sandbox/core/registry.h"

/* Called once the sandbox has ended and all its events are published. */
struct farewell {
	void (*done)(void *context);
	void *context;
	uid_t uid; /* of who asked */
};

/* Takes the hooks off. A cgroup that Postern made is emptied and removed first, and stays guarded
 * until then. `farewell` may be NULL. */
void sandbox_end(struct sandbox *sandbox, const char *why, const struct farewell *farewell);

/* Undoes a sandbox that never began to enforce, or that was ending when its daemon died. */
void sandbox_discard(struct sandbox *sandbox);

/* Ends the attached sandboxes whose targets have all gone: at once, or if what their workloads
 * wrote last has been delivered. True if there were any. */
bool sandbox_end_deserted(bool at_once);
