/* What the kernel programs and user space share: the keys and values of every map.
 *
 * Addresses are in network byte order. Everything else, ports included, is in host byte order.
 * The maps are pinned and outlive the daemon, so any change here needs a new LAYOUT_VERSION and a
 * migration: see docs/upgrading.md.
 */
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

/* A service is a protocol and a port in one number, so that rules are ranges on one line. */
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

/* Tells an answer that the daemon injects from the query that a socket sent to itself. */
#define ANSWER_HOP_LIMIT 251

/* Verdicts */

/* How a connection must prove its name. */
enum check {
	CHECK_NONE,
	CHECK_TLS,
	CHECK_HTTP,
	CHECK_COUNT,
};

enum reason {
	REASON_ADDRESS, /* zero, like a verdict that nobody filled in */
	REASON_NAME,
	REASON_PORT,
	REASON_PRIVATE,
	REASON_DENY_RULE,
	REASON_NAME_MISMATCH,
	REASON_PROTOCOL,
	REASON_EXPIRED, /* a grant or a learned address */
	REASON_BUDGET,
	REASON_LOCKDOWN,
	REASON_DEADLINE,
	REASON_INBOUND,
	REASON_COUNT,
};

/* What the decision function is asked. */
struct question {
	struct address address;
	__u64 word; /* the sandbox's, which selects the policy and the learned addresses */
	__u64 now;
	__u64 name; /* hash of the name that the connection presented, or zero */
	__u32 service;
	__u8 check; /* how it presented that name */
	__u8 open;  /* the connection exists already, so its address may have expired */
	__u8 pad[2];
};
ASSERT_SIZE(struct question, 48);

/* What it answers. All zeros is a denial. */
struct verdict {
	__u64 until; /* allowed until then; zero if denied */
	__u64 name;  /* hash of the name that was last resolved to the address, or zero */
	__u8 checks; /* 1 << CHECK_TLS, 1 << CHECK_HTTP: one must pass. Zero: held by address */
	__u8 reason;
	__u8 quiet;
	__u8 pad[5];
};
ASSERT_SIZE(struct verdict, 24);

/* Policy tables */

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
	__u8 pad[7];
};
ASSERT_SIZE(struct span, 48);

/* A class is all that the rules say of one prefix or name: sorted, disjoint spans. It is stored
 * as a tree of immutable pages, named by a hash of their content. Nearly every class is one page.
 * Class zero is empty. */
#define PAGE_SPANS 8
#define PAGE_DEPTH 6
struct class_page {
	__u32 count;
	__u32 pad;
	struct span spans[PAGE_SPANS];
};
ASSERT_SIZE(struct class_page, 392);

/* A longest-prefix key. The families have a table each, so that ::/0 does not cover IPv4. */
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

/* An address that Postern resolved. Each name has an entry, and name zero holds their union. */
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
	__u64 used;   /* set by the kernel, for eviction */
	__u64 name;   /* the latest name */
	__u8 allows;  /* `class` allows some service */
	__u8 private; /* `private_class` does */
	__u8 pad[6];
};
ASSERT_SIZE(struct learned, 48);

/* Sandboxes */

/* One word holds all that a verdict depends on, so storing it is the commit point of any change,
 * and comparing it revalidates a cached verdict. No two sandboxes ever share an epoch. */
#define WORD(epoch, policy, flags) ((__u64)(epoch) << 32 | (__u64)(policy) << 8 | (flags))
#define WORD_EPOCH(word) ((__u32)((word) >> 32))
#define WORD_POLICY(word) ((__u32)(word) >> 8)
#define WORD_FLAGS(word) ((__u8)(word))
enum word_flag {
	WORD_AUDIT = 1 << 0,
	WORD_LOCKDOWN = 1 << 1,
	WORD_NO_INBOUND = 1 << 2,
	WORD_PREEXISTING = 1 << 3, /* the workload may hold sockets that are older than the hooks */
	WORD_PREFETCHING =
		1 << 4,       /* its names are being resolved: hold old connections, cut none */
	WORD_BYPASS = 1 << 5, /* hooks are being attached or detached, and all act as if absent */
};

