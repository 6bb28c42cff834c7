/* The cgroup hooks on socket(), connect(), sendmsg(), recvmsg() and getpeername(). They see the
 * calling process and the address before NAT, and can fail the call with an errno. They redirect
 * DNS and the gateway's hosts to the daemon, and leave what they cannot decide to the packet hooks.
 */
#include <asm/errno.h>

#include "cgroup/cgroup.h"
#include "cgroup/docker_dns.h"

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

INLINE void record_process(struct bpf_sock_addr *call, struct flow *flow)
{
	process_identify(&flow->process);
	flow->netns = bpf_get_netns_cookie(call);
}

/* Redirects a TCP connection to the daemon's listener on loopback. */
INLINE int connect_to_daemon(struct bpf_sock_addr *call, bool ipv6, const struct flow *flow)
{
	const struct settings *shared = settings_get();

	if (!shared || !daemon_is_alive())
		return fail_with(ECONNREFUSED);

	struct endpoint listener = { .address = loopback_like(&flow->peer.address),
		                     .port = shared->resolver_port };

	address_write(call, ipv6, &listener);
	return PASS;
}

/* DNS: port 53 */

INLINE __u16 bind_ephemeral(struct bpf_sock_addr *call, bool ipv6)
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

/* Redirects a UDP query to the socket that sends it. The egress hook copies the query to the
 * daemon, the ingress hook drops it, and the daemon injects the answer. So the socket's network
 * namespace needs no listener, and no other process can bind the daemon's port in its place. */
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
	flow->resolving = true;
	if (call->protocol == IPPROTO_UDP)
		return send_to_self(call, ipv6, &flow->peer,
		                    call->sk->src_port ?: bind_ephemeral(call, ipv6));
	return connect_to_daemon(call, ipv6, flow);
}

/* Undoes the redirection in recvmsg() and getpeername(), so that the process sees the server
 * that it addressed. */
INLINE int restore_peer(struct bpf_sock_addr *call, bool ipv6)
{
	const struct flow *flow = bpf_sk_storage_get(&flows, call->sk, NULL, 0);

	if (flow && (flow->admission.steered || (flow->resolving && flow->peer.port == DNS_PORT)))
		address_write(call, ipv6, &flow->peer);
	return PASS;
}

/* Other ports */

/* Guesses whose socket would receive the packet if the address were local. Only a packet hook knows
 * whether it is local, and who owns a socket that has no flow. */
