/* Tells the hooks about the sockets that a workload made before they were attached. */
#pragma once

#include "sandbox/core/registry.h"

/* A hook knows such a socket for the sandbox's own only if both are under one attached cgroup. This
 * marks them, for a sandbox that has several. */
void older_sockets_claim(const struct sandbox *sandbox);

/* Lets the connections of the caller's ancestors live on with no rule. They are a job's runner. */
void older_sockets_spare_runner(const struct sandbox *sandbox, pid_t caller);
