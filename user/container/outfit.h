/* Gives a container what the gateway needs of it: placeholders for its secrets, trust in the CA,
 * and no proxy of its own.
 *
 * A runtime takes the environment at `create`, before there is a cgroup to make a sandbox for. So
 * the placeholders are chosen here, and the daemon is told of them. */
#pragma once

#include "container/runtime.h"

struct outfit {
	char *bundle;
	int lock; /* on the bundle, while it may be changed; or -1 */
};

/* Changes the bundle for the runtime's `create`, if the policy calls for that. Adds "secrets" and
 * "placeholders" to the request for the sandbox. No value of a secret is written to a file. */
int outfit_bundle(struct outfit *outfit, const struct runtime *runtime, json_t *request,
                  struct error *error);

/* Puts the bundle back as it was. For AUTO(). */
void outfit_release(struct outfit *outfit);

/* Runs the runtime's `exec`, with the variables that the container got at `create`. An engine gives
 * each `exec` the environment that it has stored, which holds the real values. */
int outfit_exec(const struct runtime *runtime, struct error *error);
