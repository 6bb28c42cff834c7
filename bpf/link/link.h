/* What the two link hooks share: the state of the current frame, and the conntrack table
 * `link_flows`. The hooks are tc programs on the host's side of a tap or a veth, and trust nothing
 * that the guest sends. */
#pragma once

#include <linux/pkt_cls.h>

#include "admission.h"
#include "packet.h"

/* An allowed frame goes on to the device's other filters. */
#define CONTINUE TC_ACT_UNSPEC
#define DISCARD TC_ACT_SHOT

#define DHCP_SERVER 67
#define DHCP_CLIENT 68
#define DHCP6_CLIENT 546
#define DHCP6_SERVER 547

struct frame {
	struct decision decision; /* first, so that its address takes no register of its own */
	struct __sk_buff *skb;
	struct slot *slot;
	struct link_flow *flow; /* the entry for `key`, or NULL */
	__u64 word;
	struct link_key key;
	struct packet packet;
};

/* Finds the sandbox through skb->cb. Returns false if there is none or it is bypassed; the hook
 * then returns frame_early_result(). */
INLINE bool frame_enter(struct frame *frame, struct __sk_buff *skb)
{
	frame->skb = skb;
	frame->word = 0;
	frame->slot = slot_get(frame->skb->cb[LINK_SLOT]);
	if (!frame->slot || frame->slot->sandbox != frame->skb->cb[LINK_SANDBOX])
		return false;
	frame->word = READ_ONCE(frame->slot->word);
	return frame->word && !(frame->word & WORD_BYPASS);
}

/* Zeroes the rest of the state. This is separate from frame_enter() so that the fast path can skip
 * it. */
INLINE void frame_clear(struct frame *frame)
{
	*frame = (struct frame){ .skb = frame->skb, .slot = frame->slot, .word = frame->word };
}

INLINE int frame_early_result(const struct frame *frame)
{
	return frame->word & WORD_BYPASS ? CONTINUE : DISCARD;
}

INLINE bool frame_is_ip(const struct __sk_buff *skb)
{
	return !skb->vlan_present &&
	       (skb->protocol == BE16(ETH_P_IP) || skb->protocol == BE16(ETH_P_IPV6));
}

/* The tag that the slow path puts into tc_index of a sandbox's packets, where it survives routing
 * and bridging. A guest can set the field too, so the tag never replaces a verdict. */
INLINE __u32 sandbox_tag(const struct frame *frame)
{
	return 0x8000 | frame->skb->cb[LINK_SLOT];
}

OUTLINE void frame_find_flow(struct frame *frame, const struct endpoint *guest,
                             const struct endpoint *remote)
{
	frame->key = (struct link_key){ .guest = guest->address,
		                        .remote = remote->address,
		                        .guest_port = guest->port,
		                        .remote_port = remote->port,
		                        .link = frame->skb->cb[LINK_ID],
		                        .protocol = frame->packet.protocol };
	frame->flow = bpf_map_lookup_elem(&link_flows, &frame->key);
}

OUTLINE void frame_find_neighbour(struct frame *frame, const struct address *neighbour)
{
	frame->key = (struct link_key){ .remote = *neighbour,
		                        .link = frame->skb->cb[LINK_ID],
		                        .protocol = LINK_NEIGHBOUR };
	frame->flow = bpf_map_lookup_elem(&link_flows, &frame->key);
}

INLINE void flows_count(const struct frame *frame, struct settings *shared, int change)
{
	__sync_fetch_and_add(&frame->slot->link_flows[frame->key.protocol == IPPROTO_TCP], change);
	__sync_fetch_and_add(&shared->link_flows, change);
}

#define MAX_FLOW_QUOTA 16384
#define MIN_FLOW_QUOTA 256

/* An outbound datagram passes without an entry. The entry caches its verdict, and lets the flow
 * outlast the binding that opened it. */
INLINE bool flow_is_optional(const struct frame *frame, enum role role)
{
	return role == ROLE_OUTBOUND && frame->key.protocol != IPPROTO_TCP;
}

/* Dynamic thresholds, as in a switch's shared buffer: a sandbox may hold half as many entries as
 * are free, so some always are. Optional entries get half the quota, and half the table. The last
 * quarter of the quota is closed to inbound flows, so that a flood of them cannot stop the guest's
 * own connections. */
