/* The keys and values of every map, shared by the BPF programs and user space. This header also
 * compiles for the host.
 *
 * Two sets of programs enforce a policy. The cgroup hooks see a sandbox's sockets. The link hooks
 * are tc programs on the host's side of a tap or veth, and see the frames of the "guest" behind it.
 *
 * Addresses are in network byte order. Everything else, ports included, is in host byte order. The
 * maps are pinned and outlive the daemon, so any change here needs a new LAYOUT_VERSION and a
 * migration: see docs/upgrading.md. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define LAYOUT_VERSION 2

#define ASSERT_SIZE(type, size) _Static_assert(sizeof(type) == (size), "layout of " #type)

/* Times are nanoseconds of CLOCK_BOOTTIME. */
#define SECOND 1000000000ULL
#define FOREVER (~0ULL)

/* A DNS name in lower case with no final dot, padded with zeros. */
#define NAME_SIZE 256
#define NAME_MAX_LENGTH 253
union name {
	char text[NAME_SIZE];
	__u64 words[NAME_SIZE / 8];
};

/* Destinations */

/* IPv4 is held as ::ffff:a.b.c.d, so its prefix lengths start at IPV4_PREFIX. */
struct address {
	union {
		__u8 bytes[16];
		__be32 words[4];
		__u64 halves[2];
	};
};
#define IPV4_PREFIX 96
#define ADDRESS_BITS 128

/* A service packs a protocol and a port into one number, so that a rule's ports are a numeric
 * range. */
enum proto {
	PROTO_TCP,
	PROTO_UDP,
	PROTO_ICMP,  /* echo requests; the port is zero */
	PROTO_OTHER, /* never allowed; the port holds the IP protocol number */
};
#define SERVICE(proto, port) ((__u32)(proto) << 16 | (port))
#define SERVICE_PROTO(service) ((service) >> 16)
#define SERVICE_PORT(service) ((service) % 65536)

struct endpoint {
	struct address address;
	__u16 port;
	__u16 pad[3];
};
ASSERT_SIZE(struct endpoint, 24);

#define DNS_PORT 53

/* A socket's DNS query is redirected to its own address: see send_to_self() in cgroup/socket.bpf.c.
 * The daemon injects the answer with this TTL, so that the ingress hook can tell the two apart. */
#define ANSWER_HOP_LIMIT 251

/* Verdicts */

/* The name check that a connection must pass: TLS SNI, or the Host of each HTTP request. The name
 * found there is the one that the connection "presents". */
enum check {
	CHECK_NONE,
	CHECK_TLS,
	CHECK_HTTP,
	CHECK_COUNT,
};

enum reason {
	REASON_ADDRESS, /* zero, so a zeroed verdict denies for this reason */
	REASON_NAME,
	REASON_PORT,
	REASON_PRIVATE,
	REASON_DENY_RULE,
	REASON_NAME_MISMATCH,
	REASON_PROTOCOL,
	REASON_EXPIRED, /* a grant or a learned address has expired */
	REASON_BUDGET,
	REASON_LOCKDOWN,
	REASON_DEADLINE,
	REASON_INBOUND,
	REASON_GATEWAY, /* only the gateway may carry it, and does not */

	/* Only the gateway gives these. */
	REASON_REQUEST,
	REASON_CREDENTIAL,
	REASON_CERTIFICATE,
	REASON_COUNT,
};

/* How connections to a destination must travel. With no bit set, they go directly. */
enum route_flag {
	ROUTE_DECRYPT = 1 << 0, /* through the gateway, which judges each request */
	ROUTE_PROXY = 1 << 1,   /* through the gateway, and on through a company's proxy */
	ROUTE_SHARED = 1 << 2,  /* another name of the address needs no gateway */
	ROUTE_CLOSED = 1 << 3,  /* this is the proxy itself, which no rule opens */
};
#define ROUTE_GATEWAY (ROUTE_DECRYPT | ROUTE_PROXY)

