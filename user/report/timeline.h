/* Counts over time, in a few equal steps that widen as the span grows. */
#pragma once

#include <linux/types.h>

#include "util/alloc.h"

#define TIMELINE_STEPS 48

/* A zeroed timeline is empty. Timestamps are nanoseconds since 1970, and may come in any order. */
struct timeline {
	__u64 first, last, step;
	json_int_t counts[TIMELINE_STEPS]; /* from the step that holds `first` */
};

/* A count of zero only extends the span. */
void timeline_add(struct timeline *timeline, __u64 timestamp, json_int_t count);

/* { "start", "step": SECONDS, "counts" }, or NULL if it is empty. */
json_t *timeline_json(const struct timeline *timeline);

/* Formats a timestamp as an event's "time". Zero gives NULL. */
json_t *timeline_timestamp_json(__u64 timestamp);

/* The counts of that JSON as a row of bars. The caller frees it. */
NOT_NULL char *timeline_bars(const json_t *timeline);
