/* The /dev of a command that runs as uid 0, which owns the disks even without capabilities. */
#pragma once

#include "util/error.h"

/* Disables every device node in this mount namespace, and mounts a /dev of harmless ones. */
int devices_replace(struct error *error);
