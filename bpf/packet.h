/* An IP packet's headers, read into plain fields. */
#pragma once

#include <linux/icmpv6.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/ipv6.h>

#include "shared.h"

#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

enum tcp_flag {
	TCP_FIN = 0x01,
	TCP_SYN = 0x02,
	TCP_RST = 0x04,
	TCP_ACK = 0x10,
	TCP_URG = 0x20,
};

struct tcp_header {
	__be16 source, destination;
	__be32 sequence, acknowledged;
	__u8 length; /* in words, in the upper half */
	__u8 flags;
	__be16 window, checksum, urgent;
};

struct packet {
	struct endpoint from, to;
	__u32 sequence, acknowledged;
	__u32 payload; /* its offset */
	__u32 size;    /* of the payload */
	__u8 protocol;
	__u8 flags;   /* TCP's, or the ICMP type */
	__u8 options; /* has IP options or extension headers, which can reroute it */
	__u8 hop_limit;
	__u8 pad[4];
};

INLINE bool packet_is_echo(const struct packet *packet)
{
	return (packet->protocol == IPPROTO_ICMP && packet->flags == ICMP_ECHO_REQUEST) ||
	       (packet->protocol == IPPROTO_ICMPV6 && packet->flags == ICMPV6_ECHO_REQUEST);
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
		return bpf_skb_load_bytes(skb, at, &packet->flags, 1) ? 0 : at;
	if (packet->protocol == IPPROTO_UDP) {
		if (bpf_skb_load_bytes(skb, at, &header, 8))
			return 0;
		at += 8;
	} else if (packet->protocol == IPPROTO_TCP) {
		if (bpf_skb_load_bytes(skb, at, &header, sizeof(header)) || header.length >> 4 < 5)
			return 0;
		packet->sequence = BE32(header.sequence);
		packet->acknowledged = BE32(header.acknowledged);
		packet->flags = header.flags;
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
	packet->payload = at;
	packet->size = skb->len - at;
	return true;
}

INLINE bool packet_is_bare_reset(const struct packet *packet)
{
	return packet->protocol == IPPROTO_TCP && packet->flags & TCP_RST && !packet->size;
}

/* Copies the start of the payload, and returns how much. */
INLINE __u16 packet_copy(struct __sk_buff *skb, const struct packet *packet, __u8 out[MAX_QUERY])
{
	__u64 last = (__u64)packet->size - 1;

	barrier_var(last); /* older verifiers follow only the simplest of bounds */
	if (last >= MAX_QUERY)
		last = MAX_QUERY - 1;
	barrier_var(last);
	return bpf_skb_load_bytes(skb, packet->payload, out, last + 1) ? 0 : last + 1;
}

INLINE const __u8 *skb_start(const struct __sk_buff *skb)
{
	return (const __u8 *)(long)skb->data;
}

INLINE const __u8 *skb_end(const struct __sk_buff *skb)
{
	return (const __u8 *)(long)skb->data_end;
}
