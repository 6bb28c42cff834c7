/* Making a sandbox. */
#pragma once

#include "sandbox/core/registry.h"

struct plan {
	json_t *targets;  /* NULL: make a cgroup below the caller's, for it to start a command in */
	const char *name; /* or NULL */
	json_t *labels;   /* or NULL */
	json_t *source;
	struct rules *rules;
	__u64 began; /* when the reading of its files did, by the calendar */
	bool watch;
	bool fresh;     /* the workload has not started yet */
	__u32 like;     /* the sandbox whose learned addresses it gets, or zero */
	json_t *engine; /* or NULL */
	__u64 timeout;  /* or zero */
	struct api_peer caller;
};

/* The kernel enforces when this returns. After a failure nothing is left. */
int sandbox_begin(const struct plan *plan, struct sandbox **out, json_t *warnings,
                  struct error *error);

/* Has the sandbox end with its runner. False if that has gone already. */
bool sandbox_follow_runner(struct sandbox *sandbox);
