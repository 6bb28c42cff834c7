/* An IP packet's headers, read into plain fields. */
#pragma once

#include <linux/icmpv6.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "inspection.h"
#include "shared.h"

#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length; /* in words, in the upper half */
	__u8 flags;
	__be16 window, checksum, urgent;
};

struct packet {
	struct endpoint from, to;
	struct segment segment; /* of other protocols, only the payload's place is set */
	__u8 protocol;
	__u8 icmp_type;
	__u8 options; /* has IP options or extension headers, which can reroute it */
	__u8 hop_limit;
};

INLINE bool packet_is_echo(const struct packet *packet)
{
	return (packet->protocol == IPPROTO_ICMP && packet->icmp_type == ICMP_ECHO_REQUEST) ||
	       (packet->protocol == IPPROTO_ICMPV6 && packet->icmp_type == ICMPV6_ECHO_REQUEST);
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
INLINE bool is_jumbo(const struct ipv6hdr *ip, __u32 size)
{
	return ip->nexthdr == IPPROTO_HOPOPTS && !ip->payload_len && size > 0xffff;
}

/* These return the offset of the next header, or zero. */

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
	return at + ip.ihl * 4;
}

INLINE __u32 read_ipv6(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	struct ipv6hdr ip;

	if (bpf_skb_load_bytes(skb, at, &ip, sizeof(ip)) || ip.version != 6)
		return 0;
	__builtin_memcpy(packet->from.address.words, &ip.saddr, sizeof(ip.saddr));
	__builtin_memcpy(packet->to.address.words, &ip.daddr, sizeof(ip.daddr));
	packet->protocol = ip.nexthdr;
	packet->hop_limit = ip.hop_limit;
	if (is_jumbo(&ip, skb->len)) {
		packet->protocol = IPPROTO_TCP;
		return at + sizeof(ip) + 8;
	}
	packet->options = ip.nexthdr == IPPROTO_HOPOPTS || ip.nexthdr == IPPROTO_ROUTING ||
	                  ip.nexthdr == IPPROTO_FRAGMENT || ip.nexthdr == IPPROTO_DSTOPTS;
	return at + sizeof(ip);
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
	at = ipv6 ? read_ipv6(skb, at, packet) : read_ipv4(skb, at, packet);
	at = at ? read_transport(skb, at, packet) : 0;
	if (!at || at > skb->len)
		return false;
	packet->segment.offset = at;
	packet->segment.size = skb->len - at;
	return true;
}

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
