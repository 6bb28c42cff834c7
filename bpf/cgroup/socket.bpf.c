/* The system call hooks. They know the process and the address before NAT, and can deny with an
 * error. What they cannot settle, they leave to the packet hooks. */
#include <asm/errno.h>

#include "cgroup/cgroup.h"

#define EPHEMERAL_FIRST 32768
#define EPHEMERAL_COUNT 28232
#define BIND_ATTEMPTS 16

INLINE int fail_with(int error)
{
	bpf_set_retval(-error);
	return DROP;
}

INLINE void address_read(const struct bpf_sock_addr *call, bool ipv6, struct endpoint *to)
{
	*to = (struct endpoint){ .port = BE16(call->user_port) };
	to->address = ipv6 ? ADDRESS_OF(call->user_ip6) : address_from_ipv4(FIELD(call->user_ip4));
}

INLINE void address_write(volatile struct bpf_sock_addr *call, bool ipv6, const struct endpoint *to)
{
	call->user_port = BE16(to->port);
	if (!ipv6) {
		call->user_ip4 = to->address.words[3];
		return;
	}
	call->user_ip6[0] = to->address.words[0];
	call->user_ip6[1] = to->address.words[1];
	call->user_ip6[2] = to->address.words[2];
	call->user_ip6[3] = to->address.words[3];
}

INLINE struct address loopback_like(const struct address *address)
{
	if (address_is_ipv4(address))
		return address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	return (struct address){ .words[3] = BE32(1) };
}

INLINE void note_caller(struct bpf_sock_addr *call, struct flow *flow)
{
	process_identify(&flow->process);
	flow->netns = bpf_get_netns_cookie(call);
}

/* Port 53 */

INLINE __u16 bind_somewhere(struct bpf_sock_addr *call, bool ipv6)
{
	for (int attempt = 0; attempt < BIND_ATTEMPTS; attempt++) {
		__u16 port = EPHEMERAL_FIRST + bpf_get_prandom_u32() % EPHEMERAL_COUNT;
		struct sockaddr_in6 any = { .sin6_family = ipv6 ? AF_INET6 : AF_INET,
			                    .sin6_port = BE16(port) };

		if (!bpf_bind(call, (void *)&any, sizeof(any)))
			return port;
	}
	return 0;
}

/* A UDP query is addressed to the socket that sends it. The packet hooks copy it to the daemon and
 * swallow it, and the daemon injects the answer. So no listener has to be there beforehand, in
 * whichever network namespace the socket is, and nobody can take the daemon's place. */
INLINE int send_to_self(struct bpf_sock_addr *call, bool ipv6, const struct endpoint *server,
                        __u16 port)
{
	struct endpoint self;

	socket_local(call->sk, address_is_ipv4(&server->address), &self);
	self.port = port;
	if (address_is_unspecified(&self.address))
		self.address = loopback_like(&server->address);
	address_write(call, ipv6, &self);
	return port ? PASS : fail_with(EADDRINUSE);
}

INLINE int connect_to_resolver(struct bpf_sock_addr *call, bool ipv6, struct flow *flow)
{
	const struct settings *shared = settings_get();

	flow->resolving = true;
	if (call->protocol == IPPROTO_UDP)
		return send_to_self(call, ipv6, &flow->peer,
		                    call->sk->src_port ?: bind_somewhere(call, ipv6));
	if (!shared || !daemon_is_alive())
		return fail_with(ECONNREFUSED);

	struct endpoint listener = { .address = loopback_like(&flow->peer.address),
		                     .port = shared->resolver_port };

	address_write(call, ipv6, &listener);
	return PASS;
}

/* The caller sees the server that it asked for. */
INLINE int show_resolver(struct bpf_sock_addr *call, bool ipv6)
{
	const struct flow *flow = bpf_sk_storage_get(&flows, call->sk, NULL, 0);

	if (flow && flow->resolving && flow->peer.port == DNS_PORT)
		address_write(call, ipv6, &flow->peer);
	return PASS;
}

/* Other ports */