/* The input of the decision function in decide.h. */
struct question {
	struct address address;
	__u64 word; /* the sandbox's word, which selects the policy and the learned addresses */
	__u64 now;
	__u64 name; /* hash of the name that the connection presented, or zero */
	__u32 service;
	__u8 check;   /* how it presented that name */
	__u8 open;    /* the connection exists already, so its address may have expired */
	__u8 steered; /* it goes through the gateway, or can if it must */
	__u8 settled; /* it exists already, and no name check is pending */
};
ASSERT_SIZE(struct question, 48);

/* The output of the decision function. All zeros is a denial. */
struct verdict {
	__u64 until; /* allowed until then; zero if denied */
	__u64 name;  /* hash of the name that was last resolved to the address, or zero */
	__u8 checks; /* bits of 1 << CHECK_*, of which one must pass; zero if none is needed */
	__u8 reason;
	__u8 quiet;    /* a denial that is expected: its outcome is OUTCOME_QUIET */
	__u8 routes;   /* bits of `enum route_flag` */
	__u8 internal; /* allowed with no rule, and not logged: see WORD_JOB */
	__u8 pad[3];
};
ASSERT_SIZE(struct verdict, 24);
#define INTERNAL_VERDICT ((struct verdict){ .until = FOREVER, .internal = true })

/* Policy tables */

/* Whether a deny rule covers a span, and whether its denials are quiet. */
enum denial {
	DENIAL_NONE,
	DENIAL_QUIET,
	DENIAL_LOUD,
};

/* What the rules say of a range of services. */
struct span {
	__u32 first, last;
	__u64 until[CHECK_COUNT]; /* allowed with each check until then; zero if not at all */
	__u64 page;               /* if not zero, that page divides the range further */
	__u8 denial;
	__u8 routes; /* bits of `enum route_flag` */
	__u8 pad[6];
};
ASSERT_SIZE(struct span, 48);

/* A class is everything that the rules say about one prefix or name, as sorted, disjoint spans. It
 * is stored as a tree of immutable pages, each keyed by a hash of its content, and the root's key
 * identifies the class. Nearly every class is one page. Class zero is empty. */
#define PAGE_SPANS 8
#define PAGE_DEPTH 6
struct class_page {
	__u32 count;
	__u32 pad;
	struct span spans[PAGE_SPANS];
};
ASSERT_SIZE(struct class_page, 392);

/* An LPM trie key. Each policy has one table for each address family, so that ::/0 does not cover
 * IPv4. */
struct prefix_key {
	__u32 length; /* PREFIX_KEY_BITS and the length of the prefix */
	__u32 table;
	__be32 words[4];
};
#define PREFIX_KEY_BITS 32
#define PREFIX_TABLE(policy, ipv4) ((policy) << 1 | (ipv4))
ASSERT_SIZE(struct prefix_key, 24);

struct prefix {
	__u64 class;
	__u8 length;
	__u8 nested; /* a shorter prefix of the same policy encloses it */
	__u8 allows; /* the class allows some service */
	__u8 pad[5];
};
ASSERT_SIZE(struct prefix, 16);

/* A learned address is one that Postern's resolver returned to the sandbox. It has an entry for
 * each name that resolved to it, and an entry under name zero with the union of their classes. */
#define MAX_LEARNED (1 << 18)
struct learned_key {
	struct address address;
	__u64 name;
	__u32 epoch;
	__u32 pad;
};
ASSERT_SIZE(struct learned_key, 32);

struct learned {
	__u64 class;
	__u64 private_class; /* from the rules with `private: true` alone */
	__u64 expires;
	__u64 used;   /* when a program last used the entry, for eviction */
	__u64 name;   /* hash of the name that was last resolved to the address */
	__u8 allows;  /* `class` allows some service */
	__u8 private; /* `private_class` allows some service */
	__u8 routed;  /* some span of `class` has routes */
	__u8 pad[5];
};
ASSERT_SIZE(struct learned, 48);

/* Sandboxes */

