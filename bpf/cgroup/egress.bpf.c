/* The cgroup egress hook, which sees every packet that a sandbox's socket sends, after NAT and
 * before segmentation. The fast path, at the end of this file, passes a packet on its socket's
 * cached verdict. Every other packet takes the slow path, which parses and evaluates it. */
#include "cgroup/docker_dns.h"
#include "cgroup/local.h"

/* The state of one packet on the slow path. */
struct egress {
	struct decision decision; /* first, so that its address takes no register of its own */
	struct __sk_buff *skb;
	struct bpf_sock *sk;
	struct hook hook;
	struct packet packet;
};

INLINE struct request *request_for(struct egress *egress, enum request_kind kind)
{
	const struct hook *hook = &egress->hook;
	struct request *request = request_reserve(hook->owner->slot, hook->slot, kind);

	if (!request)
		return NULL;
	request->netns = hook->flow->netns;
	request->socket = bpf_get_socket_cookie(egress->skb);
	request->process = hook->flow->process;
	request->device = egress->sk->bound_dev_if;
	return request;
}

OUTLINE enum receiver receiver_of(struct egress *egress)
{
	const struct packet *packet = &egress->packet;

	if (!on_loopback(egress->skb))
		return RECEIVER_FOREIGN;
	return local_receiver(egress->skb, packet->protocol == IPPROTO_TCP, &packet->from,
	                      &packet->to);
}

INLINE void evaluate_endpoint(struct egress *egress, enum proto proto, const struct endpoint *to,
                              bool open)
{
	decision_start(&egress->decision, egress->hook.owner->slot, proto, to);
	admission_evaluate(&egress->hook.flow->admission, &egress->decision, open);
}

/* In a job, NAT may have turned a denied destination into a container's. And if a container sends
 * to the host, only the link hook can find the receiver. */
OUTLINE void allow_if_routed_inside(struct egress *egress)
{
	if (decision_may_be_internal(&egress->decision) && !on_loopback(egress->skb) &&
	    local_net_of(egress->hook.owner->sandbox, &egress->packet.to.address))
		egress->decision.verdict = INTERNAL_VERDICT;
}

/* Reports the decision, and returns whether it blocks the packet. */
INLINE bool report_blocks(struct egress *egress)
{
	return report(&egress->decision, &egress->hook.flow->process, NULL);
}

/* Loopback traffic is not charged to the budget, unless the gateway carries it on. */
INLINE bool is_free(const struct __sk_buff *skb, const struct flow *flow)
{
	return on_loopback(skb) && !flow->admission.steered;
}

/* Meters count what goes to a destination, and not replies to a caller. */
INLINE void meter_segment(const struct flow *flow, __u32 size)
{
	const struct admission *admission = &flow->admission;

	if (admission->role != ROLE_INBOUND)
		meter_add(flow->slot, &flow->peer.address,
		          METER_LABEL(SERVICE(PROTO_TCP, flow->peer.port), admission->audit_passed),
		          admission_meter_name(admission), size);
}

INLINE void meter_packet(const struct egress *egress)
{
	const struct decision *decision = &egress->decision;

	if (SERVICE_PROTO(decision->question.service) == PROTO_TCP)
		meter_segment(egress->hook.flow, egress->skb->len);
	else if (!decision->verdict.internal)
		meter_add(decision->slot, &decision->question.address,
		          METER_LABEL(decision->question.service, !decision->verdict.until), 0,
		          egress->skb->len);
}

/* Charges an allowed packet to the budget and its meter. Returns false if the budget blocks it. */
OUTLINE bool charge_budget(struct egress *egress)
{
	struct hook *hook = &egress->hook;

	egress->decision.question.word = hook->word;
	if (is_free(egress->skb, hook->flow))
		return true;
	if (!admission_charge(&hook->flow->admission, hook->slot, egress->skb->len,
	                      &egress->decision, &hook->flow->process))
		return false;
	meter_packet(egress);
	return true;
}

/* TCP */

