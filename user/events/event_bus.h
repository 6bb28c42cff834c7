/* Publishes events to the log and to subscribers. */
#pragma once

#include <sys/queue.h>

#include "events/event.h"

struct subscriber {
	LIST_ENTRY(subscriber) link;
	__u32 sandbox;    /* or zero for all */
	json_t *selector; /* the labels that an event must have, or NULL */
	bool all;         /* `quiet` and `allow` too */

	/* The line ends with a newline. `denials` is how many it stands for. */
	void (*receive)(struct subscriber *subscriber, const char *line, size_t size,
	                __u64 denials);

	/* Called when the subscriber's sandbox has ended, after it is unsubscribed. */
	void (*finish)(struct subscriber *subscriber);
};

void event_bus_subscribe(struct subscriber *subscriber);
void event_bus_unsubscribe(struct subscriber *subscriber);

/* The line for an event. The caller frees it. */
char *event_to_line(const json_t *event);

/* Takes ownership of the event. `sandbox` is zero for an event about the daemon. */
void event_bus_publish(__u32 sandbox, json_t *event);

/* Sends a subscriber the events with a `seq` above `after` that are not written to the log yet. */
void event_bus_replay(struct subscriber *subscriber, __u64 after);

void event_bus_finish(__u32 sandbox);

/* Retries writing the log, in case its disk was full. */
void event_bus_tick(void);
