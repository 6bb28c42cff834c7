/* `struct packet`, the parsed headers of an IP packet, and helpers that classify a packet or copy
 * from it. */
#pragma once

#include <linux/icmpv6.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "common.h"
#include "inspect/inspection.h"

#define IPV4_OFFSET 0x1fff
#define IPV4_MORE 0x2000
#define JUMBO_SIZE 8 /* of the IPv6 hop-by-hop header that BIG TCP adds */

#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

#define ND_ROUTER_SOLICITATION 133
#define ND_SOLICITATION 135
#define ND_ADVERTISEMENT 136
#define ND_REDIRECT 137
#define ND_HOP_LIMIT 255 /* proves that no router has forwarded the packet */

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length; /* the data offset, in 32-bit words, in the high nibble */
	__u8 flags;
	__be16 window, checksum, urgent;
};

enum fragment {
	FRAGMENT_NONE,
	FRAGMENT_FIRST,
	FRAGMENT_MIDDLE, /* these two have no transport header */
	FRAGMENT_LAST,
};

struct packet {
	struct endpoint from, to;
	struct segment segment; /* outside TCP, only `offset` and `size` are set */
	__u32 fragment_id;      /* the IP identification */
	__u8 protocol;
	__u8 icmp_type;
	__u8 options; /* has IP options or extension headers, which can reroute it */
	__u8 hop_limit;
	__u8 fragment;
	__u8 ipv6;
	__u8 pad[2];
};

INLINE bool packet_is_ndisc(const struct packet *packet)
{
	return packet->protocol == IPPROTO_ICMPV6 && packet->hop_limit == ND_HOP_LIMIT &&
	       packet->icmp_type >= ND_ROUTER_SOLICITATION && packet->icmp_type <= ND_REDIRECT;
}

INLINE bool packet_is_echo(const struct packet *packet)
{
	return (packet->protocol == IPPROTO_ICMP && packet->icmp_type == ICMP_ECHO_REQUEST) ||
	       (packet->protocol == IPPROTO_ICMPV6 && packet->icmp_type == ICMPV6_ECHO_REQUEST);
}

INLINE bool packet_is_echo_reply(const struct packet *packet)
{
	return packet->icmp_type == (packet->ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY);
}

/* Whether the packet is an MLD report: ICMPv6 behind a hop-by-hop header, to a link-local multicast
 * group. */
INLINE bool packet_is_mld_report(const struct __sk_buff *skb, const struct packet *packet)
{
	__u8 header[9] = { 0 };

	if (packet->protocol != IPPROTO_HOPOPTS || packet->to.address.words[0] != BE32(0xff020000))
		return false;
	bpf_skb_load_bytes(skb, packet->segment.offset, header, sizeof(header));
	return header[0] == IPPROTO_ICMPV6 && !header[1] &&
	       (header[8] == ICMPV6_MGM_REPORT || header[8] == ICMPV6_MGM_REDUCTION ||
	        header[8] == ICMPV6_MLD2_REPORT);
}

INLINE __u32 packet_service(const struct packet *packet)
{
	if (!packet->options && packet->protocol == IPPROTO_TCP)
		return SERVICE(PROTO_TCP, packet->to.port);
	if (!packet->options && packet->protocol == IPPROTO_UDP)
		return SERVICE(PROTO_UDP, packet->to.port);
	if (!packet->options && packet_is_echo(packet))
		return SERVICE(PROTO_ICMP, 0);
	return SERVICE(PROTO_OTHER, packet->protocol);
}

/* Parses the packet whose IP header is at offset `at`. Returns false if it is truncated or
 * malformed. */
int packet_parse(struct __sk_buff *skb, __u32 at, struct packet *packet);

INLINE bool packet_is_bare_reset(const struct packet *packet)
{
	return packet->protocol == IPPROTO_TCP && packet->segment.flags & TCP_RST &&
	       !packet->segment.size;
}

/* Copies 1 to `limit` bytes. `limit` is a power of two. */
INLINE bool skb_copy(const struct __sk_buff *skb, __u32 offset, void *out, __u32 size, __u32 limit)
{
	if (__builtin_constant_p(size))
		return !bpf_skb_load_bytes(skb, offset, out, size);

	/* The verifier of Linux 6.1 derives no range from a test for zero, so this bounds the last
	 * index instead of the size. */
	__u64 last = opaque((__u64)size - 1);

	return last < limit && !bpf_skb_load_bytes(skb, offset, out, bounded(last, limit) + 1);
}

INLINE void request_copy_query(struct request *request, const struct __sk_buff *skb,
                               const struct packet *packet)
{
	__u32 size = packet->segment.size < MAX_QUERY ? packet->segment.size : MAX_QUERY;

	request->size =
		skb_copy(skb, packet->segment.offset, request->query, size, MAX_QUERY) ? size : 0;
}

INLINE const __u8 *skb_start(const struct __sk_buff *skb)
{
	return (const __u8 *)(long)skb->data;
}

INLINE const __u8 *skb_end(const struct __sk_buff *skb)
{
	return (const __u8 *)(long)skb->data_end;
}

/* Quotes the IP header at `at` and the start of what follows, as an ICMP error does. */
INLINE void request_quote(struct request *request, const struct __sk_buff *skb, __u32 at, bool ipv6)
{
	__u32 size = (ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr)) + 8;

	request->size = skb_copy(skb, at, request->query, size, MAX_QUOTE) ? size : 0;
}
