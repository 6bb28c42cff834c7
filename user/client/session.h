/* The API calls of one `run`: creating its sandbox, recording its events, and deleting it. */
#pragma once

#include <sys/types.h>

#include "client/event_reader.h"

struct session {
	json_t *sandbox; /* as the daemon describes it */
	struct event_reader events;
	void (*on_event)(const json_t *event, void *context);
	void *context;
	bool incomplete; /* an unknown number of events is missing */
	int log;         /* gets a copy of each event; or -1 */
	int log_error;   /* the errno of the first write that failed */
	int restarts;
	bool started, ended; /* whether the attach and detach notices have arrived */
};

/* Returns once the kernel enforces and no event can be missed. `spec` has the API's "policy",
 * and may have its "name", "timeout", "watch", "guard", "secrets" and "read_as". The command and
 * its user are for `ls` to show. */
int session_begin(struct session *session, const json_t *spec, char **command, uid_t user,
                  struct error *error);

/* The descriptor to poll for events, or -1. */
int session_fd(const struct session *session);

/* Records the events that have arrived. If the daemon has died, this starts another and reads the
 * missed events from the log. */
void session_read(struct session *session);

/* Removes the sandbox and records its last events. */
int session_end(struct session *session, struct error *error);

void session_release(struct session *session); /* for AUTO() */