/* Drops the segment and asks the daemon to abort the socket, since a drop alone only stalls the
 * sender. If the request is lost, the next retransmission repeats it. */
OUTLINE int abort_connection(struct egress *egress)
{
	struct request *request = request_for(egress, REQUEST_ABORT);

	egress->hook.flow->admission.refused = true;
	egress->hook.flow->admission.word = 0;
	if (request) {
		socket_peer(egress->sk, &request->remote);
		socket_local(egress->sk, address_is_ipv4(&request->remote.address),
		             &request->local);
		bpf_ringbuf_submit(request, 0);
	}
	return DROP;
}

/* The daemon has no listener in this network namespace. This asks for one, which the retransmitted
 * SYN will reach. */
INLINE int request_listener(struct egress *egress)
{
	struct request *request = request_for(egress, REQUEST_LISTEN);

	if (request)
		bpf_ringbuf_submit(request, 0);
	return DROP;
}

/* These two handle a SYN that connect() redirected to the daemon's port on loopback. */

OUTLINE int admit_dns_syn(struct egress *egress, enum receiver receiver)
{
	struct flow *flow = egress->hook.flow;

	if (receiver != RECEIVER_RESOLVER)
		return request_listener(egress);
	if (!count_unaccepted(egress->hook.slot, MAX_DNS_CONNECTIONS)) {
		slot_lose_lookup(egress->hook.owner->slot, egress->hook.slot);
		return DROP;
	}

	struct dns_client_key key = { egress->packet.from, flow->netns };
	struct dns_client client = { flow->process, flow->sandbox };

	bpf_map_update_elem(&dns_clients, &key, &client, BPF_ANY);
	flow->admission.role = ROLE_OWN;
	return PASS;
}

OUTLINE int admit_steered_syn(struct egress *egress, enum receiver receiver)
{
	const struct flow *flow = egress->hook.flow;

	if (receiver != RECEIVER_RESOLVER)
		return request_listener(egress);
	if (!count_unaccepted(egress->hook.slot, MAX_STEERED_CONNECTIONS))
		return DROP;

	struct steered_key key = { .from = { egress->packet.from, flow->netns },
		                   .sequence = egress->packet.segment.sequence };
	struct steered value = { flow->peer, flow->process, flow->sandbox, 0 };

	return bpf_map_update_elem(&steered, &key, &value, BPF_ANY) ? DROP : PASS;
}

/* Aborts a connection to the sandbox's own listener, or the daemon's, whose route does not use
 * loopback. No rule ever allowed it. It is aborted in audit mode too, because it would escape both
 * lockdown and the budget. */
OUTLINE int abort_rerouted(struct egress *egress)
{
	decision_start(&egress->decision, egress->hook.owner->slot, PROTO_TCP, &egress->packet.to);
	egress->decision.question.word = egress->hook.word & ~(__u64)WORD_AUDIT;
	egress->decision.verdict.reason = REASON_PRIVATE;
	report(&egress->decision, &egress->hook.flow->process, NULL);
	return abort_connection(egress);
}

/* A connection that is older than the hooks is inbound if the sandbox listens on its port. */
OUTLINE bool was_accepted(struct egress *egress)
{
	struct endpoint anyone = { .address = egress->packet.to.address };

	return local_receiver(egress->skb, true, &anyone, &egress->packet.from) == RECEIVER_OWN;
}

/* A connection from before a job is no attempt of the job's, so its denial is quiet. */
OUTLINE void apply_job_exceptions(struct egress *egress)
{
	const struct flow *flow = egress->hook.flow;
	struct verdict *verdict = &egress->decision.verdict;

	allow_if_routed_inside(egress);
	if (flow->spared && !denied_by_gate(verdict))
		*verdict = INTERNAL_VERDICT;
	if (flow->admission.role == ROLE_UNKNOWN)
		verdict->quiet = true;
}

