/* A token bucket for work that a sandbox can cause: 5% of the loop's time, over a 2 s window. No
 * pause is longer than the window. */
#pragma once

#include "shared/postern.h"

#define THROTTLE_FACTOR 20
#define THROTTLE_WINDOW (2 * SECOND)

/* It starts as zeros, and full. */
struct throttle {
	__u64 not_before;
};

/* Accounts for work that ran from `start` until `end`. */
static inline void throttle_charge(struct throttle *throttle, __u64 start, __u64 end)
{
	if (throttle->not_before + THROTTLE_WINDOW < start)
		throttle->not_before = start - THROTTLE_WINDOW;
	throttle->not_before += (end - start) * THROTTLE_FACTOR;
	if (throttle->not_before > end + THROTTLE_WINDOW)
		throttle->not_before = end + THROTTLE_WINDOW;
}
