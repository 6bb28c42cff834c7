/* Finding and checking the cgroups and links that a sandbox is to guard. */
#pragma once

#include "sandbox/core/registry.h"

/* Adds a target, as the API gives it, to a sandbox that has not begun. */
int targets_add_given(struct sandbox *sandbox, const json_t *target, bool running,
                      struct error *error);

/* Adds a cgroup below the caller's that is yet to be made. */
int targets_add_own_cgroup(struct sandbox *sandbox, pid_t caller, struct error *error);

/* Attaches this daemon's programs to them all. */
int targets_hook(struct sandbox *sandbox, struct error *error);
void targets_unhook(struct sandbox *sandbox);

bool targets_remain(const struct sandbox *sandbox);

json_t *targets_describe(const struct sandbox *sandbox);