/* Whose socket would get the packet if the address were local? Only a packet hook can tell whether
 * it is, and whose an unmarked socket is. */
OUTLINE enum receiver likely_receiver(struct bpf_sock_addr *call, const struct hook *hook,
                                      const struct endpoint *to)
{
	struct endpoint local = *to;

	if (address_is_unspecified(&local.address))
		local.address = loopback_like(&to->address);

	struct endpoint from = { .address = local.address, .port = call->sk->src_port };
	struct bpf_sock *sk = socket_find(call, call->protocol == IPPROTO_TCP, &from, &local);

	if (!sk)
		return address_is_loopback(&local.address) ? RECEIVER_NONE : RECEIVER_FOREIGN;

	enum receiver receiver = receiver_by_mark(sk, hook->owner->sandbox);

	bpf_sk_release(sk);
	if (receiver == RECEIVER_OWN)
		return RECEIVER_OWN;
	return hook->word & WORD_PREEXISTING && guard_length(&local.address) ? RECEIVER_OWN
	                                                                     : RECEIVER_FOREIGN;
}

INLINE int connect_stream(struct bpf_sock_addr *call, const struct hook *hook,
                          struct decision *decision)
{
	struct flow *flow = hook->flow;

	if (!decision->verdict.until) {
		enum receiver receiver = likely_receiver(call, hook, &flow->peer);

		if (receiver == RECEIVER_OWN)
			return PASS;
		if (receiver == RECEIVER_NONE) {
			decision->verdict.quiet = true;
			return report(decision, &flow->process, NULL) ? fail_with(ECONNREFUSED)
			                                              : PASS;
		}
	}
	if (report(decision, &flow->process, NULL))
		return DROP;
	admission_grant(&flow->admission, decision);
	return PASS;
}

INLINE int on_connect(struct bpf_sock_addr *call, bool ipv6)
{
	bool tcp = call->protocol == IPPROTO_TCP;
	struct decision decision;
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_idle(&hook);
	if (!hook_find_flow(&hook, call->sk))
		return fail_with(ENOMEM);

	struct flow *flow = hook.flow;

	flow->reconnected |= flow->peer.port != 0;
	flow->first_word = flow->first_word ?: flow->reconnected ? ~0ULL : hook.word;
	flow_restart(flow, ROLE_TENTATIVE);
	note_caller(call, flow);
	address_read(call, ipv6, &flow->peer);
	if (!tcp && call->protocol != IPPROTO_UDP)
		return PASS;
	if (flow->peer.port == DNS_PORT)
		return connect_to_resolver(call, ipv6, flow);

	decision_start(&decision, hook.owner->slot, tcp ? PROTO_TCP : PROTO_UDP, &flow->peer);
	evaluate(&decision);
	if (tcp)
		return connect_stream(call, &hook, &decision);

	/* Programs connect UDP sockets just to learn a route, so only sending is denied. */
	flow->recheck_each_packet |= !decision.verdict.until;
	if (decision.verdict.until != FOREVER)
		flow->first_word = ~0ULL;
	return PASS;
}

INLINE int send_elsewhere(struct bpf_sock_addr *call, const struct hook *hook,
                          const struct endpoint *to)
{
	struct flow *flow = hook->flow;
	struct decision decision;

	decision_start(&decision, hook->owner->slot, PROTO_UDP, to);
	evaluate(&decision);
	if (!decision.verdict.until && likely_receiver(call, hook, to) != RECEIVER_FOREIGN)
		flow->recheck_each_packet = true;
	else if (!allow_as_reply(call->sk, to, &decision) && !flow->recheck_each_packet &&
	         report(&decision, &flow->process, NULL))
		return DROP;
	flow->sent_to = *to;
	flow->sent_until = decision.verdict.until;
	flow->sent_word = decision.question.word;
	return PASS;
}

