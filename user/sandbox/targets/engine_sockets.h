/* Whether a workload can reach a container engine, which would start containers and builds for it
 * outside its cgroup. This looks at files and mounts only, and connects to nothing. */
#pragma once

#include "sandbox/core/registry.h"

/* Sets `gap` to a sentence if one of the processes may connect to an engine's socket, and else to
 * NULL. The caller frees it. After a failure, some process was not examined. */
int engine_sockets_check(const struct sandbox *sandbox, const struct credentials *processes,
                         size_t count, char **gap);
