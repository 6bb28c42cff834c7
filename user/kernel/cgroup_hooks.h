/* The hooks on a cgroup.
 *
 * They are attached directly, not through pinned links, so they last exactly as long as the cgroup:
 * neither the daemon's death nor the loss of bpffs takes them off. */
#pragma once

#include "kernel/kernel.h"

/* Attaches the hooks, and replaces in place those of an earlier daemon. */
int cgroup_hooks_attach(const char *path, const struct owner *owner, struct error *error);

/* Succeeds if the hooks, or the cgroup, are gone already. After a failure it may be repeated. */
int cgroup_hooks_detach(const char *path);

/* Whether any Postern guards the cgroup or one above it: 1, 0 or a negative errno. */
int cgroup_hooks_cover(const char *path);

/* The same for hooks on that very cgroup. */
int cgroup_hooks_exist(const char *path);