INLINE int review_sendmsg(struct bpf_sock_addr *call, bool ipv6)
{
	struct endpoint to;
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_idle(&hook);
	if (!hook_find_flow(&hook, call->sk))
		return fail_with(ENOMEM);

	struct flow *flow = hook.flow;

	address_read(call, ipv6, &to);
	/* A connected socket comes here with no address when it sends a control message. */
	if (!to.port)
		return PASS;
	note_caller(call, flow);
	if (to.port != DNS_PORT)
		return send_elsewhere(call, &hook, &to);
	flow->recheck_each_packet = true; /* its own address need not be a local one */
	flow->resolving = true;
	flow->sent_word = 0;
	flow->sent_to = to;
	return send_to_self(call, ipv6, &to, call->sk->src_port);
}

/* Out of line, to keep the steady path's frame small. */
OUTLINE int review_sendmsg4(struct bpf_sock_addr *call)
{
	return review_sendmsg(call, false);
}

OUTLINE int review_sendmsg6(struct bpf_sock_addr *call)
{
	return review_sendmsg(call, true);
}

INLINE bool sends_as_before(struct bpf_sock_addr *call, bool ipv6)
{
	struct endpoint to;
	struct hook hook;

	if (!hook_resume(&hook, call->sk) || hook.flow->sent_word != hook.word)
		return false;
	address_read(call, ipv6, &to);
	return endpoint_equal(&to, &hook.flow->sent_to) && not_yet(hook.flow->sent_until);
}

INLINE bool is_supported_protocol(__u32 type, __u32 protocol)
{
	if (protocol == IPPROTO_ICMP || protocol == IPPROTO_ICMPV6)
		return true;
	return (type == SOCK_STREAM && protocol == IPPROTO_TCP) ||
	       (type == SOCK_DGRAM && protocol == IPPROTO_UDP);
}

SEC("cgroup/sock_create")
int postern_create(struct bpf_sock *sk)
{
	__u32 protocol = sk->protocol;
	struct decision decision = { 0 };
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_idle(&hook);

	struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!flow)
		return fail_with(ENOMEM);
	flow_claim(flow, hook.owner, sk);
	flow->created_under_hooks = true;
	flow->netns = bpf_get_netns_cookie(sk);
	process_identify(&flow->process);
	if (is_supported_protocol(sk->type, protocol))
		return PASS;

	decision.slot = hook.owner->slot;
	decision.question.service = SERVICE(PROTO_OTHER, protocol);
	evaluate(&decision);
	decision.verdict.quiet = protocol == IPPROTO_MPTCP;

	bool blocked = report(&decision, &flow->process, NULL);

	/* On this error, clients fall back to TCP. */
	if (protocol == IPPROTO_MPTCP)
		return fail_with(EPROTONOSUPPORT);
	return blocked ? DROP : PASS;
}

SEC("cgroup/connect4")
int postern_conn4(struct bpf_sock_addr *call)
{
	return on_connect(call, false);
}

SEC("cgroup/connect6")
int postern_conn6(struct bpf_sock_addr *call)
{
	return on_connect(call, true);
}

SEC("cgroup/sendmsg4")
int postern_send4(struct bpf_sock_addr *call)
{
	return sends_as_before(call, false) ? PASS : review_sendmsg4(call);
}

SEC("cgroup/sendmsg6")
int postern_send6(struct bpf_sock_addr *call)
{
	return sends_as_before(call, true) ? PASS : review_sendmsg6(call);
}

SEC("cgroup/recvmsg4")
int postern_recv4(struct bpf_sock_addr *call)
{
	return BE16(call->user_port) == call->sk->src_port ? show_resolver(call, false) : PASS;
}

SEC("cgroup/recvmsg6")
int postern_recv6(struct bpf_sock_addr *call)
{
	return BE16(call->user_port) == call->sk->src_port ? show_resolver(call, true) : PASS;
}

/* This one denies nothing and uses `owners`, so attaching it first makes the cgroup's entry. */
SEC("cgroup/getpeername4")
int postern_peer4(struct bpf_sock_addr *call)
{
	struct hook hook;

	return hook_enter(&hook) ? show_resolver(call, false) : PASS;
}

SEC("cgroup/getpeername6")
int postern_peer6(struct bpf_sock_addr *call)
{
	return show_resolver(call, true);
}
