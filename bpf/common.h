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

/* Counts bytes that the sandbox in slot `index` sends. `label` is a METER_LABEL(). */
int meter_add(__u32 index, const struct address *to, __u32 label, __u64 name, __u32 size);

/* Returns an `enum local_net`. */
int local_net_of(__u32 sandbox, const struct address *address);

/* Turns a job's denial into INTERNAL_VERDICT, if the destination is inside the job. */
int allow_inside_job(struct decision *decision, __u32 sandbox);

/* Fills in the current process. Only hooks that run inside its system call may use this. */
int process_identify(struct process *process);

/* inspect_outgoing() runs the name check on a segment from the sandbox, and returns an `enum
 * inspect_result`. inspect_incoming() looks for an upgrade reply in a segment to it. */
int inspect_outgoing(struct __sk_buff *skb, struct inspection *inspection,
                     const struct segment *segment);
int inspect_incoming(struct __sk_buff *skb, struct inspection *inspection,
                     const struct segment *segment);

/* Tells the daemon to read the slot's counters of losses. Call it after changing one. */
INLINE void slot_mark_dirty(__u32 index)
{
	__u32 only = 0;
	struct dirty_slots *dirty = bpf_map_lookup_elem(&dirty_slots, &only);

	if (dirty)
		dirty->flags[bounded(index, MAX_SANDBOXES)] = true;
}

/* How many unread records a sandbox may have in each ring. It may also have no more than are free,
 * so that some always are; but it may always try for MIN_REQUESTS. */
#define MAX_QUERIES 3072 /* a thousand threads ask for two families each */
#define MAX_REQUESTS 4096
#define MAX_REJECTS 32 /* so that denied packets leave room for aborts */
#define MIN_REQUESTS 16

INLINE void slot_lose_lookup(__u32 index, struct slot *slot)
{
	__sync_fetch_and_add(&slot->lookups_lost, 1);
	slot_mark_dirty(index);
}

/* Reserves a request. Returns NULL if its ring is full, or the sandbox has reached its quota.
 * `kind` must be a constant. */
INLINE struct request *request_reserve(__u32 index, struct slot *slot, enum request_kind kind)
{
	bool query = kind == REQUEST_QUERY;
	void *ring = query ? (void *)&queries : (void *)&requests;
	__s32 *unread = query ? &slot->queries : &slot->requests;
	int limit = query ? MAX_QUERIES : kind == REQUEST_REJECT ? MAX_REJECTS : MAX_REQUESTS;
	__u32 payload = query ? MAX_QUERY : kind == REQUEST_REJECT ? MAX_QUOTE : 0;
	__u32 size = offsetof(struct request, query) + payload;
	__u32 free_bytes =
		(query ? QUERIES_SIZE : REQUESTS_SIZE) - bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
	int free_records = free_bytes / (size + BPF_RINGBUF_HDR_SZ);
	struct request *request = NULL;

	if (*unread < MIN_REQUESTS || (*unread < limit && *unread < free_records))
		request = bpf_ringbuf_reserve(ring, size, 0);
	if (!request)
		return NULL;
	__sync_fetch_and_add(unread, 1);
	__builtin_memset(request, 0, offsetof(struct request, query));
	request->kind = kind;
	request->slot = index;
	request->sandbox = slot->sandbox;
	return request;
}

/* Keeps one sandbox from filling a listener's backlog, and the maps that say who connects. The
 * count starts again in each window, since the daemon never sees a connection that is given up. */
#define MAX_DNS_CONNECTIONS 256
#define MAX_STEERED_CONNECTIONS 1024
INLINE bool count_unaccepted(struct slot *slot, int limit)
{
	const struct settings *shared = settings_get();

	if (shared && slot->dns_window != (__u16)shared->window) {
		slot->dns_window = shared->window;
		slot->dns_connections = 0;
	}
	if (slot->dns_connections >= limit)
		return false;
	__sync_fetch_and_add(&slot->dns_connections, 1);
	return true;
}

INLINE bool daemon_is_alive(void)
{
	const struct settings *shared = settings_get();

	return shared && bpf_ktime_get_boot_ns() < shared->alive_until;
}

INLINE bool gateway_is_up(void)
{
	const struct settings *shared = settings_get();

	return shared && shared->gateway_up && daemon_is_alive();
}

/* Whether a new connection with this decision goes to the gateway. */
INLINE bool decision_steers(const struct decision *decision)
{
	return decision->question.steered && decision->verdict.routes & ROUTE_GATEWAY;
}

/* Whether a job's traffic is denied only because no rule allows it. */
INLINE bool decision_may_be_internal(const struct decision *decision)
{
	const struct verdict *verdict = &decision->verdict;

	return decision->question.word & WORD_JOB && !verdict->until && !decision->question.name &&
	       (verdict->reason <= REASON_PRIVATE || verdict->reason == REASON_EXPIRED);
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