/* A sandbox's "word" is a 64-bit value that packs its epoch, the id of its policy and its flags.
 * The daemon commits any change with one atomic store of the word. A cached verdict keeps the word
 * that it was made under, so one comparison revalidates it.
 *
 * The epoch is a generation number that keys the sandbox's learned addresses. No two sandboxes ever
 * share an epoch, and so they never share a word. */
#define WORD(epoch, policy, flags) ((__u64)(epoch) << 32 | (__u64)(policy) << 8 | (flags))
#define WORD_EPOCH(word) ((__u32)((word) >> 32))
#define WORD_POLICY(word) ((__u32)(word) >> 8)
#define WORD_FLAGS(word) ((__u8)(word))
enum word_flag {
	WORD_AUDIT = 1 << 0,
	WORD_LOCKDOWN = 1 << 1,
	WORD_NO_INBOUND = 1 << 2,
	WORD_PREEXISTING = 1 << 3, /* the workload may hold sockets that are older than the hooks */
	/* The policy's names are being resolved. A denied connection that is older than the hooks
	 * has its packets dropped, but is not aborted yet. */
	WORD_PREFETCHING = 1 << 4,
	WORD_BYPASS = 1 << 5, /* hooks are being attached or detached, and all act as if absent */
	WORD_POD = 1 << 6,    /* WORD_NO_INBOUND spares TCP from its node, and from itself */
	WORD_JOB = 1 << 7, /* a CI job, whose steps and containers reach each other with no rule */
};

/* What an address is to a sandbox that has several guests. The map `local_nets` is keyed by a
 * `struct prefix_key` whose table is the sandbox's id. */
enum local_net {
	LOCAL_NET_NONE,
	LOCAL_NET_BRIDGE, /* in the subnet of a bridge that its links are on, and that stays on the
	                     host */
	LOCAL_NET_HOST,   /* the host's own */
};

/* The process that created a socket or used it last. The ids are those of the daemon's PID
 * namespace. */
struct process {
	__u32 pid; /* zero if unknown */
	__u32 tid;
	__u32 uid;
	__u32 pad;
	char comm[16];
};
ASSERT_SIZE(struct process, 32);

enum outcome {
	OUTCOME_DENY,
	OUTCOME_WOULD_DENY,
	OUTCOME_QUIET,
	OUTCOME_ALLOW,
	OUTCOME_COUNT,
};

/* The daemon's own state for each slot. It is in a map so that it survives a restart. No program
 * reads it. */
struct notes {
	__u64 counts[OUTCOME_COUNT]; /* events that the daemon has logged */
	__u64 lost_logged;           /* lost events that it has reported */
	__u64 expiry_logged_until;   /* expiries up to this time are handled */
	__u64 files_signature;       /* the signature of the watched files */
	__u32 lookups_lost_logged;
	__u8 budget_logged;
	__u8 cut_pending; /* open connections have yet to be evaluated after a change */
	__u8 widened;     /* a job has been allowed more than it started with */
	__u8 pad;
};
ASSERT_SIZE(struct notes, 64);

/* A slot is one sandbox's entry in the array `slots`, which the daemon mmaps. It holds the
 * sandbox's word, limits and counters. All zeros denies everything. */
#define MAX_SANDBOXES 16384
struct slot {
	__u64 word;
	__u64 deadline;  /* or FOREVER */
	__u64 budget;    /* in bytes, or FOREVER */
	__u64 exhausted; /* the largest budget that a packet has not fitted into */
	__u32 sandbox;   /* the sandbox's id */
	__s32 queries;   /* DNS queries that the daemon has yet to read */
	/* DNS and steered connections of `dns_window` that the daemon has yet to accept. */
	__s32 dns_connections;
	__u16 dns_window;
	/* A refused link flow was deleted, or an orphan's name checks were lost with its hooks. So
	 * an unknown connection is no longer taken for one that is older than any name check. */
	__u8 refusals_forgotten;
	__u8 datagram_untracked; /* an outbound datagram got no entry; the daemon clears this */
	/* Bytes that a LINK_INNER link has charged to the budget, and that the next link must not
	 * charge again. */
	__s32 precharged;
	__u32 flows_refused; /* link flows that exceeded the quota; the daemon clears this */
	__s32 link_flows[2]; /* entries in `link_flows`: [0] not TCP, [1] TCP */

