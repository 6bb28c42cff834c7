/* Decides which Events are sent, and when. It does no I/O, and times are in nanoseconds. */
#pragma once

#include <stdbool.h>

#include "shared/postern.h"
#include "util/alloc.h"
#include "util/table.h"

/* Token buckets: a burst, and then one in each period. Denials and warnings have their own. */
#define EVENTS_POD_BURST 3
#define EVENTS_POD_PERIOD (300 * SECOND)
#define EVENTS_NODE_BURST 25
#define EVENTS_NODE_PERIOD (60 * SECOND)

enum event_class {
	EVENT_CLASS_WARNING,
	EVENT_CLASS_DENIAL,
	EVENT_CLASSES
};

/* It starts as zeros. */
struct event_queue {
	struct table pods;            /* by uid */
	__u64 full_at[EVENT_CLASSES]; /* when each of the node's buckets is full again */
	__u64 turn;
};

void event_queue_deny(struct event_queue *queue, const json_t *pod, const char *what, __u64 count,
                      bool audit);
void event_queue_warn(struct event_queue *queue, const json_t *pod, const char *reason,
                      const char *message);
void event_queue_forget(struct event_queue *queue, const json_t *pod);

/* Gives { involvedObject, reason, message } if one may be sent now. If not, `next` is when one
 * may, or FOREVER. */
json_t *event_queue_take(struct event_queue *queue, __u64 now, __u64 *next);

void event_queue_clear(struct event_queue *queue);
