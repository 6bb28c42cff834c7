/* Visits many sandboxes, oldest first, a few in each turn of the loop, so that look-ups and other
 * requests are served in between. Sandboxes that start after the sweep are left out. */
#pragma once

#include <sys/queue.h>

#include "sandbox/sandbox.h"

enum sweep_step {
	SWEEP_NEXT,
	SWEEP_WAIT, /* for sweep_resume() */
	SWEEP_STOP,
};

struct sweep {
	struct sandbox_manager *manager;
	const json_t *selector; /* the labels that a sandbox must have, or NULL */
	__u64 position; /* of the last sandbox that was passed; zero to begin with the first */
	enum sweep_step (*visit)(struct sweep *sweep, struct sandbox *sandbox);

	/* May free the sweep. It is cancelled if the daemon stops, and the manager is gone then. */
	void (*finish)(struct sweep *sweep, bool cancelled);

	/* Private */
	LIST_ENTRY(sweep) link;
	struct event *turn;
	__u64 last;
};

/* A short sweep finishes before this returns. */
void sweep_start(struct sweep *sweep, struct event_base *loop);
void sweep_resume(struct sweep *sweep);

void sweeps_cancel(void);
