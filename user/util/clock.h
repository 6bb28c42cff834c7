/* The clock that the kernel programs use too. */
#pragma once

#include <time.h>

#include "shared/postern.h"
#include "util/error.h"

#define MILLISECOND (SECOND / 1000)

static inline __u64 clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SECOND + now.tv_nsec;
}

/* Reads the offset of this process's time namespace. A process that shares times with the kernel
 * programs calls this first, before it starts a thread. */
int clock_init(struct error *error);

/* Converts this process's CLOCK_BOOTTIME to that of the initial time namespace. */
__u64 clock_to_host(__u64 boottime);

/* What bpf_ktime_get_boot_ns() gives, which no time namespace shifts. */
static inline __u64 clock_now(void)
{
	return clock_to_host(clock_read(CLOCK_BOOTTIME));
}
