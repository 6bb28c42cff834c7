/* The cgroup ingress hook, which sees every packet for a sandbox's socket. It admits inbound
 * connections and datagrams, and records them so that the egress hook lets the replies out. */
#include "cgroup/local.h"

INLINE bool from_inside(struct __sk_buff *skb, const struct packet *packet)
{
	return on_loopback(skb) && local_receiver(skb, packet->protocol == IPPROTO_TCP, &packet->to,
	                                          &packet->from) == RECEIVER_OWN;
}

/* Applies the inbound verdict. The event has the remote address and the local port. */
INLINE int admit_inbound(const struct hook *hook, enum proto proto, const struct packet *packet,
                         bool from_node)
{
	struct endpoint inbound = { .address = packet->from.address, .port = packet->to.port };
	struct decision decision;

	decision_start(&decision, hook->owner->slot, proto, &inbound);
	evaluate_inbound(hook, &decision, from_node);
	if (decision.verdict.until)
		return PASS;
	if (proto == PROTO_TCP && !(packet->segment.flags & TCP_SYN))
		return !verdict_blocks(&decision.verdict, hook->word);
	return !report(&decision, &hook->flow->process, NULL);
}

/* Whether the datagram comes from where the socket last sent or connected. Such a sender is not
 * recorded as a peer, or it could stay reachable after its rule was removed. */
INLINE bool is_reply(const struct hook *hook, const struct packet *packet)
{
	const struct flow *flow = hook->flow;

	return (flow->sent_until && endpoint_equal(&packet->from, &flow->sent_to)) ||
	       (flow->admission.role == ROLE_OUTBOUND &&
	        endpoint_equal(&packet->from, &flow->peer));
}

INLINE bool may_be_sent_to(const struct hook *hook, const struct packet *packet)
{
	struct decision decision;

	decision_start(&decision, hook->owner->slot, PROTO_UDP, &packet->from);
	evaluate(&decision);
	return decision.verdict.until;
}

INLINE int receive_datagram(struct __sk_buff *skb, struct bpf_sock *sk, const struct hook *hook,
                            const struct packet *packet)
{
	/* The egress hook has copied the redirected query to the daemon, so drop it here. Only the
	 * daemon's answer passes. */
	if (hook->flow->resolving && endpoint_equal(&packet->from, &packet->to))
		return packet->hop_limit == ANSWER_HOP_LIMIT;
	if (is_reply(hook, packet) || (on_loopback(skb) && packet->from.port == DNS_PORT) ||
	    from_inside(skb, packet))
		return PASS;
	/* A connected socket receives only from its peer. That traffic counts as inbound only if
	 * the peer sent first, and so is already recorded. */
	if ((sk->state == BPF_TCP_ESTABLISHED &&
	     !udp_peers_have(bpf_sk_storage_get(&callers, sk, NULL, 0), &packet->from)) ||
	    may_be_sent_to(hook, packet))
		return PASS;
	if (!admit_inbound(hook, PROTO_UDP, packet, false))
		return DROP;
	udp_peers_add(bpf_sk_storage_get(&callers, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE),
	              &packet->from);
	return PASS;
}

/* The link hook tags only the SYN. Without one, no other segment opens a connection. */
INLINE bool may_be_from_node(const struct __sk_buff *skb, const struct hook *hook,
                             const struct packet *packet)
{
	return !(packet->segment.flags & TCP_SYN) || skb->tc_index == NODE_TAG(hook->owner->slot);
}

GLOBAL int ingress_slow_path(struct __sk_buff *skb)
{
	struct bpf_sock *sk = local_socket(skb);
	struct packet packet = { 0 };
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_early_result(&hook);
	if (!sk || !hook_find_flow(&hook, sk) || !packet_parse(skb, 0, &packet))
		return DROP;
	if (sk->protocol == IPPROTO_UDP)
		return receive_datagram(skb, sk, &hook, &packet);

	/* Accepted sockets inherit the role. */
	flow_restart(hook.flow, ROLE_INBOUND);
	return from_inside(skb, &packet) ||
	       admit_inbound(&hook, PROTO_TCP, &packet, may_be_from_node(skb, &hook, &packet));
}

/* Shows a segment to the name check, which ends when the server accepts an HTTP upgrade. */
OUTLINE void inspect_upgrade_reply(struct __sk_buff *skb, struct bpf_sock *sk)
{
	struct inspection *inspection = bpf_sk_storage_get(&inspections, sk, NULL, 0);

	if (!inspection || !inspection->awaiting_reply)
		return;

	struct packet packet = { 0 };

	if (packet_parse(skb, 0, &packet))
		inspect_incoming(skb, inspection, &packet.segment);
}

SEC("cgroup_skb/ingress")
int postern_ingress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = local_socket(skb);

	if (!sk || sk->type == SOCK_RAW)
		return PASS;
	if (sk->protocol == IPPROTO_UDP || sk->state == BPF_TCP_LISTEN)
		return bounded(ingress_slow_path(skb), HOOK_RESULTS);
	inspect_upgrade_reply(skb, sk);
	return PASS;
}
