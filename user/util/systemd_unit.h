/* Finding the cgroup of a systemd unit. */
#pragma once

#include "util/error.h"

/* Asks systemd, and searches the cgroup tree only if systemd cannot be asked. A name without a
 * unit's suffix is a service's. The caller frees `path`, which is absolute. */
int unit_find_cgroup(const char *unit, char **path, struct error *error);
