/* What the kernel programs and user space share: the keys and values of every map.
 *
 * Addresses are in network byte order. Everything else, ports included, is in host byte order.
 * The maps are pinned and outlive the daemon, so any change here needs a new LAYOUT_VERSION and a
 * migration.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define LAYOUT_VERSION 1

#define ASSERT_SIZE(type, size) _Static_assert(sizeof(type) == (size), "layout of " #type)

/* Times are nanoseconds of CLOCK_BOOTTIME. */
#define SECOND 1000000000ULL
#define FOREVER (~0ULL)

/* A DNS name in lower case with no final dot, its terminator, and padding. */
#define NAME_SIZE 256
#define NAME_MAX_LENGTH 253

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
	WORD_ADOPTED = 1 << 3, /* the workload may hold sockets that are older than the hooks */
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
