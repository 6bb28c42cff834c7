/* The link hook for every frame that goes to a guest. It admits inbound connections and datagrams,
 * and creates the conntrack entries that let the guest reply. */
#include "cgroup/cgroup.h"
#include "link/fast_path.h"

/* Whether the sandbox itself sent this packet. Its source may be forged, so it must not create a
 * conntrack entry. */
INLINE bool is_reflected(const struct frame *frame)
{
	return frame->skb->tc_index == sandbox_tag(frame);
}

/* Whether a reflected packet may have an entry all the same, because the replies would stay on the
 * host. No reply can open anything there: a SYN closes such an entry, and UDP gets none. */
INLINE bool is_from_own_guest(const struct frame *frame, enum proto proto)
{
	return proto != PROTO_UDP &&
	       local_net_of(frame->slot->sandbox, &frame->packet.from.address);
}

/* Whether the host would forward nothing to the address, as is so for its own. */
GLOBAL int stays_on_host(struct __sk_buff *skb, const struct address *address)
{
	struct bpf_fib_lookup route = { .family = AF_INET6, .ifindex = skb->ifindex };

	/* The helper gives that answer for link-local and multicast addresses too. */
	if (!address || address->bytes[0] >= 0xfe)
		return false;
	if (address_is_ipv4(address)) {
		route.family = AF_INET;
		route.ipv4_dst = address->words[3];
	} else {
		__builtin_memcpy(route.ipv6_dst, address->words, sizeof(route.ipv6_dst));
	}
	return bpf_fib_lookup(skb, &route, sizeof(route), 0) == BPF_FIB_LKUP_RET_NOT_FWDED;
}

/* Whether a SYN for a pod is from root on its node, as the kubelet's probes are, or is the pod's
 * own and was masqueraded on the way through a Service. The source address alone cannot tell, since
 * other callers are masqueraded too. The gateway calls for other pods, and is not root. */
INLINE bool is_from_node(struct frame *frame)
{
	struct __sk_buff *skb = frame->skb;

	if (!(frame->word & WORD_POD) || skb->cb[LINK_FLAGS] & LINK_INNER)
		return false;
	if (is_reflected(frame))
		return stays_on_host(skb, &frame->packet.from.address);
	return !skb->ingress_ifindex && !bpf_get_socket_uid(skb);
}

INLINE int admit_inbound(struct frame *frame, enum proto proto, bool from_node)
{
	const struct packet *packet = &frame->packet;
	struct endpoint inbound = { .address = packet->from.address, .port = packet->to.port };
	struct decision *decision = &frame->decision;

	decision_start(decision, frame->skb->cb[LINK_SLOT], proto, &inbound);
	decision->question.word = frame->word;
	gate_inbound(frame->slot, word_for_caller(frame->word, from_node), bpf_ktime_get_boot_ns(),
	             &decision->verdict);
	if (!decision->verdict.until && report(decision, NULL, NULL))
		return DISCARD;
	if (is_reflected(frame) && !is_from_own_guest(frame, proto))
		return CONTINUE;
	flow_open(frame, ROLE_INBOUND);

	struct link_flow *flow = frame->flow;

	if (!flow)
		return CONTINUE;
	flow->admission.from_node = from_node || is_reflected(frame);
	bpf_skb_load_bytes(frame->skb, 0, flow->ethernet.guest, ETH_ALEN);
	bpf_skb_load_bytes(frame->skb, ETH_ALEN, flow->ethernet.gateway, ETH_ALEN);
	flow_touch(flow, TO_GUEST);
	return CONTINUE;
}

INLINE int handle_syn(struct frame *frame)
{
	const struct link_flow *flow = frame->flow;
	bool from_node = is_from_node(frame);

	/* From here on, the pod's own SYN does not count as reflected. */
	if (from_node)
		frame->skb->tc_index = NODE_TAG(frame->skb->cb[LINK_SLOT]);
	if (flow && flow->admission.role == ROLE_INBOUND &&
	    flow->first == frame->packet.segment.sequence)
		return CONTINUE;
	if (flow)
		flow_close(frame);
	return admit_inbound(frame, PROTO_TCP, from_node);
}

INLINE int handle_segment(struct frame *frame)
{
	const struct segment *segment = &frame->packet.segment;
	const struct link_flow *flow = frame->flow;

	if ((segment->flags & (TCP_SYN | TCP_ACK)) == TCP_SYN)
		return handle_syn(frame);
	if (flow && flow->inspected && segment->size) {
		struct link_inspection *held = bpf_map_lookup_elem(&link_inspections, &frame->key);

		if (held && held->inspection.awaiting_reply)
			inspect_incoming(frame->skb, &held->inspection, segment);
	}
	flow_track_tcp(frame, TO_GUEST);
	return CONTINUE;
}

INLINE int handle_datagram(struct frame *frame, enum proto proto)
{
	if (frame->flow) {
		flow_touch(frame->flow, TO_GUEST);
		return CONTINUE;
	}

	/* A reply to a datagram that a cgroup hook allowed has no entry. It is not inbound if the
	 * policy allows its sender. */
	decision_start(&frame->decision, frame->skb->cb[LINK_SLOT], proto, &frame->packet.from);
	frame->decision.question.open = true;
	evaluate(&frame->decision);
	return frame->decision.verdict.until && proto == PROTO_UDP
	               ? CONTINUE
	               : admit_inbound(frame, proto, false);
}

/* Records the sender of NDP or DHCP as an on-link neighbour. A DHCP reply could come from anywhere,
 * so its sender counts only if the address is private. */
INLINE int learn_neighbour(struct frame *frame, bool dhcp)
{
	const struct address *from = &frame->packet.from.address;

	if (dhcp ? is_reflected(frame) || !guard_length(from)
	         : is_reflected(frame) && !is_from_own_guest(frame, PROTO_ICMP))
		return CONTINUE;
	frame_find_neighbour(frame, from);
	if (frame->flow)
		flow_touch(frame->flow, TO_GUEST);
	else
		flow_open(frame, ROLE_OWN);
	return CONTINUE;
}

SEC("tc")
int postern_to(struct __sk_buff *skb)
{
	struct frame frame;
	const struct packet *packet = &frame.packet;

	if (!frame_enter(&frame, skb))
		return frame_early_result(&frame);
	if (fast_path_to_guest(skb))
		return CONTINUE;
	frame_clear(&frame);
	if (!frame_is_ip(skb) || !packet_parse(skb, ETH_HLEN, &frame.packet) ||
	    packet->fragment > FRAGMENT_FIRST)
		return CONTINUE;

	bool dhcp = packet->protocol == IPPROTO_UDP &&
	            packet->from.port == (packet->ipv6 ? DHCP6_SERVER : DHCP_SERVER) &&
	            packet->to.port == (packet->ipv6 ? DHCP6_CLIENT : DHCP_CLIENT);

	if (dhcp || packet_is_ndisc(packet))
		return learn_neighbour(&frame, dhcp);
	frame_find_flow(&frame, &packet->to, &packet->from);
	if (packet->protocol == IPPROTO_TCP)
		return handle_segment(&frame);
	if (packet->protocol == IPPROTO_UDP)
		return handle_datagram(&frame, PROTO_UDP);
	return packet_is_echo(packet) ? handle_datagram(&frame, PROTO_ICMP) : CONTINUE;
}
