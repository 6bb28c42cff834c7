/* Counts since the daemon started, for the metrics. */
#pragma once

#include "shared/postern.h"

#define LATENCY_BUCKETS 8

struct statistics {
	__u64 verdicts[OUTCOME_COUNT][REASON_COUNT];
	__u64 lost, lookups_dropped, lookups_failed, evicted;
	__u64 reloads[2]; /* that worked, and that failed */
	__u64 latencies[LATENCY_BUCKETS + 1], latency_sum;
};

extern struct statistics statistics;

/* The upper bound of a bucket: 100 µs, and then each five times the one before. */
static inline __u64 latency_bound(int bucket)
{
	__u64 bound = SECOND / 10000;

	while (bucket--)
		bound *= 5;
	return bound;
}

static inline void statistics_add_latency(__u64 latency)
{
	int bucket = 0;

	while (bucket < LATENCY_BUCKETS && latency > latency_bound(bucket))
		bucket++;
	statistics.latencies[bucket]++;
	statistics.latency_sum += latency;
}
