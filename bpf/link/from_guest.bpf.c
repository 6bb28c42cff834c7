/* The link hook for every frame that a guest sends. It enforces the policy, passes DNS queries to
 * the daemon, and lets through the ARP, NDP, MLD and DHCP that the guest needs to join its
 * network. */
#include "cgroup/cgroup.h"
#include "link/fast_path.h"

#define MAX_PRECHARGED (16 << 20) /* more than can be queued between two links */

OUTLINE void start_decision(struct frame *frame)
{
	frame->decision = (struct decision){
		.slot = frame->skb->cb[LINK_SLOT],
		.question = { .address = frame->packet.to.address,
		              .word = frame->word,
		              .service = packet_service(&frame->packet) },
	};
}

/* This must be inlined: Linux 6.1 reports a leaked ring buffer reservation if the pointer is tested
 * for NULL twice. */
INLINE struct request *request_for(struct frame *frame, enum request_kind kind)
{
	struct request *request = request_reserve(frame->skb->cb[LINK_SLOT], frame->slot, kind);

	if (!request)
		return NULL;
	request->link = frame->skb->cb[LINK_ID];
	request->local = frame->packet.from;
	request->remote = frame->packet.to;
	bpf_skb_load_bytes(frame->skb, 0, &request->ethernet, sizeof(request->ethernet));
	return request;
}

/* Denies and reports a frame of a protocol that no rule can allow. Audit mode lets it pass. */
OUTLINE int deny_protocol(struct frame *frame, __u16 number, bool quiet)
{
	start_decision(frame);
	frame->decision.question.service = SERVICE(PROTO_OTHER, number);
	evaluate(&frame->decision);
	frame->decision.verdict.quiet = quiet;
	return report(&frame->decision, NULL, NULL) ? DISCARD : CONTINUE;
}

/* Evaluates a flow that has no cached verdict for the current word. */
INLINE void evaluate_flow(struct frame *frame, bool open)
{
	const struct link_flow *flow = frame->flow;
	struct decision *decision = &frame->decision;

	if (flow && flow->admission.role == ROLE_INBOUND) {
		decision->question.service =
			SERVICE(SERVICE_PROTO(decision->question.service), frame->packet.from.port);
		gate_inbound(frame->slot, word_for_caller(frame->word, flow->admission.from_node),
		             bpf_ktime_get_boot_ns(), &decision->verdict);
		return;
	}
	decision->question.open = decision->question.settled = open;
	if (flow)
		admission_evaluate(&flow->admission, decision, open);
	else
		evaluate(decision);
}

INLINE bool flow_has_verdict(const struct frame *frame)
{
	return frame->flow &&
	       admission_is_current(&frame->flow->admission, frame->slot, frame->word);
}

/* Whether an inner link has already charged this packet to the budget. A guest that forges the tag
 * can only use up bytes that were charged there. */
INLINE bool was_precharged(const struct frame *frame, __s32 size)
{
	if (frame->skb->tc_index != sandbox_tag(frame))
		return false;
	if (__sync_fetch_and_add(&frame->slot->precharged, -size) >= size)
		return true;
	__sync_fetch_and_add(&frame->slot->precharged, size);
	return false;
}

/* Returns zero for what no meter counts: a reply to a caller, traffic inside a job, and a late
 * segment of a connection that has ended. */
INLINE __u32 meter_label_of(const struct frame *frame)
{
	const struct decision *decision = &frame->decision;
	const struct link_flow *flow = frame->flow;

	if (flow && frame->key.protocol == LINK_FRAGMENT)
		return flow->first;
	if (decision->verdict.internal ||
	    (flow ? flow->admission.role == ROLE_INBOUND : frame->key.protocol == IPPROTO_TCP))
		return 0;
	if (decision->verdict.until || !(frame->word & WORD_AUDIT))
		return METER_LABEL(decision->question.service, false);
	return METER_LABEL(decision->question.service,
	                   !flow || flow->admission.audit_passed || !flow_has_verdict(frame));
}

INLINE void meter_frame(struct frame *frame)
{
	struct decision *decision = &frame->decision;

	decision->meter_label = meter_label_of(frame);
	if (decision->meter_label)
		meter_add(decision->slot, &decision->question.address, decision->meter_label,
		          frame->flow && frame->key.protocol == IPPROTO_TCP
		                  ? admission_meter_name(&frame->flow->admission)
		                  : 0,
		          frame->skb->len - ETH_HLEN);
}

