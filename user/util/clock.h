/* The clock that the kernel programs use too. */
#pragma once

#include <time.h>

#include "postern.h"

#define MILLISECOND (SECOND / 1000)

static inline __u64 clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static inline __u64 clock_now(void)
{
	return clock_read(CLOCK_BOOTTIME);
}