	/* The counters that traffic updates have a cache line of their own. */
	__u64 sent;
	__u64 lost[OUTCOME_COUNT];    /* events beyond the rate limit */
	__s32 tallies[OUTCOME_COUNT]; /* tallies that the daemon has yet to collect */
	__s32 requests;               /* requests that the daemon has yet to read */
	__u32 lookups_lost;           /* DNS queries not passed to the daemon */
};
ASSERT_SIZE(struct slot, 128);

/* A hook sets a slot's flag when it counts a loss there, so that the daemon need not poll slots. */
struct dirty_slots {
	__u8 flags[MAX_SANDBOXES];
};

/* Ties an attached cgroup to its sandbox. */
struct owner {
	__u64 cgroup;
	__u32 slot;
	__u32 sandbox;
};
ASSERT_SIZE(struct owner, 16);

/* The global state: the only entry of the map `settings`. */
struct settings {
	__u32 layout; /* LAYOUT_VERSION. First, in every version */
	__u32 window; /* the number of the current tally window, which the daemon advances */
	__u64 name_key[2];
	__u64 alive_until; /* the daemon's heartbeat: after it, DNS queries fail at once */
	__u64 pid_namespace;
	__u32 pid_level;
	__u32 last_epoch;
	__u16 resolver_port;   /* on loopback, for DNS over TCP and steered connections */
	__u16 previous_layout; /* not zero while programs of that layout may still be attached */
	__u16 tallies_crowded; /* set by the daemon while `tallies` is more than half full */
	__u16 gateway_up;      /* set by the daemon while it takes steered connections */
	__u8 meter_period; /* the number of the meters' current period, which the daemon advances */
	__u8 pad[3];
	__s32 link_flows;
};
ASSERT_SIZE(struct settings, 64);

/* Flows */

/* Which side opened a connection, as far as the hooks know. */
enum role {
	ROLE_UNKNOWN, /* new, or older than the hooks */
	/* Being opened, and not yet allowed out; it may still reach the sandbox's own sockets. */
	ROLE_TENTATIVE,
	ROLE_OUTBOUND,
	ROLE_INBOUND,
	ROLE_OWN,      /* both ends are the sandbox's */
	ROLE_RESOLVER, /* the daemon's listener on loopback */
};

/* An admission is the cached verdict on one connection, with the progress of its name check. It is
 * valid until `until`, while `word` equals the sandbox's word. */
struct admission {
	__u64 word, until;
	__u64 name;        /* hash of the name that the connection presented */
	__u64 logged_name; /* hash of the name in the connection's first event */
	__u8 role;
	__u8 checks;             /* as in the verdict, until the name check is over */
	__u8 check;              /* how `name` was presented */
	__u8 refused;            /* permanently denied, and waiting to be aborted */
	__u8 audit_passed;       /* audit mode let it through */
	__u8 over_budget_logged; /* audit mode has logged that it is over the budget */
	__u8 steered;            /* its other end is the gateway */
	__u8 from_node;          /* on a link: the caller is a pod's node, or the sandbox itself */
};
ASSERT_SIZE(struct admission, 40);

/* The hash of a name that could not be read. */
#define NAME_UNREADABLE (~0ULL)

