/* The addresses that lie between a sandbox's own guests: see `enum local_net`. */
#include "common.h"

GLOBAL int local_net_of(__u32 sandbox, const struct address *address)
{
	struct prefix_key key = { .length = PREFIX_KEY_BITS + ADDRESS_BITS, .table = sandbox };

	if (!address)
		return LOCAL_NET_NONE;
	__builtin_memcpy(key.words, address->words, sizeof(key.words));

	const __u8 *net = bpf_map_lookup_elem(&local_nets, &key);

	return net ? *net : LOCAL_NET_NONE;
}

/* A connection to the host exists only if a hook has found that its listener is the job's. */
GLOBAL int allow_inside_job(struct decision *decision, __u32 sandbox)
{
	if (!decision || !decision_may_be_internal(decision))
		return 0;

	enum local_net net = local_net_of(sandbox, &decision->question.address);

	if (net == LOCAL_NET_BRIDGE || (net == LOCAL_NET_HOST && decision->question.open))
		decision->verdict = INTERNAL_VERDICT;
	return 0;
}
