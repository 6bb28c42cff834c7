/* Runs an OCI runtime's command for an engine, so that no container starts unguarded. */
#pragma once

#include "container/runtime.h"

/* `request` is the API request for a new container's sandbox. Returns the runtime's exit status, or
 * a negative errno. Where nothing is left to do after the runtime, this process execs it. */
int wrapper_run(const struct runtime *runtime, const json_t *request, struct error *error);
