/* Finds out whether the local socket that would receive a packet belongs to the sandbox. */
#include "cgroup/local.h"

#define MAX_CGROUP_DEPTH 32

static bool descends_from(struct bpf_sock *sk, __u64 cgroup)
{
	for (int level = 1; level < MAX_CGROUP_DEPTH; level++) {
		__u64 ancestor = bpf_sk_ancestor_cgroup_id(sk, level);

		if (!ancestor || ancestor == cgroup)
			return ancestor;
	}
	return false;
}

GLOBAL int local_receiver(struct __sk_buff *skb, bool tcp, const struct endpoint *from,
                          const struct endpoint *to)
{
	const struct owner *owner = bpf_get_local_storage(&owners, 0);

	if (!from || !to)
		return RECEIVER_FOREIGN;

	struct bpf_sock *sk = socket_find(skb, tcp, from, to);

	if (!sk)
		return RECEIVER_NONE;

	enum receiver receiver = receiver_by_mark(sk, owner->sandbox);

	if (receiver == RECEIVER_UNMARKED)
		receiver = descends_from(sk, owner->cgroup) ? RECEIVER_OWN : RECEIVER_FOREIGN;
	bpf_sk_release(sk);
	return receiver;
}
