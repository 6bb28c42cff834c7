/* What the cgroup ingress and egress hooks share, chiefly to recognise traffic that stays inside
 * the sandbox. */
#pragma once

#include "cgroup/cgroup.h"
#include "packet.h"

/* Loopback traffic is recognised by its device, not its address: a socket that is bound to another
 * device sends packets for 127.0.0.0/8 onto the wire. */
#define LOOPBACK_INDEX 1

/* Returns an `enum receiver`, never RECEIVER_UNMARKED. */
int local_receiver(struct __sk_buff *skb, bool tcp, const struct endpoint *from,
                   const struct endpoint *to);

INLINE bool on_loopback(const struct __sk_buff *skb)
{
	return skb->ifindex == LOOPBACK_INDEX;
}

INLINE struct bpf_sock *local_socket(const struct __sk_buff *skb)
{
	struct bpf_sock *sk = skb->sk;

	return sk ? bpf_sk_fullsock(sk) : NULL;
}

INLINE void evaluate_inbound(const struct hook *hook, struct decision *decision, bool from_node)
{
	decision->question.word = hook->word;
	gate_inbound(hook->slot, word_for_caller(hook->word, from_node), bpf_ktime_get_boot_ns(),
	             &decision->verdict);
}
