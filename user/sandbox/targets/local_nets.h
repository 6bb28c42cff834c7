/* Keeps the map `local_nets`: the subnets through which a sandbox's guests reach each other. */
#pragma once

#include "sandbox/core/registry.h"

/* Makes the sandbox's entries fit its links. After a failure, some of its guests cannot reach each
 * other. */
int local_nets_update(struct sandbox *sandbox);

void local_nets_erase(struct sandbox *sandbox);
