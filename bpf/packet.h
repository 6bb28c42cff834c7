/* An IP packet's headers, read into plain fields. */
#pragma once

#include <linux/icmpv6.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "inspection.h"
#include "shared.h"

#define IPV4_OFFSET 0x1fff
#define IPV4_MORE 0x2000
#define IPV6_OFFSET 0xfff8
#define IPV6_MORE 0x0001
#define JUMBO_BEFORE_TCP 0x0600c204
#define JUMBO_SIZE 8

#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length; /* in words, in the upper half */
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
	struct segment segment; /* of other protocols, only the payload's place is set */
	__u32 datagram;         /* the id that its fragments share */
	__u8 protocol;
	__u8 icmp_type;
	__u8 options; /* has IP options or extension headers, which can reroute it */
	__u8 hop_limit;
	__u8 fragment;
	__u8 ipv6;
	__u8 pad[2];
};

INLINE bool packet_is_echo(const struct packet *packet)
{
	return (packet->protocol == IPPROTO_ICMP && packet->icmp_type == ICMP_ECHO_REQUEST) ||
	       (packet->protocol == IPPROTO_ICMPV6 && packet->icmp_type == ICMPV6_ECHO_REQUEST);
}

INLINE bool packet_is_echo_reply(const struct packet *packet)
{
	return packet->icmp_type == (packet->ipv6 ? ICMPV6_ECHO_REPLY : ICMP_ECHO_REPLY);
}

/* An MLD report, which is ICMPv6 behind a router alert, to a group of the link. */
INLINE bool packet_is_listener_report(const struct __sk_buff *skb, const struct packet *packet)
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

/* BIG TCP puts a length that does not fit into the header in a hop-by-hop option. */
INLINE bool is_jumbo(const struct __sk_buff *skb, const struct ipv6hdr *ip, __u32 at)
{
	__be32 start = 0;

	return ip->nexthdr == IPPROTO_HOPOPTS && !ip->payload_len && skb->gso_size &&
	       !bpf_skb_load_bytes(skb, at, &start, sizeof(start)) &&
	       start == BE32(JUMBO_BEFORE_TCP);
}

INLINE enum fragment fragment_kind(bool has_offset, bool more)
{
	if (has_offset)
		return more ? FRAGMENT_MIDDLE : FRAGMENT_LAST;
	return more ? FRAGMENT_FIRST : FRAGMENT_NONE;
}

/* These return the offset of the next header, or zero. The first two leave the packet's end in its
 * segment's size, since a frame may be padded. */

INLINE __u32 read_ipv4(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	struct iphdr ip;

	if (bpf_skb_load_bytes(skb, at, &ip, sizeof(ip)) || ip.version != 4 || ip.ihl < 5)
		return 0;
	packet->from.address = address_from_ipv4(ip.saddr);
	packet->to.address = address_from_ipv4(ip.daddr);
	packet->protocol = ip.protocol;
	packet->hop_limit = ip.ttl;
	packet->options = ip.ihl > 5;
	packet->datagram = ip.id;
	packet->fragment =
		fragment_kind(BE16(ip.frag_off) & IPV4_OFFSET, BE16(ip.frag_off) & IPV4_MORE);
	packet->segment.size = at + BE16(ip.tot_len);
	return at + ip.ihl * 4;
}

INLINE __u32 read_fragment_header(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	struct {
		__u8 next, reserved;
		__be16 offset;
		__be32 id;
	} header;

	if (bpf_skb_load_bytes(skb, at, &header, sizeof(header)))
		return 0;
	packet->protocol = header.next;
	packet->datagram = header.id;
	packet->fragment =
		fragment_kind(BE16(header.offset) & IPV6_OFFSET, BE16(header.offset) & IPV6_MORE);
	return at + sizeof(header);
}