/* Who made a socket or used it last. The ids are those of the daemon's PID namespace. */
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

/* What the daemon keeps for each slot, so that the next daemon has it too. No program reads it. */
struct notes {
	__u64 counts[OUTCOME_COUNT]; /* of the events that it has logged */
	__u64 lost_logged;           /* how many losses it has logged */
	__u64 expiry_logged_until;   /* it has dealt with what ended up to this time */
	__u64 files_signature;       /* the signature of the watched files */
	__u32 lookups_lost_logged;
	__u8 budget_logged;
	__u8 cut_pending; /* open connections have yet to be judged after a change */
	__u8 pad[2];
};
ASSERT_SIZE(struct notes, 64);

/* A slot of the array that the daemon maps into its memory. All zeros denies everything. */
#define MAX_SANDBOXES 16384
struct slot {
	__u64 word;
	__u64 deadline;  /* or FOREVER */
	__u64 budget;    /* in bytes, or FOREVER */
	__u64 exhausted; /* the largest budget that a packet has not fitted into */
	__u32 sandbox;   /* its id */
	__u32 pad[3];
	__s32 precharged; /* bytes that an inner link has charged, and that the next link need not
	                   */
	__u32 flows_refused; /* for want of room */
	__s32 link_flows[2]; /* those that are not TCP, and those that are */

	/* What changes with traffic has a cache line of its own. */
	__u64 sent;
	__u64 lost[OUTCOME_COUNT];    /* events beyond the rate limit */
	__s32 tallies[OUTCOME_COUNT]; /* those that the daemon has yet to collect */
	__s32 requests;               /* those that it has yet to take */
	__u32 lookups_lost;           /* queries that could not be handed over */
};
ASSERT_SIZE(struct slot, 128);

/* Ties an attached cgroup to its sandbox. */
struct owner {
	__u64 cgroup;
	__u32 slot;
	__u32 sandbox;
};
ASSERT_SIZE(struct owner, 16);

struct settings {
	__u32 layout; /* LAYOUT_VERSION. First, in every version */
	__u32 window; /* repeats are tallied until the daemon moves this on */
	__u64 name_key[2];
	__u64 alive_until; /* the daemon's heartbeat: past this, look-ups fail at once */
	__u64 pid_namespace;
	__u32 pid_level;
	__u32 last_epoch;
	__u16 resolver_port;   /* on loopback, for DNS over TCP */
	__u16 previous_layout; /* not zero while programs of that layout may still be attached */
	__u16 pad[4];
	__s32 link_flows;
};
ASSERT_SIZE(struct settings, 64);

/* Flows */

enum role {
	ROLE_UNKNOWN,   /* new, or older than the hooks */
	ROLE_TENTATIVE, /* may go on only if its packets reach one of the sandbox's own sockets */
	ROLE_OUTBOUND,
	ROLE_INBOUND,
	ROLE_OWN,      /* both ends are the sandbox's */
	ROLE_RESOLVER, /* a listener of the daemon's */
};

/* The verdict on a connection. It holds while its word is the sandbox's. */
struct admission {
	__u64 word, until;
	__u64 name;        /* that the connection presented */
	__u64 logged_name; /* the name that its event had when it was opened */
	__u8 role;
	__u8 checks;             /* as in the verdict, until the name check is over */
	__u8 check;              /* how `name` was presented */
	__u8 refused;            /* for good: the connection only waits to be aborted */
	__u8 audit_passed;       /* audit mode let it through */
	__u8 over_budget_logged; /* audit mode has logged that it is over the budget */
	__u8 pad[2];
};
ASSERT_SIZE(struct admission, 40);

/* The hash of a name that could not be read. */
#define NAME_UNREADABLE (~0ULL)

