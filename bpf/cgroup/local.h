/* For the cgroup packet hooks: finding the local socket that a packet is for. */
#pragma once

#include "cgroup/cgroup.h"
#include "packet.h"

/* By device, not by address: a socket that is bound to a device sends 127.x onto the wire. */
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

INLINE void evaluate_inbound(const struct hook *hook, struct decision *decision)
{
	decision->question.word = hook->word;
	gate_inbound(hook->slot, hook->word, bpf_ktime_get_boot_ns(), &decision->verdict);
}