INLINE __u32 read_ipv6(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	struct ipv6hdr ip;

	if (bpf_skb_load_bytes(skb, at, &ip, sizeof(ip)) || ip.version != 6)
		return 0;
	at += sizeof(ip);
	__builtin_memcpy(packet->from.address.words, &ip.saddr, sizeof(ip.saddr));
	__builtin_memcpy(packet->to.address.words, &ip.daddr, sizeof(ip.daddr));
	packet->protocol = ip.nexthdr;
	packet->hop_limit = ip.hop_limit;
	packet->segment.size = at + BE16(ip.payload_len);
	if (is_jumbo(skb, &ip, at)) {
		packet->protocol = IPPROTO_TCP;
		return at + JUMBO_SIZE;
	}
	if (ip.nexthdr == IPPROTO_FRAGMENT)
		at = read_fragment_header(skb, at, packet);

	/* A mapped address on the wire would be judged as what it is not. */
	packet->options =
		packet->protocol == IPPROTO_HOPOPTS || packet->protocol == IPPROTO_ROUTING ||
		packet->protocol == IPPROTO_FRAGMENT || packet->protocol == IPPROTO_DSTOPTS ||
		address_is_ipv4(&packet->to.address);
	return at;
}

INLINE __u32 read_transport(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	struct tcp_header header;

	if (packet->protocol == IPPROTO_ICMP || packet->protocol == IPPROTO_ICMPV6)
		return bpf_skb_load_bytes(skb, at, &packet->icmp_type, 1) ? 0 : at;
	if (packet->protocol == IPPROTO_UDP) {
		if (bpf_skb_load_bytes(skb, at, &header, 8))
			return 0;
		at += 8;
	} else if (packet->protocol == IPPROTO_TCP) {
		if (bpf_skb_load_bytes(skb, at, &header, sizeof(header)) || header.length >> 4 < 5)
			return 0;
		packet->segment.sequence = BE32(header.sequence);
		packet->segment.acknowledged = BE32(header.acknowledged);
		packet->segment.flags = header.flags;
		at += (header.length >> 4) * 4;
	} else {
		return at;
	}
	packet->from.port = BE16(header.source);
	packet->to.port = BE16(header.destination);
	return at;
}

/* Reads the packet whose IP header is at `at`. False if it is cut short. */
INLINE bool packet_read(struct __sk_buff *skb, __u32 at, bool ipv6, struct packet *packet)
{
	__builtin_memset(packet, 0, sizeof(*packet));
	packet->ipv6 = ipv6;
	at = ipv6 ? read_ipv6(skb, at, packet) : read_ipv4(skb, at, packet);
	if (at && packet->fragment <= FRAGMENT_FIRST)
		at = read_transport(skb, at, packet);

	/* What is yet to be segmented goes out whole, whatever its header says. */
	__u32 end = skb->gso_size ? READ_ONCE(skb->len) : packet->segment.size;

	if (!at || at > end || end > skb->len)
		return false;
	packet->segment.offset = at;
	packet->segment.size = end - at;
	return true;
}

/* The same, out of line, with the family that the frame or the socket gives. */
int packet_parse(struct __sk_buff *skb, __u32 at, struct packet *packet);

INLINE bool packet_is_bare_reset(const struct packet *packet)
{
	return packet->protocol == IPPROTO_TCP && packet->segment.flags & TCP_RST &&
	       !packet->segment.size;
}

/* Copies 1 to `limit` bytes. */
INLINE bool skb_copy(const struct __sk_buff *skb, __u32 offset, void *out, __u32 size, __u32 limit)
{
	__u64 last = (__u64)size - 1;

	if (__builtin_constant_p(size))
		return !bpf_skb_load_bytes(skb, offset, out, size);
	barrier_var(last); /* older verifiers follow only the simplest of bounds */
	if (last >= limit)
		return false;
	barrier_var(last);
	return !bpf_skb_load_bytes(skb, offset, out, last + 1);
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

	request->size = skb_copy(skb, at, request->query, size, MAX_QUERY) ? size : 0;
}
