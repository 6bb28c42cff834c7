/* Reply tracking for UDP. A socket remembers the peers that recently sent to it, and may reply to
 * them. Each socket has its own table, so a flood cannot evict the peers of another. */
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

/* Maps a hash to a set by multiply and shift, because the verifier can bound a product but not a
 * remainder. opaque() stops the optimiser from merging the shift with the index's scaling, which
 * would lose that bound. */
INLINE __u64 set_of(__u64 hash)
{
	return opaque(bounded(hash, 1 << 16) * UDP_PEER_SETS >> 16);
}

GLOBAL int udp_peers_add(struct udp_peers *peers, const struct endpoint *peer)
{
	if (!peers || !peer)
		return 0;

	__u64 hash = endpoint_hash(peer);
	struct udp_peer *set = peers->sets[set_of(hash)], *chosen = set;

	for (int way = 1; way < UDP_PEER_WAYS && chosen->endpoint != hash; way++)
		if (set[way].endpoint == hash || set[way].until < chosen->until)
			chosen = &set[way];
	*chosen = (struct udp_peer){ hash, bpf_ktime_get_boot_ns() + REPLY_TIME };
	return 0;
}

GLOBAL int udp_peers_have(const struct udp_peers *peers, const struct endpoint *peer)
{
	if (!peers || !peer)
		return false;

	__u64 hash = endpoint_hash(peer);
	const struct udp_peer *set = peers->sets[set_of(hash)];

	for (int way = 0; way < UDP_PEER_WAYS; way++)
		if (set[way].endpoint == hash)
			return in_future(set[way].until);
	return false;
}
