/* The definitions of all maps. user/kernel/layout.c says under which name each is pinned. The
 * symbols are weak so that every object file may define them. shared/postern.h describes most keys
 * and values. */
#pragma once

#include "inspect/inspection.h"
#include "shared/meter.h"

#define MAP(name) name __weak SEC(".maps")

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct settings);
} MAP(settings);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct slot);
} MAP(slots);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, struct notes);
} MAP(notes);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct dirty_slots);
} MAP(dirty_slots);

struct {
	__uint(type, BPF_MAP_TYPE_CGROUP_STORAGE);
	__type(key, __u64);
	__type(value, struct owner);
} MAP(owners);

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 22);
	__type(key, struct prefix_key);
	__type(value, struct prefix);
} MAP(prefixes);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 17);
	__type(key, __u64);
	__type(value, struct class_page);
} MAP(pages);

/* Not an LRU, which would let one sandbox evict another's: the daemon evicts, by quota. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LEARNED);
	__type(key, struct learned_key);
	__type(value, struct learned);
} MAP(learned);

/* The text of each name hash in `learned`. No program reads it; the daemon does after a restart. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LEARNED / 2);
	__type(key, __u64);
	__type(value, union name);
} MAP(names);

/* No program reads this either. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 4 * MAX_SANDBOXES);
	__type(key, struct secret_key);
	__type(value, struct secret_entry);
} MAP(secrets);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 1 << 14);
	__type(key, struct address);
	__type(value, __u8);
} MAP(own_addresses);

struct {
	__uint(type, BPF_MAP_TYPE_LPM_TRIE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 8 * MAX_SANDBOXES);
	__type(key, struct prefix_key);
	__type(value, __u8);
} MAP(local_nets);

/* BPF_F_CLONE gives an accepted socket a copy of its listener's flow. */
struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC | BPF_F_CLONE);
	__type(key, int);
	__type(value, struct flow);
} MAP(flows);

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct inspection);
} MAP(inspections);

/* The remote endpoints that recently sent datagrams to a socket, and that it may reply to. This is
 * a set-associative cache, and the map `callers` has one for each such socket. */
#define UDP_PEER_SETS 60 /* socket storage has to fit into a page */
#define UDP_PEER_WAYS 4
struct udp_peers {
	struct udp_peer {
		__u64 endpoint; /* hash of the address and port */
		__u64 until;
	} sets[UDP_PEER_SETS][UDP_PEER_WAYS];
};

struct {
	__uint(type, BPF_MAP_TYPE_SK_STORAGE);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__type(key, int);
	__type(value, struct udp_peers);
} MAP(callers);

/* The tail-call targets of each link's stub programs. If an entry is missing, the stubs drop
 * everything. */
struct {
	__uint(type, BPF_MAP_TYPE_PROG_ARRAY);
	__uint(max_entries, DIRECTIONS);
	__type(key, __u32);
	__type(value, __u32);
} MAP(link_hooks);

/* The link hooks' conntrack table. It is not an LRU, because each sandbox has a quota instead. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LINK_FLOWS);
	__type(key, struct link_key);
	__type(value, struct link_flow);
} MAP(link_flows);

struct link_inspection {
	struct inspection inspection;
	/* A try-lock: a tc hook holds no socket lock, and segments may arrive on several CPUs. */
	__u32 busy;
	__u32 requeue_credit; /* see requeue() in link/from_guest.bpf.c */
};

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LINK_FLOWS);
	__type(key, struct link_key);
	__type(value, struct link_inspection);
} MAP(link_inspections);

/* An entry lives from a SYN to the daemon's accept(). */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 2048);
	__type(key, struct dns_client_key);
	__type(value, struct dns_client);
} MAP(dns_clients);

/* Likewise. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct steered_key);
	__type(value, struct steered);
} MAP(steered);

/* The header of a DNS query, with its random id, and the first bytes of its name. */
struct query_start {
	__u8 bytes[16];
};

/* Who sent each recent query to Docker's resolver: see cgroup/docker_dns.h. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 512);
	__type(key, struct query_start);
	__type(value, struct process);
} MAP(docker_askers);

/* For a link's id, the ifindex of the veth that takes its steered connections. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_SANDBOXES);
	__type(key, __u32);
	__type(value, __u32);
} MAP(link_gateways);

/* An entry lives as long as its flow's in `link_flows`. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_LINK_FLOWS);
	__type(key, struct alias);
	__type(value, struct aliased_flow);
} MAP(aliases);

struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, MAX_ALL_TALLIES);
	__type(key, struct tally_key);
	__type(value, struct tally);
} MAP(tallies);

/* The value is a number of bytes. An ended period's meters stay for a moment beside the next's. */
struct {
	__uint(type, BPF_MAP_TYPE_HASH);
	__uint(map_flags, BPF_F_NO_PREALLOC);
	__uint(max_entries, 2 * MAX_ALL_METERS);
	__type(key, struct meter_key);
	__type(value, __u64);
} MAP(meters);

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct meter_accounts);
} MAP(meter_accounts);

#define TALLY_RING_SIZE (1 << 19)
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, TALLY_RING_SIZE);
} MAP(tally_ring);

#define REQUESTS_SIZE (1 << 20)
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, REQUESTS_SIZE);
} MAP(requests);

#define QUERIES_SIZE (1 << 22)
struct {
	__uint(type, BPF_MAP_TYPE_RINGBUF);
	__uint(max_entries, QUERIES_SIZE);
} MAP(queries);

/* The zeroed initial value for entries that are too large to build on the stack. */
static const union {
	struct tally tally;
	struct link_inspection link_inspection;
} blank;

INLINE struct settings *settings_get(void)
{
	__u32 only = 0;

	return bpf_map_lookup_elem(&settings, &only);
}

INLINE struct slot *slot_get(__u32 index)
{
	return bpf_map_lookup_elem(&slots, &index);
}