OUTLINE bool charge_budget(struct frame *frame)
{
	struct admission unrecorded = { 0 };
	bool inner = frame->skb->cb[LINK_FLAGS] & LINK_INNER;
	__s32 size = frame->skb->len - ETH_HLEN;

	if (!inner && was_precharged(frame, size))
		return true;
	if (!admission_charge(frame->flow ? &frame->flow->admission : &unrecorded, frame->slot,
	                      size, &frame->decision, NULL))
		return false;
	if (inner && frame->slot->precharged < MAX_PRECHARGED)
		__sync_fetch_and_add(&frame->slot->precharged, size);
	meter_frame(frame);
	return true;
}

/* TCP */

/* Every segment that may leave goes through this. */
INLINE int pass_segment(struct frame *frame)
{
	return frame->flow && frame->flow->admission.steered
	               ? steer_frame(frame->skb, &frame->packet, frame->flow)
	               : CONTINUE;
}

INLINE bool may_have_older_connections(const struct frame *frame)
{
	return frame->skb->cb[LINK_FLAGS] & LINK_PREEXISTING && !frame->slot->refusals_forgotten;
}

/* A refused connection keeps its entry, so that its later segments are not logged again, and cannot
 * pass for those of a connection that is older than the hook. Such entries must not use up the
 * quota, so a sandbox with many flows keeps none, and gives up its older connections instead. */
#define MAX_FLOWS_WITH_REFUSED (MIN_FLOW_QUOTA / 2)
INLINE void forget_if_crowded(struct frame *frame)
{
	const struct settings *shared = settings_get();
	int limit = shared && may_have_older_connections(frame)
	                    ? flow_quota(frame, shared, ROLE_OUTBOUND) >> 1
	                    : MAX_FLOWS_WITH_REFUSED;

	if (frame->slot->link_flows[true] <= limit)
		return;
	if (frame->skb->cb[LINK_FLAGS] & LINK_PREEXISTING)
		frame->slot->refusals_forgotten = true;
	flow_close(frame);
}

/* Marks the flow as refused and sends the guest a reset. The first time, a server that has replied
 * gets a reset too. */
OUTLINE int reset_connection(struct frame *frame)
{
	struct __sk_buff *skb = frame->skb;
	struct link_flow *flow = frame->flow;
	bool tell_server = flow && flow->has_sent[TO_GUEST] && !flow->admission.refused;
	int result = DISCARD;

	if (flow) {
		flow->admission.refused = true;
		flow->admission.word = 0;
	}
	if (!(frame->packet.segment.flags & TCP_RST) &&
	    reset_write(skb, &frame->packet, TO_GUEST)) {
		bpf_clone_redirect(skb, skb->ifindex, 0);
		if (tell_server && reset_write(skb, &frame->packet, FROM_GUEST))
			result = pass_segment(frame);
	}
	if (frame->flow)
		forget_if_crowded(frame);
	return result;
}

/* Finds or creates the flow's inspection. */
OUTLINE struct link_inspection *inspection_of(struct frame *frame, const struct link_flow *flow)
{
	if (!flow->inspected)
		bpf_map_update_elem(&link_inspections, &frame->key, &blank.link_inspection,
		                    BPF_NOEXIST);
	return bpf_map_lookup_elem(&link_inspections, &frame->key);
}

OUTLINE void inspection_start(struct inspection *inspection, struct link_flow *flow)
{
	inspection_clear(inspection);
	inspection->started = true;
	inspection->next = flow->first + 1;
	flow->inspected = true;
}

/* A veth delivers a frame on the CPU that sent it, so a segment can overtake the one before it, or
 * meet it in the hook. A drop would look like congestion to the sender. So the segment goes to the
 * back of this CPU's queue instead. That costs credit, which only inspected bytes earn. */
#define BYTES_PER_REQUEUE 256
#define MAX_REQUEUE_CREDIT 4096
INLINE enum action requeue(struct link_inspection *held)
{
	__u32 credit = READ_ONCE(held->requeue_credit);

	if (!credit)
		return ACTION_DROP;
	held->requeue_credit = credit - 1;
	return ACTION_REQUEUE;
}

