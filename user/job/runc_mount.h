/* Puts a wrapper in the place of runc for as long as a job lasts.
 *
 * Docker has no setting that would catch every container: BuildKit ignores the default runtime, and
 * a new parent cgroup takes a restart. But containerd and BuildKit both run runc. A bind mount over
 * it changes no file, and does not outlast a reboot. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* The distinct programs named runc that come first on this process's PATH, and on the daemons'. */
NOT_NULL json_t *runc_find(const json_t *daemons);

/* Adds a sentence to `gaps` if a daemon would still run another runc. */
int runc_mount(const json_t *paths, const json_t *daemons, json_t *gaps, struct error *error);

bool runc_is_mounted(const json_t *paths);

/* Undoes as much of runc_mount() as is in place. */
int runc_unmount(const json_t *paths, struct error *error);
