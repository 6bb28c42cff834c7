/* UDP has no connections, so a socket remembers who called it lately, and may answer them. The
 * table is the socket's own: a flood evicts nobody else's callers. */
#include "cgroup/cgroup.h"
#include "shared/siphash.h"

#define REPLY_TIME (180 * SECOND)

static __u64 endpoint_hash(const struct endpoint *endpoint)
{
	const struct settings *shared = settings_get();
	struct siphash state;

	if (!shared)
		return 0;
	siphash_start(&state, shared->name_key);
	siphash_add(&state, endpoint->address.halves[0]);
	siphash_add(&state, endpoint->address.halves[1]);
	siphash_add(&state, endpoint->port);
	return siphash_finish(&state);
}

/* The verifier can bound a product, but not a remainder. It loses that bound if the optimiser
 * merges the shift with the scaling of the index. */
INLINE __u64 set_of(__u64 hash)
{
	return opaque(bounded(hash, 1 << 16) * CALLER_SETS >> 16);
}

GLOBAL int callers_add(struct callers *noted, const struct endpoint *caller)
{
	if (!noted || !caller)
		return 0;

	__u64 hash = endpoint_hash(caller);
	struct udp_peer *set = noted->sets[set_of(hash)], *chosen = set;

	for (int way = 1; way < CALLER_WAYS && chosen->endpoint != hash; way++)
		if (set[way].endpoint == hash || set[way].until < chosen->until)
			chosen = &set[way];
	*chosen = (struct udp_peer){ hash, bpf_ktime_get_boot_ns() + REPLY_TIME };
	return 0;
}

GLOBAL int callers_have(const struct callers *noted, const struct endpoint *caller)
{
	if (!noted || !caller)
		return false;

	__u64 hash = endpoint_hash(caller);
	const struct udp_peer *set = noted->sets[set_of(hash)];

	for (int way = 0; way < CALLER_WAYS; way++)
		if (set[way].endpoint == hash)
			return not_yet(set[way].until);
	return false;
}
