/* One sandbox of `run` at the daemon: making it, recording its events, and ending it. */
#pragma once

#include "client/feed.h"

struct session {
	json_t *sandbox; /* as the daemon describes it */
	struct feed events;
	void (*on_event)(const json_t *event, void *context);
	void *context;
	bool incomplete; /* an unknown number of events is missing */
	int log;         /* gets a copy of each event; or -1 */
	int log_error;   /* the errno of the first write that failed */
	int restarts;
	bool begun, ended; /* the sandbox's first event has come, and its last */
};

/* Returns once the kernel enforces and no event can be missed. `wish` has the API's "policy",
 * and may have its "name" and "timeout". */
int session_begin(struct session *session, const json_t *wish, struct error *error);

/* The descriptor to poll for events, or -1. */
int session_fd(const struct session *session);

/* Records what has arrived. If the daemon has died, starts another, and takes from the log what
 * came in between. */
void session_read(struct session *session);

/* Removes the sandbox and records its last events. */
int session_end(struct session *session, struct error *error);

void session_release(struct session *session); /* for AUTO() */
