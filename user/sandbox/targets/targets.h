/* Finding and checking the cgroups and links that a sandbox is to guard. */
#pragma once

#include "sandbox/core/registry.h"

/* Adds a target, as the API gives it, to a sandbox that is not enforcing yet. */
int targets_add_given(struct sandbox *sandbox, const json_t *target, bool running,
                      struct error *error);

/* Adds a cgroup below the caller's that is yet to be made. */
int targets_add_own_cgroup(struct sandbox *sandbox, pid_t caller, struct error *error);

/* Guards the process's cgroup as part of a sandbox that enforces, unless that holds it already. */
int targets_join(struct sandbox *sandbox, pid_t pid, struct error *error);

/* One of the sandbox's cgroups still exists, and is the one at `path` or an ancestor. */
bool targets_enclose(const struct sandbox *sandbox, const char *path);

/* Attaches this daemon's programs to all the targets. */
int targets_hook(struct sandbox *sandbox, struct error *error);

/* After a failure, this may be repeated. */
int targets_unhook(struct sandbox *sandbox);

/* Whether a cgroup or a named link still exists: 1, 0 or a negative errno. Only 0 may end a
 * sandbox. */
int targets_remain(const struct sandbox *sandbox);

/* Leaves out only the targets that are known to have gone. */
json_t *targets_describe(const struct sandbox *sandbox);