/* Evaluates a connection that has no cached verdict for the current word. */
OUTLINE int admit_connection(struct egress *egress)
{
	struct flow *flow = egress->hook.flow;
	struct decision *decision = &egress->decision;
	enum receiver receiver = receiver_of(egress);

	if (flow->admission.role == ROLE_TENTATIVE && flow->peer.port == DNS_PORT)
		return admit_dns_syn(egress, receiver);
	if (receiver == RECEIVER_OWN) {
		flow->admission.role = ROLE_OWN;
		return PASS;
	}
	if (flow->admission.role == ROLE_UNKNOWN && was_accepted(egress))
		flow->admission.role = ROLE_INBOUND;

	if (flow->admission.role == ROLE_INBOUND) {
		socket_peer(egress->sk, &flow->peer);
		/* An inbound event has the local port. */
		flow->peer.port = egress->packet.from.port;
		decision_start(decision, egress->hook.owner->slot, PROTO_TCP, &flow->peer);
		/* Only the link knows who called a pod, so the daemon cuts those that it must. */
		evaluate_inbound(&egress->hook, decision, true);
	} else {
		evaluate_endpoint(egress, PROTO_TCP, &flow->peer,
		                  flow->admission.role != ROLE_TENTATIVE);
		if (flow->peer.port == DNS_PORT)
			decision->verdict =
				(struct verdict){ .reason = REASON_PORT, .quiet = true };
		/* It may have failed an orphan's name check, which cannot start again midway. */
		if (flow->admission.role == ROLE_UNKNOWN && decision->verdict.checks &&
		    egress->hook.slot->refusals_forgotten)
			decision->verdict = (struct verdict){ .reason = REASON_NAME_MISMATCH,
				                              .name = decision->verdict.name };
		/* As in connect(), which lets such a SYN come this far in audit mode. */
		if (!decision->verdict.until && receiver == RECEIVER_NONE &&
		    flow->admission.role == ROLE_TENTATIVE &&
		    address_is_loopback(&egress->packet.to.address))
			decision->verdict.quiet = true;
		if (egress->hook.word & WORD_JOB)
			apply_job_exceptions(egress);
	}

	if (!decision->verdict.until) {
		if (flow->admission.role == ROLE_UNKNOWN &&
		    decision->question.word & WORD_PREFETCHING)
			return verdict_blocks(&decision->verdict, decision->question.word) ? DROP
			                                                                   : PASS;
		if (report_blocks(egress))
			return abort_connection(egress);
	}
	admission_grant(&flow->admission, decision);
	return PASS;
}

INLINE enum action inspect_segment(struct egress *egress, struct inspection *inspection)
{
	enum inspect_result result =
		inspect_outgoing(egress->skb, inspection, &egress->packet.segment);
	struct flow *flow = egress->hook.flow;

	return admission_check_name(&flow->admission, inspection, result, &egress->decision,
	                            &flow->process);
}

OUTLINE enum action check_name(struct egress *egress)
{
	struct flow *flow = egress->hook.flow;
	struct inspection *inspection =
		bpf_sk_storage_get(&inspections, egress->sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!inspection)
		return ACTION_DROP;
	if (!flow->inspected)
		inspection_clear(inspection);
	flow->inspected = true;
	for (int names = 0; names < NAMES_PER_SEGMENT; names++) {
		enum action action = inspect_segment(egress, inspection);

		if (action != ACTION_INSPECT_AGAIN)
			return action;
	}
	return ACTION_DROP;
}

