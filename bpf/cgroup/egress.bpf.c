/* Every packet that a sandbox's socket sends. It runs after NAT and before segmentation. */
#include "cgroup/local.h"

/* A packet that is off the steady path. */
struct review {
	struct decision decision; /* first, so that its address takes no register of its own */
	struct __sk_buff *skb;
	struct bpf_sock *sk;
	struct hook hook;
	struct packet packet;
};

INLINE struct request *request_for(struct review *review, enum request_kind kind)
{
	const struct hook *hook = &review->hook;
	struct request *request = request_reserve(hook->owner->slot, hook->slot, kind);

	if (!request)
		return NULL;
	request->netns = hook->flow->netns;
	request->socket = bpf_get_socket_cookie(review->skb);
	request->process = hook->flow->process;
	request->device = review->sk->bound_dev_if;
	return request;
}

OUTLINE enum receiver receiver_of(struct review *review)
{
	const struct packet *packet = &review->packet;

	if (!on_loopback(review->skb))
		return RECEIVER_FOREIGN;
	return local_receiver(review->skb, packet->protocol == IPPROTO_TCP, &packet->from,
	                      &packet->to);
}

INLINE void evaluate_endpoint(struct review *review, enum proto proto, const struct endpoint *to,
                              bool open)
{
	decision_start(&review->decision, review->hook.owner->slot, proto, to);
	admission_evaluate(&review->hook.flow->admission, &review->decision, open);
}

INLINE bool blocked(struct review *review)
{
	return report(&review->decision, &review->hook.flow->process, NULL);
}

/* The last step for a packet that may leave. */
OUTLINE bool charge_budget(struct review *review)
{
	struct hook *hook = &review->hook;

	review->decision.question.word = hook->word;
	return on_loopback(review->skb) ||
	       admission_charge(&hook->flow->admission, hook->slot, review->skb->len,
	                        &review->decision, &hook->flow->process);
}

/* TCP */

/* A dropped segment only stalls its sender, so the daemon has to end the connection. Should the
 * request be lost, the next retransmission repeats it. */
OUTLINE int refuse(struct review *review)
{
	struct request *request = request_for(review, REQUEST_ABORT);

	review->hook.flow->admission.refused = true;
	review->hook.flow->admission.word = 0;
	if (request) {
		socket_peer(review->sk, &request->remote);
		socket_local(review->sk, address_is_ipv4(&request->remote.address),
		             &request->local);
		bpf_ringbuf_submit(request, 0);
	}
	return DROP;
}

OUTLINE int reach_resolver(struct review *review, enum receiver receiver)
{
	struct flow *flow = review->hook.flow;

	if (receiver != RECEIVER_RESOLVER) {
		/* By the time that the SYN is sent again, the daemon listens. */
		struct request *request = request_for(review, REQUEST_LISTEN);

		if (request)
			bpf_ringbuf_submit(request, 0);
		return DROP;
	}

	struct dns_client_key key = { review->packet.from, flow->netns };
	struct dns_client client = { flow->process, flow->sandbox };

	bpf_map_update_elem(&dns_clients, &key, &client, BPF_ANY);
	flow->admission.role = ROLE_OWN;
	return PASS;
}

/* The route of a connection to an own listener has changed, and no rule was ever asked. It ends in
 * audit mode too, since neither a lockdown nor the budget would see it. */
OUTLINE int refuse_stray(struct review *review)
{
	decision_start(&review->decision, review->hook.owner->slot, PROTO_TCP, &review->packet.to);
	review->decision.question.word = review->hook.word & ~(__u64)WORD_AUDIT;
	review->decision.verdict.reason = REASON_PRIVATE;
	report(&review->decision, &review->hook.flow->process, NULL);
	return refuse(review);
}

/* A connection that is older than the hooks is inbound if the sandbox listens on its port. */
OUTLINE bool was_accepted(struct review *review)
{
	struct endpoint anyone = { .address = review->packet.to.address };

	return local_receiver(review->skb, true, &anyone, &review->packet.from) == RECEIVER_OWN;
}

