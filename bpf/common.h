/* Declarations and small helpers that the cgroup hooks and the link hooks share. The functions that
 * are only declared here are GLOBAL: see shared/portable.h. */
#pragma once

#include "maps.h"
#include "shared/address.h"
#include "shared/gate.h"

/* Fills in the word, the time and the verdict of a decision. */
int evaluate(struct decision *decision);

/* Logs a decision, and returns whether it blocks. The process and the name may be NULL. */
int report(const struct decision *decision, const struct process *process, const union name *name);

/* Fills in the current process. Only hooks that run inside its system call may use this. */
int process_identify(struct process *process);

/* inspect_outgoing() runs the name check on a segment from the sandbox, and returns an `enum
 * inspect_result`. inspect_incoming() looks for an upgrade reply in a segment to it. */
int inspect_outgoing(struct __sk_buff *skb, struct inspection *inspection,
                     const struct segment *segment);
int inspect_incoming(struct __sk_buff *skb, struct inspection *inspection,
                     const struct segment *segment);

/* Reserves a request in the ring. Returns NULL if the ring is full, or the sandbox has reached its
 * quota of unread requests. */
#define MAX_REQUESTS 256
#define MAX_REQUESTS_CROWDED 4
#define MAX_REJECTS 32 /* so that denied packets leave room for queries */
INLINE struct request *request_reserve(__u32 index, struct slot *slot, enum request_kind kind)
{
	bool crowded = bpf_ringbuf_query(&requests, BPF_RB_AVAIL_DATA) > REQUESTS_SIZE / 2;
	int limit = kind == REQUEST_REJECT ? MAX_REJECTS : MAX_REQUESTS;
	struct request *request = NULL;

	if (slot->requests < (crowded ? MAX_REQUESTS_CROWDED : limit))
		request = bpf_ringbuf_reserve(&requests, sizeof(*request), 0);
	if (!request)
		return NULL;
	__sync_fetch_and_add(&slot->requests, 1);
	__builtin_memset(request, 0, offsetof(struct request, query));
	request->kind = kind;
	request->slot = index;
	request->sandbox = slot->sandbox;
	return request;
}

INLINE bool daemon_is_alive(void)
{
	const struct settings *shared = settings_get();

	return shared && bpf_ktime_get_boot_ns() < shared->alive_until;
}

/* Whether `time` is still to come. It is nearly always FOREVER, which saves reading the clock. */
INLINE bool in_future(__u64 time)
{
	return time == FOREVER || bpf_ktime_get_boot_ns() < time;
}

INLINE bool endpoint_equal(const struct endpoint *one, const struct endpoint *other)
{
	return one->port == other->port && address_equal(&one->address, &other->address);
}

INLINE void decision_start(struct decision *decision, __u32 slot, enum proto proto,
                           const struct endpoint *to)
{
	*decision = (struct decision){
		.slot = slot,
		.question = { .address = to->address, .service = SERVICE(proto, to->port) },
	};
}