INLINE int handle_tcp(struct egress *egress)
{
	struct hook *hook = &egress->hook;
	struct flow *flow = hook->flow;

	/* A listener's SYN-ACK passes, because the ingress hook has admitted the SYN. */
	if (egress->sk->state == BPF_TCP_LISTEN || packet_is_bare_reset(&egress->packet))
		return PASS;
	if (flow->admission.refused)
		return abort_connection(egress);
	/* Evaluate a retransmitted SYN again: another process may have bound the port since. */
	if (flow->admission.role == ROLE_OWN && egress->sk->state == BPF_TCP_SYN_SENT)
		flow_restart(flow, ROLE_TENTATIVE);
	if (flow->admission.role == ROLE_OWN)
		return on_loopback(egress->skb) ? PASS : abort_rerouted(egress);
	if (flow->admission.steered && !on_loopback(egress->skb))
		return abort_rerouted(egress);
	if (!flow_is_current(hook) && admit_connection(egress) == DROP)
		return DROP;
	if (flow->admission.steered && egress->packet.segment.flags & TCP_SYN &&
	    admit_steered_syn(egress, receiver_of(egress)) == DROP)
		return DROP;
	decision_start(&egress->decision, hook->owner->slot, PROTO_TCP, &flow->peer);

	enum action action = flow->admission.checks ? check_name(egress) : ACTION_PASS;

	if (action == ACTION_DROP)
		return DROP;
	return action == ACTION_PASS && charge_budget(egress) ? PASS : abort_connection(egress);
}

/* UDP */

OUTLINE bool queue_dns_query(struct egress *egress, const struct endpoint *client,
                             const struct endpoint *server)
{
	struct request *request = daemon_is_alive() ? request_for(egress, REQUEST_QUERY) : NULL;

	if (!request) {
		slot_lose_lookup(egress->hook.owner->slot, egress->hook.slot);
		return false;
	}
	request->local = *client;
	request->remote = *server;
	if (egress->hook.word & WORD_JOB)
		docker_dns_restore_asker(egress->skb, &egress->packet, &request->process);
	request_copy_query(request, egress->skb, &egress->packet);
	bpf_ringbuf_submit(request, 0);
	return true;
}

/* Finds the datagram's original destination, before any NAT. */
OUTLINE void datagram_destination(struct egress *egress, struct endpoint *original)
{
	const struct flow *flow = egress->hook.flow;

	*original = egress->packet.to;
	if (egress->sk->state == BPF_TCP_ESTABLISHED) {
		if (!endpoint_equal(original, &flow->sent_to))
			socket_peer(egress->sk, original);
	} else if (!flow->recheck_each_packet && !flow->peer.port && flow->sent_to.port) {
		*original = flow->sent_to;
	}
}

/* Evaluates and reports a datagram. Returns false if it is blocked. */
OUTLINE bool admit_datagram(struct egress *egress)
{
	struct flow *flow = egress->hook.flow;
	struct decision *decision = &egress->decision;
	bool connected = egress->sk->state == BPF_TCP_ESTABLISHED;
	struct endpoint original;

	/* Corked data keeps the destination of an earlier connect(), which may be denied by now. */
	flow->recheck_each_packet |= flow->reconnected && flow->first_word != egress->hook.word;
	datagram_destination(egress, &original);
	evaluate_endpoint(egress, PROTO_UDP, &original,
	                  connected && flow->admission.role != ROLE_TENTATIVE);
	if (allow_as_reply(egress->sk, &original, decision) &&
	    endpoint_equal(&original, &egress->packet.to)) {
		decision->verdict.internal = true; /* so that no meter counts it */
		return true;
	}
	if (decision->verdict.until && flow->recheck_each_packet &&
	    !endpoint_equal(&original, &egress->packet.to))
		evaluate_endpoint(egress, PROTO_UDP, &egress->packet.to, false);
	allow_if_routed_inside(egress);
	if (report_blocks(egress))
		return false;
	if (decision->verdict.until && connected && endpoint_equal(&original, &flow->peer))
		admission_grant(&flow->admission, decision);
	return true;
}

OUTLINE void note_docker_query(struct egress *egress)
{
	const struct flow *flow = egress->hook.flow;

	if (is_docker_resolver(egress->hook.word, flow->peer.port ? &flow->peer : &flow->sent_to))
		docker_dns_note_asker(egress->skb, &egress->packet, &flow->process);
}