/* What the hooks keep with a socket. */
struct flow {
	struct admission admission; /* for `peer` */
	__u32 sandbox;
	__u8 recheck_each_packet; /* a UDP socket that may hold data for a denied destination */
	__u8 resolving;           /* has asked port 53 */
	__u8 created_under_hooks; /* made under the hooks, by a process */
	__u8 inspected;           /* its entry in `inspections` is that of the present connection */
	__u8 reconnected;
	__u8 tcp;
	__u8 pad[2];
	__u32 slot;
	__u64 first_word; /* under which it first connected; all ones if that was not for good */
	__u64 sent_word, sent_until; /* for `sent_to` */
	struct endpoint sent_to;     /* the last explicit destination of a datagram */
	struct endpoint peer;        /* as the sandbox asked for it, before any NAT */
	__u64 netns;                 /* its cookie, or zero */
	struct process process;
};
ASSERT_SIZE(struct flow, 168);

/* Links */

/* A link's two stub programs put these constants into skb->cb, then jump to the shared hooks. An
 * interface's index would not do, since it repeats across network namespaces. */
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
	__u8 protocol;   /* or one of the next two */
	__u8 fragmented; /* the protocol of a LINK_FRAGMENT */
	__u8 pad[6];
};
ASSERT_SIZE(struct link_key, 48);

#define LINK_NEIGHBOUR 0 /* `remote` is on the link, and has spoken ND or DHCP to the guest */
#define LINK_FRAGMENT 44 /* the ports hold the id of a datagram whose first fragment has passed */

/* As in a frame from the guest. */
struct ethernet_addresses {
	__u8 gateway[6], guest[6];
};

struct link_flow {
	struct admission admission;
	__u32 slot, sandbox;
	__u32 seen;             /* the window of its last packet */
	__u32 first;            /* the guest's initial sequence number */
	__u32 acknowledged;     /* by the guest: the sequence number at which it accepts a reset */
	__u32 ends[DIRECTIONS]; /* the sequence number after each side's FIN */
	struct ethernet_addresses ethernet;
	__u8 ending[DIRECTIONS]; /* an `enum ending_state` */
	__u8 has_sent[DIRECTIONS];
	__u8 inspected; /* it has an entry in `link_inspections` */
	__u8 pad[3];
};
ASSERT_SIZE(struct link_flow, 88);

enum ending_state {
	ENDING_NONE,
	ENDING_SENT,
	ENDING_ACKNOWLEDGED,
};

/* A sandbox has one quota for TCP and one for the rest. Both shrink when the table is crowded. */
#define MAX_LINK_FLOWS (1 << 17)
#define LINK_FLOW_QUOTA 16384
#define LINK_FLOW_QUOTA_CROWDED 256

/* Events */

/* Equal events share a tally. Its key goes into the ring when it is made. */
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
	__u8 presented; /* the check that could read the connection */
	__u8 deferred;  /* set only by the daemon: see sandbox/audit/tally_reader.c */
	__u8 pad[3];
};
ASSERT_SIZE(struct tally_key, 48);

struct tally {
	__u64 count;
	__u64 time;
	struct process process;
	union name name; /* the one that was presented, if any */
};
ASSERT_SIZE(struct tally, 304);

/* Requests: what only the daemon can do */

enum request_kind {
	REQUEST_QUERY,  /* answer this datagram, as from `remote` */
	REQUEST_LISTEN, /* listen for DNS over TCP in this network namespace */
	REQUEST_REJECT, /* tell the sender of this packet that it was denied */
	REQUEST_ABORT,  /* end this connection */
};

#define MAX_QUERY 512
struct request {
	__u16 kind;
	__u16 size; /* of the query */
	__u32 slot;
	__u32 sandbox;
	__u32 device; /* that the socket is bound to */
	__u64 netns;  /* its cookie, or zero if the socket is older than the hooks */
	__u64 socket; /* its cookie */
	struct process process;
	struct endpoint local, remote;
	__u32 link; /* zero for a request of a cgroup hook */
	struct ethernet_addresses ethernet;
	__u8 query[MAX_QUERY];
};
ASSERT_SIZE(struct request, 640);

/* Tells the daemon who is behind a connection to its listener. */
struct dns_client_key {
	struct endpoint client;
	__u64 netns;
};

struct dns_client {
	struct process process;
	__u32 sandbox;
};

/* A question with its answer, as the daemon puts it to the kernel. */
struct decision {
	struct question question;
	struct verdict verdict;
	__u32 slot;
	__u32 pad;
};
ASSERT_SIZE(struct decision, 80);
