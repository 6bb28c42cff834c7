/* Publishes events, to the log and to whoever listens. */
#pragma once

#include <sys/queue.h>

#include "events/event.h"

struct listener {
	LIST_ENTRY(listener) link;
	__u32 sandbox; /* or zero for all */
	bool all;      /* `quiet` and `allow` too */

	/* The line ends with a newline. `denials` is how many it stands for. */
	void (*receive)(struct listener *listener, const char *line, size_t size, __u64 denials);

	/* Its sandbox has ended, and it is no longer subscribed. */
	void (*finish)(struct listener *listener);
};

void journal_subscribe(struct listener *listener);
void journal_unsubscribe(struct listener *listener);

/* The line for an event. The caller frees it. */
char *journal_line(const json_t *event);

/* Takes over the event. `sandbox` is zero for the daemon's own. */
void journal_publish(__u32 sandbox, json_t *event);

/* Gives a listener the events past the `seq` `after` that the log's disk has not taken yet. */
void journal_replay(struct listener *listener, __u64 after);

void journal_finish(__u32 sandbox);

/* Tries a full disk again. */
void journal_tick(void);