/* A flow is the state that the cgroup hooks keep for one socket, in socket storage. */
struct flow {
	struct admission admission; /* for `peer` */
	__u32 sandbox;
	__u8 recheck_each_packet; /* a UDP socket that may hold data for a denied destination */
	__u8 resolving;           /* has sent or connected to port 53 */
	__u8 created_under_hooks; /* a process created it while the hooks were attached */
	__u8 inspected;           /* its entry in `inspections` is for the current connection */
	__u8 reconnected;
	__u8 tcp;
	__u8 spared; /* set by the daemon: an older connection of a job's runner, which needs no
	                rule */
	__u8 pad;
	__u32 slot;
	/* The word at the first connect(); all ones unless that verdict was a permanent allow. */
	__u64 first_word;
	__u64 sent_word, sent_until; /* the cached verdict for `sent_to` */
	struct endpoint sent_to;     /* the last explicit destination of a datagram */
	struct endpoint peer;        /* as the sandbox asked for it, before any NAT */
	__u64 netns;                 /* the netns cookie, or zero */
	struct process process;
};
ASSERT_SIZE(struct flow, 168);

/* Links */

/* Each link has a stub program for each direction, which puts these constants into skb->cb and
 * tail-calls the shared hook. An ifindex could not identify the link, since it repeats across
 * network namespaces. */
enum link_constant {
	LINK_SLOT,
	LINK_SANDBOX,
	LINK_ID,
	LINK_FLAGS,
	LINK_CONSTANTS,
};

enum link_flag {
	LINK_PREEXISTING = 1 << 0, /* the guest may have connections that are older than the hook */
	LINK_INNER = 1 << 1,       /* its packets may cross another link of the same sandbox */
};

enum direction {
	FROM_GUEST,
	TO_GUEST,
	DIRECTIONS,
};

struct link_key {
	struct address guest, remote;
	__u16 guest_port, remote_port;
	__u32 link;
	__u8 protocol;   /* an IP protocol, LINK_NEIGHBOUR or LINK_FRAGMENT */
	__u8 fragmented; /* the protocol of a LINK_FRAGMENT */
	__u8 pad[6];
};
ASSERT_SIZE(struct link_key, 48);

#define LINK_NEIGHBOUR 0 /* `remote` is on-link: it has sent the guest NDP or DHCP */
#define LINK_FRAGMENT 44 /* the ports hold the id of a datagram whose first fragment has passed */

/* The destination and source MAC addresses of a frame from the guest. */
struct ethernet_addresses {
	__u8 gateway[6], guest[6];
};

/* A link's steered connections go by NAT into a network namespace of the daemon's. Guests may have
 * equal addresses, so there each connection has a random source address of its own. An alias is
 * the last three bytes of that address, and the listener's is 0.0.1. */
struct alias {
	__u8 bytes[3];
};
#define ALIAS_IPV4_NETWORK 0x0a000000 /* 10.0.0.0/8 */
#define ALIAS_IPV6_NETWORK 0xfd000000 /* fd00::/104 */
#define ALIAS_LISTENER ((struct alias){ { 0, 0, 1 } })
#define ALIAS_PORT 1
#define ALIAS_MAC { 2, 0, 0, 0, 0, 1 }

/* The connection that an alias stands for. */
struct aliased_flow {
	struct link_key key;
	__u32 link_device;    /* the ifindex of the link */
	__u32 gateway_device; /* and of the veth that leads to the daemon's namespace */
};
ASSERT_SIZE(struct aliased_flow, 56);

/* A conntrack entry of the link hooks, which have no socket to keep state in. */
struct link_flow {
	struct admission admission;
	__u32 slot, sandbox;
	__u32 seen;  /* the tally window of the last packet, for idle expiry */
	__u32 first; /* the opening SYN's sequence number; or a LINK_FRAGMENT's meter label */
	__u32 acknowledged;     /* the guest's last ACK number, at which it accepts a reset */
	__u32 ends[DIRECTIONS]; /* the sequence number after each side's FIN */
	struct ethernet_addresses ethernet;
	__u8 ending[DIRECTIONS];   /* an `enum ending_state` */
	__u8 has_sent[DIRECTIONS]; /* a packet has passed in this direction */
	__u8 inspected;            /* it has an entry in `link_inspections` */
	struct alias alias;        /* if it is steered */
};
ASSERT_SIZE(struct link_flow, 88);

