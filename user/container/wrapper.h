/* Runs an OCI runtime's command for an engine, so that no container starts unguarded. */
#pragma once

#include "container/runtime.h"

/* What to do with a container: after its `create`, before its `start`, and after its `delete`.
 * container/attach.h has such functions. */
struct container_guard {
	int (*attach)(const json_t *request, const json_t *state, struct error *error);
	int (*check)(const json_t *state, struct error *error);
	int (*detach)(const char *id, struct error *error);
};

/* `request` is the API request for a new container's sandbox. With none, the container gets no
 * placeholders and no trust. Returns the runtime's exit status, or
 * a negative errno. Where nothing is left to do after the runtime, this process execs it. */
int wrapper_run(const struct runtime *runtime, const struct container_guard *guard,
                const json_t *request, struct error *error);