/* Judges a connection that has no verdict under the present word. */
OUTLINE int review_connection(struct review *review)
{
	struct flow *flow = review->hook.flow;
	struct decision *decision = &review->decision;
	enum receiver receiver = receiver_of(review);

	if (flow->admission.role == ROLE_TENTATIVE && flow->peer.port == DNS_PORT)
		return reach_resolver(review, receiver);
	if (receiver == RECEIVER_OWN) {
		flow->admission.role = ROLE_OWN;
		return PASS;
	}
	if (flow->admission.role == ROLE_UNKNOWN && was_accepted(review))
		flow->admission.role = ROLE_INBOUND;

	if (flow->admission.role == ROLE_INBOUND) {
		socket_peer(review->sk, &flow->peer);
		flow->peer.port = review->packet.from.port; /* the one that was called */
		decision_start(decision, review->hook.owner->slot, PROTO_TCP, &flow->peer);
		evaluate_inbound(&review->hook, decision);
	} else {
		evaluate_endpoint(review, PROTO_TCP, &flow->peer,
		                  flow->admission.role != ROLE_TENTATIVE);
		if (flow->peer.port == DNS_PORT)
			decision->verdict =
				(struct verdict){ .reason = REASON_PORT, .quiet = true };
	}

	if (!decision->verdict.until) {
		if (flow->admission.role == ROLE_UNKNOWN &&
		    decision->question.word & WORD_PREFETCHING)
			return verdict_blocks(&decision->verdict, decision->question.word) ? DROP
			                                                                   : PASS;
		if (blocked(review))
			return refuse(review);
	}
	admission_grant(&flow->admission, decision);
	return PASS;
}

INLINE enum action inspect_segment(struct review *review, struct inspection *inspection)
{
	enum inspect_result result =
		inspect_outgoing(review->skb, inspection, &review->packet.segment);
	struct flow *flow = review->hook.flow;

	return admission_check_name(&flow->admission, inspection, result, &review->decision,
	                            &flow->process);
}

OUTLINE enum action check_name(struct review *review)
{
	struct flow *flow = review->hook.flow;
	struct inspection *inspection =
		bpf_sk_storage_get(&inspections, review->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!inspection)
		return ACTION_DROP;
	if (!flow->inspected)
		inspection_clear(inspection);
	flow->inspected = true;
	for (int names = 0; names < NAMES_PER_SEGMENT; names++) {
		enum action action = inspect_segment(review, inspection);

		if (action != ACTION_INSPECT_AGAIN)
			return action;
	}
	return ACTION_DROP;
}

INLINE int review_tcp(struct review *review)
{
	struct hook *hook = &review->hook;
	struct flow *flow = hook->flow;

	/* The handshakes of a listener were judged on their way in. */
	if (review->sk->state == BPF_TCP_LISTEN || packet_is_bare_reset(&review->packet))
		return PASS;
	if (flow->admission.refused)
		return refuse(review);
	/* By the time that a SYN is sent again, the port may be another's. */
	if (flow->admission.role == ROLE_OWN && review->sk->state == BPF_TCP_SYN_SENT)
		flow_restart(flow, ROLE_TENTATIVE);
	if (flow->admission.role == ROLE_OWN)
		return on_loopback(review->skb) ? PASS : refuse_stray(review);
	if (!flow_is_current(hook) && review_connection(review) == DROP)
		return DROP;
	decision_start(&review->decision, hook->owner->slot, PROTO_TCP, &flow->peer);

	enum action action = flow->admission.checks ? check_name(review) : ACTION_PASS;

	if (action == ACTION_DROP)
		return DROP;
	return action == ACTION_PASS && charge_budget(review) ? PASS : refuse(review);
}

/* UDP */

OUTLINE bool hand_over_query(struct review *review, const struct endpoint *client,
                             const struct endpoint *server)
{
	struct request *request = daemon_is_alive() ? request_for(review, REQUEST_QUERY) : NULL;

	if (!request) {
		__sync_fetch_and_add(&review->hook.slot->lookups_lost, 1);
		return false;
	}
	request->local = *client;
	request->remote = *server;
	request_copy_query(request, review->skb, &review->packet);
	bpf_ringbuf_submit(request, 0);
	return true;
}