INLINE int handle_udp(struct egress *egress)
{
	struct packet *packet = &egress->packet;
	const struct flow *flow = egress->hook.flow;
	bool connected = egress->sk->state == BPF_TCP_ESTABLISHED;
	enum receiver receiver = receiver_of(egress);

	if (flow->resolving && receiver == RECEIVER_OWN &&
	    endpoint_equal(&packet->from, &packet->to))
		return queue_dns_query(egress, &packet->from,
		                       connected ? &packet->to : &flow->sent_to);

	/* The socket was connected to its DNS server before the hooks were attached. The answer
	 * goes to the socket's own address, because the packet's source can be forged. */
	if (connected && flow->admission.role == ROLE_UNKNOWN && flow->peer.port == DNS_PORT) {
		socket_local(egress->sk, address_is_ipv4(&flow->peer.address), &packet->from);
		queue_dns_query(egress, &packet->from, &flow->peer);
		return DROP_AS_CONGESTION;
	}
	if (receiver == RECEIVER_OWN && egress->hook.word & WORD_JOB)
		note_docker_query(egress);
	if (receiver == RECEIVER_OWN ||
	    (receiver == RECEIVER_NONE && address_is_loopback(&packet->to.address)))
		return PASS;
	return admit_datagram(egress) && charge_budget(egress) ? PASS : DROP;
}

/* Everything else */

/* A network namespace's kernel control sockets belong to the cgroup of the process that created it.
 * They send resets, ICMP errors, echo replies, neighbour discovery and MLD reports. */
OUTLINE bool is_kernel_control_packet(struct egress *egress)
{
	const struct packet *packet = &egress->packet;

	if (egress->hook.flow->created_under_hooks || egress->sk->type != SOCK_RAW)
		return false;
	switch (packet->protocol) {
	case IPPROTO_TCP:
		return !packet->segment.size && !(packet->segment.flags & TCP_SYN);
	case IPPROTO_ICMP:
	case IPPROTO_ICMPV6:
		return !packet_is_echo(packet);
	case IPPROTO_HOPOPTS:
		return packet_is_mld_report(egress->skb, packet);
	default:
		return false;
	}
}

/* Docker 28 announces a container's IPv6 address from a raw socket of dockerd's, and fails the
 * start if it cannot. The packet cannot be routed off the link. */
OUTLINE bool is_jobs_advertisement(struct egress *egress)
{
	const struct packet *packet = &egress->packet;

	return egress->hook.word & WORD_JOB && !packet->options && !packet->fragment &&
	       packet_is_ndisc(packet) && packet->icmp_type == ND_ADVERTISEMENT &&
	       packet->to.address.words[0] == BE32(0xff020000);
}

/* Asks the daemon to send an ICMPv6 error, because Linux does not return a dropped ICMPv6 send's
 * error to the sender. */
OUTLINE void request_icmp_error(struct egress *egress)
{
	struct request *request = request_for(egress, REQUEST_REJECT);

	if (!request)
		return;
	request_quote(request, egress->skb, 0, true);
	bpf_ringbuf_submit(request, 0);
}

INLINE bool is_plain_echo(const struct packet *packet)
{
	return packet_is_echo(packet) && !packet->options;
}

/* Evaluates and reports a packet that is not plain TCP or UDP. Returns false if it is blocked. */
OUTLINE bool admit_other(struct egress *egress)
{
	const struct packet *packet = &egress->packet;
	bool echo = is_plain_echo(packet);
	struct endpoint to = { .address = packet->to.address, .port = echo ? 0 : packet->protocol };

	evaluate_endpoint(egress, echo ? PROTO_ICMP : PROTO_OTHER, &to, false);
	return !report_blocks(egress);
}

INLINE int handle_other(struct egress *egress)
{
	const struct packet *packet = &egress->packet;

	if (is_kernel_control_packet(egress) || is_jobs_advertisement(egress) ||
	    (is_plain_echo(packet) && on_loopback(egress->skb) &&
	     address_is_loopback(&packet->to.address)))
		return PASS;
	if (egress->hook.flow->admission.refused)
		return abort_connection(egress);
	if (admit_other(egress))
		return charge_budget(egress);
	if (packet->protocol == IPPROTO_ICMPV6)
		request_icmp_error(egress);
	return egress->sk->protocol == IPPROTO_TCP ? abort_connection(egress) : DROP;
}

