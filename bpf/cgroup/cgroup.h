/* What all cgroup hooks share: finding the sandbox, a socket's flow and addresses, and the local
 * socket that would receive a packet. */
#pragma once

#include <linux/in.h>
#include <linux/in6.h>

#include "admission.h"

#define AF_INET 2
#define AF_INET6 10
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define SOCK_RAW 3

enum {
	DROP,
	PASS,
	DROP_AS_CONGESTION, /* on egress; most senders see no error */
};

/* The verifier requires a program's return value to be below these limits. */
#define HOOK_RESULTS 2
#define EGRESS_RESULTS 4

/* The sandbox and the socket of one run of a hook. `word` is read from the slot once, on entry. */
struct hook {
	const struct owner *owner;
	struct slot *slot;
	struct flow *flow;
	__u64 word;
};

/* Finds the sandbox through the cgroup. Returns false if there is none or it is bypassed; the hook
 * then returns hook_early_result(). */
INLINE bool hook_enter(struct hook *hook)
{
	hook->owner = bpf_get_local_storage(&owners, 0);
	hook->slot = slot_get(hook->owner->slot);
	hook->word = 0;
	if (!hook->slot || hook->slot->sandbox != hook->owner->sandbox)
		return false;
	hook->word = READ_ONCE(hook->slot->word);
	return hook->word && !(hook->word & WORD_BYPASS);
}

INLINE int hook_early_result(const struct hook *hook)
{
	return hook->word & WORD_BYPASS ? PASS : DROP;
}

#define ADDRESS_OF(field)                                                                          \
	((struct address){ .words = { FIELD((field)[0]), FIELD((field)[1]), FIELD((field)[2]),     \
	                              FIELD((field)[3]) } })

INLINE void socket_peer(const struct bpf_sock *sk, struct endpoint *peer)
{
	*peer = (struct endpoint){ .port = BE16(sk->dst_port) };
	if (sk->family == AF_INET)
		peer->address = address_from_ipv4(FIELD(sk->dst_ip4));
	else
		peer->address = ADDRESS_OF(sk->dst_ip6);
}

INLINE void socket_local(const struct bpf_sock *sk, bool ipv4, struct endpoint *local)
{
	*local = (struct endpoint){ .port = sk->src_port };
	local->address = ipv4 ? address_from_ipv4(FIELD(sk->src_ip4)) : ADDRESS_OF(sk->src_ip6);
}

INLINE void flow_claim(struct flow *flow, const struct owner *owner, const struct bpf_sock *sk)
{
	flow->tcp = sk->type == SOCK_STREAM;
	flow->slot = owner->slot;
	flow->sandbox = owner->sandbox;
}

/* The fast path finds the sandbox through the socket's flow, which saves the cgroup storage
 * look-up. That is safe because the caller then compares the word, and no other sandbox ever has
 * the same word. */
INLINE bool hook_enter_by_socket(struct hook *hook, struct bpf_sock *sk)
{
	hook->flow = bpf_sk_storage_get(&flows, sk, NULL, 0);
	hook->slot = hook->flow ? slot_get(hook->flow->slot) : NULL;
	hook->word = hook->slot ? READ_ONCE(hook->slot->word) : 0;
	return hook->word;
}

/* Finds or creates the socket's flow, and resets one that an earlier sandbox left. Returns false if
 * the allocation fails. */
OUTLINE bool hook_find_flow(struct hook *hook, struct bpf_sock *sk)
{
	hook->flow = bpf_sk_storage_get(&flows, sk, NULL, BPF_SK_STORAGE_GET_F_CREATE);
	if (!hook->flow)
		return false;
	if (hook->flow->sandbox != hook->owner->sandbox) {
		__builtin_memset(hook->flow, 0, sizeof(*hook->flow));
		socket_peer(sk, &hook->flow->peer);
		flow_claim(hook->flow, hook->owner, sk);
	}
	return true;
}

/* Resets the flow for a new connection on the same socket. */
INLINE void flow_restart(struct flow *flow, enum role role)
{
	flow->admission = (struct admission){ .role = role };
	flow->inspected = flow->spared = false;
}

INLINE bool flow_is_current(const struct hook *hook)
{
	return admission_is_current(&hook->flow->admission, hook->slot, hook->word);
}

/* Looks up the local socket that would receive a packet. The caller releases it. */
INLINE struct bpf_sock *socket_find(void *context, bool tcp, const struct endpoint *from,
                                    const struct endpoint *to)
{
	struct bpf_sock_tuple tuple = { 0 };

	if (address_is_ipv4(&to->address)) {
		tuple.ipv4.saddr = from->address.words[3];
		tuple.ipv4.daddr = to->address.words[3];
		tuple.ipv4.sport = BE16(from->port);
		tuple.ipv4.dport = BE16(to->port);
		return tcp ? bpf_sk_lookup_tcp(context, &tuple, sizeof(tuple.ipv4),
		                               BPF_F_CURRENT_NETNS, 0)
		           : bpf_sk_lookup_udp(context, &tuple, sizeof(tuple.ipv4),
		                               BPF_F_CURRENT_NETNS, 0);
	}
	__builtin_memcpy(tuple.ipv6.saddr, from->address.words, sizeof(tuple.ipv6.saddr));
	__builtin_memcpy(tuple.ipv6.daddr, to->address.words, sizeof(tuple.ipv6.daddr));
	tuple.ipv6.sport = BE16(from->port);
	tuple.ipv6.dport = BE16(to->port);
	return tcp ? bpf_sk_lookup_tcp(context, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0)
	           : bpf_sk_lookup_udp(context, &tuple, sizeof(tuple.ipv6), BPF_F_CURRENT_NETNS, 0);
}

/* Who owns the local socket that would receive a packet: nobody, this sandbox, the daemon's
 * resolver or someone else. */
enum receiver {
	RECEIVER_NONE,
	RECEIVER_OWN,
	RECEIVER_RESOLVER,
	RECEIVER_FOREIGN,
	RECEIVER_UNMARKED, /* has no flow of this sandbox: foreign, or older than the hooks */
};

INLINE enum receiver receiver_by_mark(struct bpf_sock *sk, __u32 sandbox)
{
	const struct flow *flow = bpf_sk_storage_get(&flows, sk, NULL, 0);

	if (flow && flow->admission.role == ROLE_RESOLVER)
		return RECEIVER_RESOLVER;
	return flow && flow->sandbox == sandbox ? RECEIVER_OWN : RECEIVER_UNMARKED;
}

/* udp_peers_add() records a peer that sent to the socket, and udp_peers_have() says whether the
 * record is still valid. */
int udp_peers_add(struct udp_peers *peers, const struct endpoint *peer);
int udp_peers_have(const struct udp_peers *peers, const struct endpoint *peer);

/* Whether a denied datagram may pass as the reply to an inbound one. */
INLINE bool allow_as_reply(struct bpf_sock *sk, const struct endpoint *to,
                           struct decision *decision)
{
	if (decision->verdict.until || decision->question.word & WORD_NO_INBOUND ||
	    denied_by_gate(&decision->verdict))
		return false;
	return udp_peers_have(bpf_sk_storage_get(&callers, sk, NULL, 0), to);
}