/* The state of one side's FIN. */
enum ending_state {
	ENDING_NONE,
	ENDING_SENT,
	ENDING_ACKNOWLEDGED,
};

/* A sandbox has one quota of link flows for TCP and one for the rest: see flow_quota(). */
#define MAX_LINK_FLOWS (1 << 17)

/* Events */

/* A tally counts equal events within one window, a period that the daemon ends by advancing
 * `settings.window`. The program that creates a tally writes its key to `tally_ring`. */
#define MAX_ALL_TALLIES (1 << 15)
struct tally_key {
	struct address address;
	__u64 name;
	__u32 sandbox;
	__u32 service;
	__u32 pid;
	__u32 window;
	__u8 outcome;
	__u8 reason;
	__u8 inspected; /* the name check led to this denial */
	__u8 presented; /* the `enum check` that found a name in the connection */
	__u8 deferred;  /* set only by the daemon: see sandbox/audit/tally_reader.c */
	__u8 pad[3];
};
ASSERT_SIZE(struct tally_key, 48);

struct tally {
	__u64 count;
	__u64 time;
	struct process process;
	union name name; /* the name that the connection presented, if any */
};
ASSERT_SIZE(struct tally, 304);

/* Requests: work that a program cannot do, and queues for the daemon */

enum request_kind {
	REQUEST_QUERY,  /* answer this DNS query, with `remote` as the source */
	REQUEST_LISTEN, /* listen in this network namespace, or for this link */
	REQUEST_REJECT, /* send an ICMP error for this denied packet */
	REQUEST_ABORT,  /* end this connection */
};

/* A query goes into the ring `queries`. The other kinds go into `requests`, where they have only
 * MAX_QUOTE bytes of `query`. */
#define MAX_QUERY 512
#define MAX_QUOTE 64
struct request {
	__u16 kind;
	__u16 size; /* bytes in `query` */
	__u32 slot;
	__u32 sandbox;
	__u32 device; /* the ifindex that the socket is bound to */
	__u64 netns;  /* the netns cookie, or zero if the socket is older than the hooks */
	__u64 socket; /* the socket cookie */
	struct process process;
	struct endpoint local, remote;
	__u32 link; /* zero for a request of a cgroup hook */
	struct ethernet_addresses ethernet;
	__u8 query[MAX_QUERY]; /* the DNS query, or the packet that an ICMP error quotes */
};
ASSERT_SIZE(struct request, 640);

/* Tells the daemon which sandbox and process opened a connection to its DNS listener. */
struct dns_client_key {
	struct endpoint client;
	__u64 netns;
};

struct dns_client {
	struct process process;
	__u32 sandbox;
};

/* The same for a steered connection. Nobody else knows the sequence number of its SYN, so no other
 * connection from that port can pass for it. */
struct steered_key {
	struct dns_client_key from;
	__u32 sequence;
	__u32 pad;
};

struct steered {
	struct endpoint to; /* as the sandbox asked for it */
	struct process process;
	__u32 sandbox;
	__u32 pad;
};

/* A sandbox's secret. The map `secrets` keeps values out of files, and across restarts. */
#define SECRET_NAME_SIZE 128
#define PLACEHOLDER_SIZE 64
#define SECRET_VALUE_SIZE 8192
struct secret_key {
	__u32 sandbox;
	__u32 version; /* new at each reload; the sandbox's record names the live one */
	char name[SECRET_NAME_SIZE];
};

struct secret_entry {
	char placeholder[PLACEHOLDER_SIZE];
	char value[SECRET_VALUE_SIZE];
};

/* A decision is a question with its verdict, for the sandbox in `slot`. The hooks pass it between
 * their functions, and the daemon passes it to postern_decide. */
struct decision {
	struct question question;
	struct verdict verdict;
	__u32 slot;
	__u32 meter_label; /* on a link: that of the packet, or zero if it is not metered */
};
ASSERT_SIZE(struct decision, 80);
