/* Timers, and exponential back-off with jitter, so that a fleet does not retry in step. */
#pragma once

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#define BACKOFF_FIRST_MS 250
#define BACKOFF_LAST_MS 16000
#define BACKOFF_MAX_RETRY_AFTER 300

/* It starts as zeros. */
struct backoff {
	unsigned step_ms;
};

/* From the value up to twice that. */
static inline unsigned jittered(unsigned value)
{
	return value + arc4random_uniform(value);
}

/* In milliseconds, and no sooner than the server's Retry-After. */
static inline unsigned backoff_next(struct backoff *backoff, unsigned retry_after)
{
	backoff->step_ms = MIN(MAX(2 * backoff->step_ms, BACKOFF_FIRST_MS), BACKOFF_LAST_MS);
	return jittered(MAX(backoff->step_ms, MIN(retry_after, BACKOFF_MAX_RETRY_AFTER) * 1000));
}

static inline void timer_start_ms(struct event *timer, unsigned long ms)
{
	event_add(timer, &(struct timeval){ ms / 1000, ms % 1000 * 1000 });
}