OUTLINE enum receiver likely_receiver(struct bpf_sock_addr *call, const struct hook *hook,
                                      const struct endpoint *to)
{
	struct endpoint local = *to;

	/* For a job's container, the receiver is in another network namespace. */
	if (hook->word & WORD_JOB &&
	    local_net_of(hook->owner->sandbox, &to->address) == LOCAL_NET_HOST)
		return RECEIVER_OWN;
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

INLINE int connect_stream(struct bpf_sock_addr *call, bool ipv6, const struct hook *hook,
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
	flow->admission.steered = decision_steers(decision);
	return flow->admission.steered ? connect_to_daemon(call, ipv6, flow) : PASS;
}

INLINE int on_connect(struct bpf_sock_addr *call, bool ipv6)
{
	bool tcp = call->protocol == IPPROTO_TCP;
	struct decision decision;
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_early_result(&hook);
	if (!hook_find_flow(&hook, call->sk))
		return fail_with(ENOMEM);

	struct flow *flow = hook.flow;

	flow->reconnected |= flow->peer.port != 0;
	flow->first_word = flow->first_word ?: flow->reconnected ? ~0ULL : hook.word;
	flow_restart(flow, ROLE_TENTATIVE);
	record_process(call, flow);
	address_read(call, ipv6, &flow->peer);
	if (!tcp && call->protocol != IPPROTO_UDP)
		return PASS;
	if (flow->peer.port == DNS_PORT && (tcp || !is_docker_resolver(hook.word, &flow->peer)))
		return connect_to_resolver(call, ipv6, flow);

	decision_start(&decision, hook.owner->slot, tcp ? PROTO_TCP : PROTO_UDP, &flow->peer);
	decision.question.steered = tcp && gateway_is_up();
	evaluate(&decision);
	if (tcp)
		return connect_stream(call, ipv6, &hook, &decision);

	/* Applications connect UDP sockets just to look up a route, so connect() succeeds and only
	 * sending is denied. */
	flow->recheck_each_packet |= !decision.verdict.until;
	if (decision.verdict.until != FOREVER)
		flow->first_word = ~0ULL;
	return PASS;
}

INLINE int admit_sendmsg(struct bpf_sock_addr *call, const struct hook *hook,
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

INLINE int sendmsg_slow_path(struct bpf_sock_addr *call, bool ipv6)
{
	struct endpoint to;
	struct hook hook;

	if (!hook_enter(&hook))
		return hook_early_result(&hook);
	if (!hook_find_flow(&hook, call->sk))
		return fail_with(ENOMEM);

	struct flow *flow = hook.flow;

	address_read(call, ipv6, &to);
	/* A connected socket reaches this hook with no address when sendmsg() has ancillary
	 * data. */
	if (!to.port)
		return PASS;
	record_process(call, flow);
	if (to.port != DNS_PORT || is_docker_resolver(hook.word, &to))
		return admit_sendmsg(call, &hook, &to);
	flow->recheck_each_packet = true; /* the socket may be bound to a non-local address */
	flow->resolving = true;
	flow->sent_word = 0;
	flow->sent_to = to;
	return send_to_self(call, ipv6, &to, call->sk->src_port);
}

/* These are not inlined, to keep the fast path's stack frame small. */
OUTLINE int sendmsg4_slow_path(struct bpf_sock_addr *call)
{
	return sendmsg_slow_path(call, false);
}

OUTLINE int sendmsg6_slow_path(struct bpf_sock_addr *call)
{
	return sendmsg_slow_path(call, true);
}

/* Whether the destination equals the previous one, and its cached verdict still allows it. */
INLINE bool sendmsg_fast_path(struct bpf_sock_addr *call, bool ipv6)
{
	struct endpoint to;
	struct hook hook;

	if (!hook_enter_by_socket(&hook, call->sk) || hook.flow->sent_word != hook.word)
		return false;
	address_read(call, ipv6, &to);
	return endpoint_equal(&to, &hook.flow->sent_to) && in_future(hook.flow->sent_until);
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
		return hook_early_result(&hook);

	struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);

	if (!flow)
		return fail_with(ENOMEM);
	flow_claim(flow, hook.owner, sk);
	flow->created_under_hooks = true;
	flow->netns = bpf_get_netns_cookie(sk);
	process_identify(&flow->process);
	if (is_supported_protocol(sk->type, protocol))
		return PASS;
	/* Docker may run the legacy iptables, which reaches the kernel through such a socket. The
	 * egress hook judges whatever one sends. */
	if (hook.word & WORD_JOB && protocol == IPPROTO_RAW)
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
	return sendmsg_fast_path(call, false) ? PASS : sendmsg4_slow_path(call);
}

SEC("cgroup/sendmsg6")
int postern_send6(struct bpf_sock_addr *call)
{
	return sendmsg_fast_path(call, true) ? PASS : sendmsg6_slow_path(call);
}

SEC("cgroup/recvmsg4")
int postern_recv4(struct bpf_sock_addr *call)
{
	return BE16(call->user_port) == call->sk->src_port ? restore_peer(call, false) : PASS;
}

SEC("cgroup/recvmsg6")
int postern_recv6(struct bpf_sock_addr *call)
{
	return BE16(call->user_port) == call->sk->src_port ? restore_peer(call, true) : PASS;
}

/* This program denies nothing and uses `owners`. The daemon attaches it first, so that the kernel
 * creates the cgroup's entry in that map. */
SEC("cgroup/getpeername4")
int postern_peer4(struct bpf_sock_addr *call)
{
	struct hook hook;

	return hook_enter(&hook) ? restore_peer(call, false) : PASS;
}

SEC("cgroup/getpeername6")
int postern_peer6(struct bpf_sock_addr *call)
{
	return restore_peer(call, true);
}
