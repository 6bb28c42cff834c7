/* Parses a packet's IP and transport headers. A guest controls every byte of them. */
#include "packet.h"

#define IPV6_OFFSET 0xfff8
#define IPV6_MORE 0x0001
#define JUMBO_BEFORE_TCP 0x0600c204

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

/* Each read_*() returns the offset of the next header, or zero on error. Because a frame may be
 * padded, read_ipv4() and read_ipv6() leave the offset of the IP packet's end in `segment.size`. */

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
	packet->fragment_id = ip.id;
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
	packet->fragment_id = header.id;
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

	/* An IPv4-mapped destination in an IPv6 header would be evaluated as IPv4, so it is treated
	 * like an extension header. */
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

GLOBAL int packet_parse(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	bool ipv6 = skb->protocol == BE16(ETH_P_IPV6);

	if (!packet)
		return false;
	__builtin_memset(packet, 0, sizeof(*packet));
	packet->ipv6 = ipv6;
	at = ipv6 ? read_ipv6(skb, at, packet) : read_ipv4(skb, at, packet);
	if (at && packet->fragment <= FRAGMENT_FIRST)
		at = read_transport(skb, at, packet);

	/* A GSO packet is sent in full, whatever length its IP header gives. */
	__u32 end = skb->gso_size ? READ_ONCE(skb->len) : packet->segment.size;

	if (!at || at > end || end > skb->len)
		return false;
	packet->segment.offset = at;
	packet->segment.size = end - at;
	return true;
}