/* Parses the packet. Any process can send IPv6 from a non-local address, and a loopback packet with
 * such a source would make the kernel, or the sandbox's own server, reply to any host. So that
 * packet is treated like one with a routing header. */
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

GLOBAL int egress_slow_path(struct __sk_buff *skb)
{
	struct egress egress = { .skb = skb, .sk = local_socket(skb) };

	if (!hook_enter(&egress.hook))
		return hook_early_result(&egress.hook);
	if (!egress.sk || !hook_find_flow(&egress.hook, egress.sk) ||
	    !read_packet(skb, &egress.packet))
		return DROP;
	if (egress.packet.options || egress.sk->type == SOCK_RAW)
		return handle_other(&egress);
	if (egress.sk->protocol == IPPROTO_TCP)
		return handle_tcp(&egress);
	return egress.sk->protocol == IPPROTO_UDP ? handle_udp(&egress) : handle_other(&egress);
}

/* The fast path */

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

INLINE bool has_cached_verdict(const struct __sk_buff *skb, const struct hook *hook,
                               const struct bpf_sock *sk)
{
	const struct flow *flow = hook->flow;

	if (flow->tcp) {
		bool own = flow->admission.role == ROLE_OWN;

		if ((own || flow->admission.steered) &&
		    (!on_loopback(skb) || sk->state == BPF_TCP_SYN_SENT))
			return false;
		return own || (!flow->admission.checks && flow_is_current(hook));
	}
	if (flow->recheck_each_packet || flow->resolving)
		return false;
	if (sk->state == BPF_TCP_ESTABLISHED)
		return flow_is_current(hook);
	return flow->sent_word == hook->word && !flow->peer.port && in_future(hook->slot->deadline);
}

/* Whether a datagram with a plain header is addressed to `to`. */
OUTLINE bool is_addressed_to(const struct __sk_buff *skb, const struct endpoint *to)
{
	bool ipv4 = address_is_ipv4(&to->address);
	struct address address = to->address;
	__be16 port = 0;

	if (ipv4)
		bpf_skb_load_bytes(skb, offsetof(struct iphdr, daddr), &address.words[3], 4);
	else
		bpf_skb_load_bytes(skb, offsetof(struct ipv6hdr, daddr), &address, sizeof(address));
	bpf_skb_load_bytes(skb,
	                   (ipv4 ? sizeof(struct iphdr) : sizeof(struct ipv6hdr)) + sizeof(port),
	                   &port, sizeof(port));
	return BE16(port) == to->port && address_equal(&address, &to->address);
}

/* A connected socket may also name another destination, so then the packet has to tell. */
OUTLINE void meter_datagram(const struct __sk_buff *skb, struct bpf_sock *sk,
                            const struct flow *flow)
{
	bool to_peer = sk->state == BPF_TCP_ESTABLISHED &&
	               !(flow->sent_to.port && is_addressed_to(skb, &flow->sent_to));
	bool no_rule = !to_peer && !flow->sent_until;
	const struct endpoint *to = to_peer ? &flow->peer : &flow->sent_to;

	if (no_rule && udp_peers_have(bpf_sk_storage_get(&callers, sk, NULL, 0), &flow->sent_to))
		return;
	meter_add(flow->slot, &to->address, METER_LABEL(SERVICE(PROTO_UDP, to->port), no_rule), 0,
	          skb->len);
}

SEC("cgroup_skb/egress")
int postern_egress(struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;
	struct hook hook;

	if (sk && hook_enter_by_socket(&hook, sk) && has_cached_verdict(skb, &hook, sk) &&
	    has_plain_header(skb)) {
		if (is_free(skb, hook.flow))
			return PASS;
		if (budget_charge(hook.slot, skb->len)) {
			if (hook.flow->tcp)
				meter_segment(hook.flow, skb->len);
			else
				meter_datagram(skb, sk, hook.flow);
			return PASS;
		}
	}
	return bounded(egress_slow_path(skb), EGRESS_RESULTS);
}