/* Where the sandbox asked to send the datagram, which NAT may have changed since. */
OUTLINE void datagram_destination(struct review *review, struct endpoint *asked)
{
	const struct flow *flow = review->hook.flow;

	*asked = review->packet.to;
	if (review->sk->state == BPF_TCP_ESTABLISHED) {
		if (!endpoint_equal(asked, &flow->sent_to))
			socket_peer(review->sk, asked);
	} else if (!flow->recheck_each_packet && !flow->peer.port && flow->sent_to.port) {
		*asked = flow->sent_to;
	}
}

/* False if the datagram is blocked. */
OUTLINE bool admit_datagram(struct review *review)
{
	struct flow *flow = review->hook.flow;
	struct decision *decision = &review->decision;
	bool connected = review->sk->state == BPF_TCP_ESTABLISHED;
	struct endpoint asked;

	/* Corked data goes to where the socket was connected before, which may be denied by now. */
	flow->recheck_each_packet |= flow->reconnected && flow->first_word != review->hook.word;
	datagram_destination(review, &asked);
	evaluate_endpoint(review, PROTO_UDP, &asked,
	                  connected && flow->admission.role != ROLE_TENTATIVE);
	if (allow_as_reply(review->sk, &asked, decision) &&
	    endpoint_equal(&asked, &review->packet.to))
		return true;
	if (decision->verdict.until && flow->recheck_each_packet &&
	    !endpoint_equal(&asked, &review->packet.to))
		evaluate_endpoint(review, PROTO_UDP, &review->packet.to, false);
	if (blocked(review))
		return false;
	if (decision->verdict.until && connected && endpoint_equal(&asked, &flow->peer))
		admission_grant(&flow->admission, decision);
	return true;
}

INLINE int review_udp(struct review *review)
{
	struct packet *packet = &review->packet;
	const struct flow *flow = review->hook.flow;
	bool connected = review->sk->state == BPF_TCP_ESTABLISHED;
	enum receiver receiver = receiver_of(review);

	if (flow->resolving && receiver == RECEIVER_OWN &&
	    endpoint_equal(&packet->from, &packet->to))
		return hand_over_query(review, &packet->from,
		                       connected ? &packet->to : &flow->sent_to);

	/* The socket was connected to its resolver before the hooks came. The answer goes to its
	 * own address, since a packet may claim any. */
	if (connected && flow->admission.role == ROLE_UNKNOWN && flow->peer.port == DNS_PORT) {
		socket_local(review->sk, address_is_ipv4(&flow->peer.address), &packet->from);
		hand_over_query(review, &packet->from, &flow->peer);
		return DROP_AS_CONGESTION;
	}
	if (receiver == RECEIVER_OWN ||
	    (receiver == RECEIVER_NONE && address_is_loopback(&packet->to.address)))
		return PASS;
	return admit_datagram(review) && charge_budget(review) ? PASS : DROP;
}

/* Everything else */

/* A network namespace's own sockets belong to the cgroup of whoever made it. They send resets,
 * errors, echo replies, neighbour discovery and multicast reports. */
OUTLINE bool is_housekeeping(struct review *review)
{
	const struct packet *packet = &review->packet;

	if (review->hook.flow->created_under_hooks || review->sk->type != SOCK_RAW)
		return false;
	switch (packet->protocol) {
	case IPPROTO_TCP:
		return !packet->segment.size && !(packet->segment.flags & TCP_SYN);
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return !packet_is_echo(packet);
	case IPPROTO_HOPOPTS:
		return packet_is_listener_report(review->skb, packet);
	default:
		return false;
	}
}

/* Linux does not pass on the error of an ICMPv6 send. */
OUTLINE void reject(struct review *review)
{
	struct request *request = request_for(review, REQUEST_REJECT);

	if (!request)
		return;
	request_quote(request, review->skb, 0, true);
	bpf_ringbuf_submit(request, 0);
}

