/* Rewrites a guest's TCP segment into a reset. */
#include "link/link.h"

#define HOP_LIMIT 64

INLINE __u16 fold(__u32 sum)
{
	sum = (sum & 0xffff) + (sum >> 16);
	return ~(sum + (sum >> 16));
}

INLINE long write_ipv4(struct __sk_buff *skb, const struct address *from, const struct address *to)
{
	struct iphdr ip = { .version = 4,
		            .ihl = sizeof(ip) / 4,
		            .tot_len = BE16(sizeof(ip) + sizeof(struct tcp_header)),
		            .ttl = HOP_LIMIT,
		            .protocol = IPPROTO_TCP,
		            .saddr = from->words[3],
		            .daddr = to->words[3] };

	ip.check = fold(bpf_csum_diff(NULL, 0, (void *)&ip, sizeof(ip), 0));
	return bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

INLINE long write_ipv6(struct __sk_buff *skb, const struct address *from, const struct address *to)
{
	struct ipv6hdr ip = { .version = 6,
		              .payload_len = BE16(sizeof(struct tcp_header)),
		              .nexthdr = IPPROTO_TCP,
		              .hop_limit = HOP_LIMIT };

	__builtin_memcpy(&ip.saddr, from->words, sizeof(ip.saddr));
	__builtin_memcpy(&ip.daddr, to->words, sizeof(ip.daddr));
	return bpf_skb_store_bytes(skb, ETH_HLEN, &ip, sizeof(ip), 0);
}

/* Writes the TCP header and its checksum. With checksum offload (CHECKSUM_PARTIAL), the field must
 * hold only the pseudo-header's sum. bpf_l4_csum_replace() handles both cases if the pseudo-header
 * and the header are added separately. The ffff of a mapped address does not change the sum. */
INLINE long write_tcp(struct __sk_buff *skb, __u32 at, struct tcp_header *tcp,
                      const struct packet *packet)
{
	__u32 field = at + offsetof(struct tcp_header, checksum);
	__u32 pseudo = BE32(IPPROTO_TCP + sizeof(*tcp));

	pseudo = bpf_csum_diff(NULL, 0, (void *)&packet->from.address, sizeof(struct address),
	                       pseudo);
	pseudo =
		bpf_csum_diff(NULL, 0, (void *)&packet->to.address, sizeof(struct address), pseudo);
	return bpf_skb_store_bytes(skb, at, tcp, sizeof(*tcp), 0) ||
	       bpf_l4_csum_replace(skb, field, 0, pseudo, BPF_F_PSEUDO_HDR) ||
	       bpf_l4_csum_replace(skb, field, 0,
	                           (__u32)bpf_csum_diff(NULL, 0, (void *)tcp, sizeof(*tcp), 0), 0);
}

INLINE long swap_ethernet(struct __sk_buff *skb)
{
	struct ethernet_addresses old;

	return bpf_skb_load_bytes(skb, 0, &old, sizeof(old)) ||
	       bpf_skb_store_bytes(skb, 0, old.guest, ETH_ALEN, 0) ||
	       bpf_skb_store_bytes(skb, ETH_ALEN, old.gateway, ETH_ALEN, 0);
}

/* Each call swaps the MAC addresses, so the reset for the guest must be written before the one for
 * the server. */
GLOBAL int reset_write(struct __sk_buff *skb, const struct packet *packet, enum direction direction)
{
	if (!packet)
		return false;

	const struct segment *segment = &packet->segment;
	const struct endpoint *from = direction == TO_GUEST ? &packet->to : &packet->from;
	const struct endpoint *to = direction == TO_GUEST ? &packet->from : &packet->to;
	__u32 at = ETH_HLEN + (packet->ipv6 ? sizeof(struct ipv6hdr) : sizeof(struct iphdr));
	struct tcp_header tcp = { .source = BE16(from->port),
		                  .destination = BE16(to->port),
		                  .length = sizeof(tcp) / 4 << 4,
		                  .flags = TCP_RST };

	if (direction == FROM_GUEST) {
		tcp.sequence = BE32(segment->sequence);
	} else if (segment->flags & TCP_ACK) {
		tcp.sequence = BE32(segment->acknowledged);
	} else {
		tcp.acknowledged = BE32(segment->sequence + 1);
		tcp.flags |= TCP_ACK;
	}
	return !bpf_skb_change_tail(skb, at + sizeof(tcp), 0) && !swap_ethernet(skb) &&
	       !(packet->ipv6 ? write_ipv6(skb, &from->address, &to->address)
	                      : write_ipv4(skb, &from->address, &to->address)) &&
	       !write_tcp(skb, at, &tcp, packet);
}
