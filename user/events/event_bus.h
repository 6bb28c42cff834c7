/* Publishes events, to the log and to whoever listens. */
#pragma once

#include <sys/queue.h>

#include "events/event.h"

struct subscriber {
	LIST_ENTRY(subscriber) link;
	__u32 sandbox; /* or zero for all */
	bool all;      /* `quiet` and `allow` too */

	/* The line ends with a newline. `denials` is how many it stands for. */
	void (*receive)(struct subscriber *subscriber, const char *line, size_t size,
	                __u64 denials);

	/* Its sandbox has ended, and it is no longer subscribed. */
	void (*finish)(struct subscriber *subscriber);
};

void event_bus_subscribe(struct subscriber *subscriber);
void event_bus_unsubscribe(struct subscriber *subscriber);

/* The line for an event. The caller frees it. */
char *event_to_line(const json_t *event);

/* Takes over the event. `sandbox` is zero for the daemon's own. */
void event_bus_publish(__u32 sandbox, json_t *event);

/* Gives a subscriber the events past the `seq` `after` that the log's disk has not taken yet. */
void event_bus_replay(struct subscriber *subscriber, __u64 after);

void event_bus_finish(__u32 sandbox);

/* Tries a full disk again. */
void event_bus_tick(void);