INLINE bool is_plain_echo(const struct packet *packet)
{
	return packet_is_echo(packet) && !packet->options;
}

/* False if the packet is blocked. */
OUTLINE bool admit_other(struct review *review)
{
	const struct packet *packet = &review->packet;
	bool echo = is_plain_echo(packet);
	struct endpoint to = { .address = packet->to.address, .port = echo ? 0 : packet->protocol };

	evaluate_endpoint(review, echo ? PROTO_ICMP : PROTO_OTHER, &to, false);
	return !blocked(review);
}

INLINE int review_other(struct review *review)
{
	const struct packet *packet = &review->packet;

	if (is_housekeeping(review) || (is_plain_echo(packet) && on_loopback(review->skb) &&
	                                address_is_loopback(&packet->to.address)))
		return PASS;
	if (review->hook.flow->admission.refused)
		return refuse(review);
	if (admit_other(review))
		return charge_budget(review);
	if (packet->protocol == IPPROTO_ICMPV6)
		reject(review);
	return review->sk->protocol == IPPROTO_TCP ? refuse(review) : DROP;
}

/* Any process can send IPv6 from an address that is not the host's. A packet to itself from such a
 * source would have the kernel, or its own server, answer to anywhere. So it counts as rerouted. */
OUTLINE bool read_packet(struct __sk_buff *skb, struct packet *packet)
{
	const struct address *source = &packet->from.address;

	if (!packet_parse(skb, 0, packet))
		return false;
	if (packet->ipv6 && on_loopback(skb) && !address_is_loopback(source) &&
	    !address_equal(source, &packet->to.address) &&
	    !bpf_map_lookup_elem(&own_addresses, source))
		packet->options = true;
	return true;
}

GLOBAL int egress_review(struct __sk_buff *skb)
{
	struct review review = { .skb = skb, .sk = local_socket(skb) };

	if (!hook_enter(&review.hook))
		return hook_idle(&review.hook);
	if (!review.sk || !hook_find_flow(&review.hook, review.sk) ||
	    !read_packet(skb, &review.packet))
		return DROP;
	if (review.packet.options || review.sk->type == SOCK_RAW)
		return review_other(&review);
	if (review.sk->protocol == IPPROTO_TCP)
		return review_tcp(&review);
	return review.sk->protocol == IPPROTO_UDP ? review_udp(&review) : review_other(&review);
}

/* The steady path */

INLINE bool has_plain_header(const struct __sk_buff *skb)
{
	const __u8 *start = skb_start(skb);
	const struct ipv6hdr *ipv6 = (const void *)start;

	if (start + 8 > skb_end(skb))
		return false;
	if (start[0] >> 4 != 6)
		return start[0] == 0x45;
	if ((const __u8 *)(ipv6 + 1) > skb_end(skb) ||
	    (ipv6->nexthdr != IPPROTO_TCP && ipv6->nexthdr != IPPROTO_UDP))
		return false;
	return !on_loopback(skb) ||
	       address_equal((const void *)&ipv6->saddr, (const void *)&ipv6->daddr);
}

INLINE bool is_vouched_for(const struct __sk_buff *skb, const struct hook *hook,
                           const struct bpf_sock *sk)
{
	const struct flow *flow = hook->flow;

	if (flow->tcp)
		return flow->admission.role == ROLE_OWN
		               ? on_loopback(skb) && sk->state != BPF_TCP_SYN_SENT
		               : !flow->admission.checks && flow_is_current(hook);
	if (flow->recheck_each_packet || flow->resolving)
		return false;
	if (sk->state == BPF_TCP_ESTABLISHED)
		return flow_is_current(hook);
	return flow->sent_word == hook->word && !flow->peer.port && not_yet(hook->slot->deadline);
}

SEC("cgroup_skb/egress")
int postern_egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct hook hook;

	if (sk && hook_resume(&hook, sk) && is_vouched_for(skb, &hook, sk) &&
	    has_plain_header(skb) && (on_loopback(skb) || budget_charge(hook.slot, skb->len)))
		return PASS;
	return bounded(egress_review(skb), EGRESS_RESULTS);
}
