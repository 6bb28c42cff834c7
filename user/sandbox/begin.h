/* Making a sandbox. */
#pragma once

#include "sandbox/sandbox.h"

/* Who asks for something through the API. */
struct caller {
	pid_t pid;
	uid_t uid;
};

struct plan {
	const char *name; /* or NULL */
	json_t *labels;   /* or NULL */
	json_t *source;
	struct rules *rules;
	struct caller caller;
};

/* Makes a cgroup below the caller's, for the caller to start a command in. The kernel enforces when
 * this returns; after a failure nothing is left. */
int sandbox_begin(const struct plan *plan, struct sandbox **out, struct error *error);

/* Attaches this daemon's programs to all its targets. */
int sandbox_hook(struct sandbox *sandbox, struct error *error);

/* Has the sandbox end with its runner. False if that has gone already. */
bool sandbox_follow_runner(struct sandbox *sandbox);