INLINE enum action inspect_segment(struct frame *frame, struct link_flow *flow,
                                   struct inspection *inspection)
{
	enum inspect_result result =
		inspect_outgoing(frame->skb, inspection, &frame->packet.segment);

	return admission_check_name(&flow->admission, inspection, result, &frame->decision, NULL);
}

OUTLINE enum action check_name(struct frame *frame, struct link_flow *flow)
{
	if (!flow->admission.checks ||
	    (!frame->packet.segment.size && !(frame->packet.segment.flags & TCP_URG)))
		return ACTION_PASS;

	struct link_inspection *held = inspection_of(frame, flow);
	enum action action = ACTION_INSPECT_AGAIN;

	if (!held)
		return ACTION_DROP;
	if (__sync_val_compare_and_swap(&held->busy, 0, 1))
		return requeue(held);
	if (!flow->inspected)
		inspection_start(&held->inspection, flow);
	for (int names = 0; action == ACTION_INSPECT_AGAIN && names < NAMES_PER_SEGMENT; names++)
		action = inspect_segment(frame, flow, &held->inspection);
	if (action == ACTION_PASS && held->requeue_credit < MAX_REQUEUE_CREDIT)
		held->requeue_credit += frame->packet.segment.size / BYTES_PER_REQUEUE;
	held->busy = 0;
	if (action == ACTION_DROP)
		return requeue(held);
	if (!flow->admission.checks) {
		flow->inspected = false;
		bpf_map_delete_elem(&link_inspections, &frame->key);
	}
	return action == ACTION_INSPECT_AGAIN ? ACTION_DROP : action;
}

INLINE void open_connection(struct frame *frame, enum role role)
{
	flow_open(frame, role);
	if (frame->flow)
		bpf_skb_load_bytes(frame->skb, 0, &frame->flow->ethernet,
		                   sizeof(frame->flow->ethernet));
}

/* If the link has no way to the gateway, this asks for one, which the retransmitted SYN will take.
 */
OUTLINE bool gateway_takes_more(struct frame *frame)
{
	if (bpf_map_lookup_elem(&link_gateways, &frame->key.link))
		return count_unaccepted(frame->slot, MAX_STEERED_CONNECTIONS);

	struct request *request = request_for(frame, REQUEST_LISTEN);

	if (request)
		bpf_ringbuf_submit(request, 0);
	return false;
}

OUTLINE enum action admit_connection(struct frame *frame, bool opening)
{
	const struct segment *segment = &frame->packet.segment;
	struct verdict *verdict = &frame->decision.verdict;
	bool known = frame->flow, untracked = !known && !opening;

	frame->decision.question.steered = opening && gateway_is_up();
	evaluate_flow(frame, !opening || known);
	/* The daemon answers all DNS itself, and on a link it supports only UDP. */
	if (frame->packet.to.port == DNS_PORT && !known) {
		*verdict = (struct verdict){ .reason = REASON_PORT, .quiet = true };
		report(&frame->decision, NULL, NULL);
		return ACTION_ABORT;
	}
	if (untracked && verdict->checks && segment->size && !may_have_older_connections(frame))
		*verdict =
			(struct verdict){ .reason = REASON_NAME_MISMATCH, .name = verdict->name };

	/* These may be the last segments of a steered connection that has just ended. */
	if (untracked && verdict->reason == REASON_GATEWAY &&
	    !(segment->size && may_have_older_connections(frame)))
		verdict->quiet = true;
	if (untracked && !verdict->until && frame->word & WORD_PREFETCHING)
		return verdict_blocks(verdict, frame->word) ? ACTION_DROP : ACTION_PASS;
	/* With no entry and no payload, this is a late ACK or FIN of a connection whose entry is
	 * gone, or a reset in reply to an inbound packet. It creates no entry. */
	if (untracked && !segment->size && (verdict->until || segment->flags & TCP_RST)) {
		verdict->quiet = true;
		return verdict->until || !report(&frame->decision, NULL, NULL) ? ACTION_PASS
		                                                               : ACTION_DROP;
	}
	if ((!verdict->until || !known) && report(&frame->decision, NULL, NULL))
		return ACTION_ABORT;
	if (!known && decision_steers(&frame->decision) && !gateway_takes_more(frame))
		return ACTION_DROP;
	if (!known)
		open_connection(frame, opening ? ROLE_TENTATIVE : ROLE_UNKNOWN);
	if (!known && frame->flow && decision_steers(&frame->decision) &&
	    !steer_open(frame->skb, &frame->key, frame->flow)) {
		flow_close(frame);
		return ACTION_DROP; /* the way may have closed just now, for a restart */
	}
	if (!frame->flow)
		return ACTION_ABORT;
	admission_grant(&frame->flow->admission, &frame->decision);
	return ACTION_PASS;
}

