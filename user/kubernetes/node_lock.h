/* How the Postern pods of one node agree on which of them serves. Each claim is a lock on one byte
 * of node.lock, so it ends with its process. Releases must agree on these numbers. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

enum claim {
	/* One process at a time has these. */
	CLAIM_SERVING = 0,
	CLAIM_WANTING = 1, /* asks the serving pod to hand over */
	CLAIM_WORKING = 2, /* the serving pod is ready */

	/* Several may have these. */
	CLAIM_STANDBY = 3,  /* would serve if nobody did */
	CLAIM_STAYING = 4,  /* the same, and has had no SIGTERM */
	CLAIM_REMOVING = 5, /* takes Postern off the node */

	/* Each pod has its own of these, for its probes. */
	CLAIM_ALIVE = 6,
	CLAIM_READY = 7,
};

struct node_lock {
	int fd;
	off_t own; /* where this pod's own claims are */
};

int node_lock_open(struct node_lock *lock, const char *pod, bool create, struct error *error);

/* Takes or drops a claim. False if another process is in the way. */
bool node_lock_set(const struct node_lock *lock, enum claim claim, bool held);

bool node_lock_held_by_other(const struct node_lock *lock, enum claim claim);