INLINE int flow_quota(const struct frame *frame, const struct settings *shared, enum role role)
{
	bool optional = flow_is_optional(frame, role);
	int quota = ((optional ? MAX_LINK_FLOWS / 2 : MAX_LINK_FLOWS) - shared->link_flows) >> 1;

	quota = quota < MIN_FLOW_QUOTA ? MIN_FLOW_QUOTA : quota;
	quota = quota > MAX_FLOW_QUOTA ? MAX_FLOW_QUOTA : quota;
	return optional ? quota >> 1 : role == ROLE_INBOUND ? quota - (quota >> 2) : quota;
}

/* Creates the entry for `frame->key`. Leaves `frame->flow` NULL if the sandbox has used up its
 * quota, or the table is full. */
OUTLINE void flow_open(struct frame *frame, enum role role)
{
	struct settings *shared = settings_get();

	frame->flow = NULL;
	if (!shared)
		return;
	if (frame->slot->link_flows[frame->key.protocol == IPPROTO_TCP] <
	    flow_quota(frame, shared, role)) {
		struct link_flow fresh = { .admission.role = role,
			                   .slot = frame->skb->cb[LINK_SLOT],
			                   .sandbox = frame->slot->sandbox,
			                   .seen = shared->window,
			                   .first = frame->packet.segment.sequence };

		if (!bpf_map_update_elem(&link_flows, &frame->key, &fresh, BPF_NOEXIST))
			flows_count(frame, shared, 1);
		frame->flow = bpf_map_lookup_elem(&link_flows, &frame->key);
	}
	if (frame->flow)
		return;
	if (flow_is_optional(frame, role))
		frame->slot->datagram_untracked = true;
	else
		__sync_fetch_and_add(&frame->slot->flows_refused, 1);
	slot_mark_dirty(frame->skb->cb[LINK_SLOT]);
}

OUTLINE void flow_close(struct frame *frame)
{
	struct settings *shared = settings_get();

	if (frame->flow && frame->flow->inspected)
		bpf_map_delete_elem(&link_inspections, &frame->key);
	if (frame->flow && frame->flow->admission.steered)
		bpf_map_delete_elem(&aliases, &frame->flow->alias);
	frame->flow = NULL;
	if (shared && !bpf_map_delete_elem(&link_flows, &frame->key))
		flows_count(frame, shared, -1);
}

INLINE void flow_touch(struct link_flow *flow, enum direction direction)
{
	const struct settings *shared = settings_get();

	if (shared && flow->seen != shared->window)
		flow->seen = shared->window;
	if (!flow->has_sent[direction])
		flow->has_sent[direction] = true;
}

/* Tracks FINs and resets, and deletes the entry of a closed connection, so that the table stays
 * small while no daemon runs. For a refused connection, see forget_if_crowded(). */
OUTLINE void flow_track_tcp(struct frame *frame, enum direction direction)
{
	const struct segment *segment = &frame->packet.segment;
	struct link_flow *flow = frame->flow;

	if (!flow)
		return;
	flow_touch(flow, direction);
	if (direction == FROM_GUEST && segment->flags & TCP_ACK)
		flow->acknowledged = segment->acknowledged;
	if (segment->flags & TCP_FIN && !flow->ending[direction]) {
		flow->ends[direction] = segment->sequence + segment->size + 1;
		flow->ending[direction] = ENDING_SENT;
	}
	if (flow->ending[!direction] && segment->acknowledged == flow->ends[!direction])
		flow->ending[!direction] = ENDING_ACKNOWLEDGED;

	/* A reset from outside may be a stale one, which the guest ignores. */
	bool reset = segment->flags & TCP_RST && (direction == FROM_GUEST || !flow->acknowledged ||
	                                          segment->sequence == flow->acknowledged);

	if (!flow->admission.refused &&
	    (reset || (flow->ending[FROM_GUEST] == ENDING_ACKNOWLEDGED &&
	               flow->ending[TO_GUEST] == ENDING_ACKNOWLEDGED)))
		flow_close(frame);
}

/* Rewrites the frame into a TCP reset for the connection of `packet`, to be sent in `direction`.
 * Returns false on failure. */
int reset_write(struct __sk_buff *skb, const struct packet *packet, enum direction direction);

/* Gives a new flow an alias, and marks it as steered. Returns false on failure. */
int steer_open(struct __sk_buff *skb, const struct link_key *key, struct link_flow *flow);

/* Rewrites a steered flow's frame for the gateway, and returns the hook's result. */
int steer_frame(struct __sk_buff *skb, const struct packet *packet, const struct link_flow *flow);