/* Passes only the guest's first reset on a refused flow. Resets are not charged and the entry
 * stays, so the guest could otherwise send the server any number of them. */
INLINE int pass_first_reset(struct frame *frame)
{
	bool first = frame->flow->has_sent[FROM_GUEST];

	frame->flow->has_sent[FROM_GUEST] = false;
	return first ? pass_segment(frame) : DISCARD;
}

INLINE int handle_segment(struct frame *frame)
{
	const struct segment *segment = &frame->packet.segment;
	bool opening = (segment->flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
	enum action action = ACTION_PASS;

	if (opening && frame->flow &&
	    (frame->flow->first != segment->sequence || frame->flow->admission.from_node))
		flow_close(frame);
	if (!frame->flow || !packet_is_bare_reset(&frame->packet)) {
		if (frame->flow && frame->flow->admission.refused)
			action = ACTION_ABORT;
		else if (!flow_has_verdict(frame))
			action = admit_connection(frame, opening);
		if (action == ACTION_PASS && frame->flow)
			action = check_name(frame, frame->flow);
		if (action == ACTION_PASS && !charge_budget(frame))
			action = ACTION_ABORT;
	} else if (frame->flow->admission.refused) {
		return pass_first_reset(frame);
	}
	if (action == ACTION_DROP)
		return DISCARD;
	if (action == ACTION_REQUEUE)
		return bpf_redirect(frame->skb->ifindex, BPF_F_INGRESS);
	if (action == ACTION_ABORT)
		return reset_connection(frame);

	int result = pass_segment(frame);

	flow_track_tcp(frame, FROM_GUEST);
	return result;
}

/* UDP and ping */

OUTLINE int queue_dns_query(struct frame *frame)
{
	struct request *request = daemon_is_alive() ? request_for(frame, REQUEST_QUERY) : NULL;

	if (!request) {
		slot_lose_lookup(frame->skb->cb[LINK_SLOT], frame->slot);
		return DISCARD;
	}
	request_copy_query(request, frame->skb, &frame->packet);
	bpf_ringbuf_submit(request, 0);
	return DISCARD;
}

OUTLINE int request_icmp_error(struct frame *frame)
{
	struct request *request = request_for(frame, REQUEST_REJECT);

	if (request) {
		request_quote(request, frame->skb, ETH_HLEN, frame->packet.ipv6);
		bpf_ringbuf_submit(request, 0);
	}
	return DISCARD;
}

/* Turns the flow's key into the LINK_FRAGMENT key of the current datagram, and looks that up. */
OUTLINE void find_fragment_entry(struct frame *frame)
{
	frame->key.guest_port = frame->packet.fragment_id >> 16;
	frame->key.remote_port = frame->packet.fragment_id;
	frame->key.fragmented = frame->packet.protocol;
	frame->key.protocol = LINK_FRAGMENT;
	frame->flow = bpf_map_lookup_elem(&link_flows, &frame->key);
}

/* Evaluates a datagram, and returns false if it is blocked. The entry is only a cache: with the
 * quota used up, each datagram is evaluated. */
OUTLINE bool admit_datagram(struct frame *frame)
{
	bool inbound = frame->flow && frame->flow->admission.role == ROLE_INBOUND;

	evaluate_flow(frame, frame->flow);
	if (!(inbound && frame->decision.verdict.until) && report(&frame->decision, NULL, NULL))
		return false;
	if (!frame->flow && frame->decision.verdict.until)
		flow_open(frame, ROLE_OUTBOUND);
	if (frame->flow && frame->decision.verdict.until)
		admission_grant(&frame->flow->admission, &frame->decision);
	return true;
}

INLINE int handle_datagram(struct frame *frame)
{
	if ((!flow_has_verdict(frame) && !admit_datagram(frame)) || !charge_budget(frame))
		return request_icmp_error(frame);
	if (frame->flow)
		flow_touch(frame->flow, FROM_GUEST);
	if (frame->packet.fragment) {
		__u64 until = frame->flow ? frame->flow->admission.until : FOREVER;

		find_fragment_entry(frame);
		flow_open(frame, ROLE_OWN);
		if (frame->flow) {
			until = frame->decision.verdict.until ?: until;
			frame->flow->admission.until = until ?: FOREVER;
			frame->flow->admission.word = frame->word;
			frame->flow->first = frame->decision.meter_label;
		}
	}
	return CONTINUE;
}

INLINE int handle_later_fragment(struct frame *frame)
{
	find_fragment_entry(frame);
	if (!flow_has_verdict(frame))
		return deny_protocol(frame, IPPROTO_FRAGMENT, true);

	int result = charge_budget(frame) ? CONTINUE : DISCARD;

	if (frame->packet.fragment == FRAGMENT_LAST)
		flow_close(frame);
	return result;
}

/* Link control: DHCP, NDP and MLD. None of it can be routed off the link. */

INLINE bool is_link_local(const struct address *address)
{
	return address->words[0] == BE32(0xfe800000);
}

INLINE bool is_link_multicast(const struct address *address)
{
	return address->words[0] == BE32(0xff020000) ||
	       (address_is_ipv4(address) && address->words[3] == ~0U);
}

/* Whether the source is link-local or unspecified. An ICMPv6 error quotes a packet back to its
 * source address, so a forged remote source would leak data. */
INLINE bool has_local_source(const struct packet *packet)
{
	const struct address *from = &packet->from.address;

	return is_link_local(from) ||
	       !(from->words[0] | from->words[1] | from->words[2] | from->words[3]);
}

OUTLINE bool is_link_control(struct frame *frame)
{
	const struct packet *packet = &frame->packet;
	bool dhcp =
		packet->protocol == IPPROTO_UDP &&
		(packet->ipv6 ? packet->from.port == DHCP6_CLIENT && packet->to.port == DHCP6_SERVER
	                      : packet->from.port == DHCP_CLIENT && packet->to.port == DHCP_SERVER);
	bool discovery = packet_is_ndisc(packet) && (packet->icmp_type == ND_ROUTER_SOLICITATION ||
	                                             packet->icmp_type == ND_SOLICITATION ||
	                                             packet->icmp_type == ND_ADVERTISEMENT);
	bool local = has_local_source(packet);

	if (packet->fragment || (packet->ipv6 && !local && (!discovery || packet->options)))
		return false;
	if (packet->options)
		return packet_is_mld_report(frame->skb, packet);
	if (!dhcp && !discovery)
		return false;
	if (is_link_multicast(&packet->to.address) || (local && is_link_local(&packet->to.address)))
		return true;
	frame_find_neighbour(frame, &packet->to.address);
	return frame->flow;
}

/* Whether the sandbox's cgroup egress hook has already seen the packet. If so, only that hook
 * inspects, charges and reports it. */
OUTLINE bool passed_cgroup_hook(const struct frame *frame)
{
	const struct packet *packet = &frame->packet;
	struct bpf_sock *sk = frame->skb->sk;
	struct endpoint peer;

	sk = sk ? bpf_sk_fullsock(sk) : NULL;

	const struct flow *flow = sk ? bpf_sk_storage_get(&flows, sk, NULL, 0) : NULL;

	if (!sk || !flow || flow->sandbox != frame->skb->cb[LINK_SANDBOX] ||
	    sk->protocol != packet->protocol || packet->options)
		return false;
	socket_peer(sk, &peer);
	if (packet->fragment > FRAGMENT_FIRST)
		return address_equal(&packet->to.address, &peer.address) ||
		       address_equal(&packet->to.address, &flow->sent_to.address);
	return endpoint_equal(&packet->to, &peer) || endpoint_equal(&packet->to, &flow->sent_to);
}

/* A job's containers and the host */

/* Returns an `enum receiver`, for the host's socket that would receive the packet. */
GLOBAL int receiver_on_host(struct __sk_buff *skb, const struct packet *packet, __u32 sandbox)
{
	struct bpf_sock *sk = packet ? socket_find(skb, packet->protocol == IPPROTO_TCP,
	                                           &packet->from, &packet->to)
	                             : NULL;

	if (!sk)
		return RECEIVER_NONE;

	enum receiver receiver = receiver_by_mark(sk, sandbox);

	bpf_sk_release(sk);
	return receiver;
}

/* Whether the packet would start a flow to the host. The cgroup hook leaves those to this one. */
OUTLINE bool calls_host(struct frame *frame)
{
	const struct packet *packet = &frame->packet;

	if (packet->options || packet->fragment > FRAGMENT_FIRST || packet->to.port == DNS_PORT ||
	    local_net_of(frame->slot->sandbox, &packet->to.address) != LOCAL_NET_HOST)
		return false;
	frame_find_flow(frame, &packet->from, &packet->to);
	if (packet->protocol == IPPROTO_TCP)
		return (packet->segment.flags & (TCP_SYN | TCP_ACK)) == TCP_SYN;
	return packet->protocol == IPPROTO_UDP &&
	       !(frame->flow && frame->flow->admission.role == ROLE_INBOUND);
}

OUTLINE bool is_allowed(struct frame *frame)
{
	start_decision(frame);
	evaluate(&frame->decision);
	return frame->decision.verdict.until;
}

/* A call that no rule allows passes only to the job's own socket. */
OUTLINE bool admit_call_to_host(struct frame *frame)
{
	struct decision *decision = &frame->decision;
	enum receiver receiver = receiver_on_host(frame->skb, &frame->packet, frame->slot->sandbox);

	if (receiver == RECEIVER_OWN && decision_may_be_internal(decision))
		return true;
	/* As on loopback: a client may be waiting for the job's own server to start. */
	decision->verdict.quiet |= receiver == RECEIVER_NONE;
	return !report(decision, NULL, NULL);
}

INLINE int handle_packet(struct frame *frame)
{
	struct packet *packet = &frame->packet;
	bool tcp = packet->protocol == IPPROTO_TCP;

	if (frame->word & WORD_JOB && calls_host(frame) && !is_allowed(frame)) {
		if (admit_call_to_host(frame))
			return CONTINUE;
		return tcp ? reset_connection(frame) : request_icmp_error(frame);
	}
	if (passed_cgroup_hook(frame)) {
		if (tcp) {
			frame_find_flow(frame, &packet->from, &packet->to);
			flow_track_tcp(frame, FROM_GUEST);
		}
		return CONTINUE;
	}
	if (!tcp && is_link_control(frame))
		return CONTINUE;
	if (packet->options || (tcp && packet->fragment))
		return deny_protocol(frame, packet->protocol, packet->protocol == IPPROTO_IGMP);

	start_decision(frame);
	frame_find_flow(frame, &packet->from, &packet->to);
	if (tcp)
		return handle_segment(frame);
	if (packet->fragment > FRAGMENT_FIRST)
		return handle_later_fragment(frame);
	if (packet->protocol == IPPROTO_UDP && packet->to.port == DNS_PORT)
		return queue_dns_query(frame);

	bool icmp = packet->protocol == (packet->ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP);
	bool echo_reply = icmp && packet_is_echo_reply(packet) && frame->flow;

	if (echo_reply)
		frame->decision.question.service = SERVICE(PROTO_ICMP, 0);
	else if (icmp && frame->flow && frame->flow->admission.role == ROLE_INBOUND)
		frame->flow = NULL; /* an inbound ping does not allow an outbound one */
	if (packet->protocol == IPPROTO_UDP || (icmp && packet_is_echo(packet)) || echo_reply)
		return handle_datagram(frame);
	/* The guest's ICMP errors could carry any data to any host, so they are denied. They are
	 * normal traffic, so the denial is quiet. */
	return deny_protocol(frame, packet->protocol, icmp);
}

SEC("tc")
int postern_from(struct __sk_buff *skb)
{
	struct frame frame;

	if (!frame_enter(&frame, skb))
		return frame_early_result(&frame);
	if (fast_path_from_guest(skb, frame.slot, frame.word, &frame.key))
		return CONTINUE;
	frame_clear(&frame);
	if (skb->protocol == BE16(ETH_P_ARP) && !skb->vlan_present)
		return CONTINUE;
	if (!frame_is_ip(skb) || !packet_parse(skb, ETH_HLEN, &frame.packet))
		return deny_protocol(&frame, skb->vlan_present ? ETH_P_8021Q : BE16(skb->protocol),
		                     false);

	int result = handle_packet(&frame);

	if (result != TC_ACT_REDIRECT)
		skb->tc_index = sandbox_tag(&frame);
	return result;
}
