#include "util/wire.h"

#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <netinet/udp.h>
#include <string.h>

#include "shared/address.h"

static __u32 sum_bytes(__u32 sum, const void *start, size_t size)
{
	const __u8 *at = start;

	for (__be16 word; size > 1; size -= 2, at += 2) {
		memcpy(&word, at, sizeof(word));
		sum += ntohs(word);
	}
	return size ? sum + (at[0] << 8) : sum;
}

static __be16 checksum(__u32 sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htons(~sum & 0xffff ?: 0xffff);
}

static __u8 *put_ip(__u8 *out, const struct address *from, const struct address *to, __u8 protocol,
                    size_t size)
{
	struct iphdr ipv4 = { .version = 4,
		              .ihl = sizeof(ipv4) / 4,
		              .tot_len = htons(sizeof(ipv4) + size),
		              .ttl = ANSWER_HOP_LIMIT,
		              .protocol = protocol,
		              .saddr = from->words[3],
		              .daddr = to->words[3] };
	struct ip6_hdr ipv6 = { .ip6_flow = htonl(6 << 28),
		                .ip6_plen = htons(size),
		                .ip6_nxt = protocol,
		                .ip6_hlim = ANSWER_HOP_LIMIT };

	if (address_is_ipv4(to)) {
		ipv4.check = checksum(sum_bytes(0, &ipv4, sizeof(ipv4)));
		return mempcpy(out, &ipv4, sizeof(ipv4));
	}
	memcpy(&ipv6.ip6_src, from, sizeof(*from));
	memcpy(&ipv6.ip6_dst, to, sizeof(*to));
	return mempcpy(out, &ipv6, sizeof(ipv6));
}

struct transport {
	__u8 protocol;
	void *header;
	size_t size;
	__be16 *checksum; /* in the header */
};

static size_t put_packet(__u8 *out, const struct address *from, const struct address *to,
                         struct transport transport, const void *payload, size_t size)
{
	size_t length = transport.size + size;
	__u8 *end = put_ip(out, from, to, transport.protocol, length);
	__u32 sum = sum_bytes(sum_bytes(0, transport.header, transport.size), payload, size);

	/* The ffff of a mapped address adds nothing to a sum in one's complement. */
	if (transport.protocol != IPPROTO_ICMP)
		sum = sum_bytes(sum_bytes(sum + transport.protocol + length, from, sizeof(*from)),
		                to, sizeof(*to));
	*transport.checksum = checksum(sum);
	end = mempcpy(end, transport.header, transport.size);
	return (__u8 *)mempcpy(end, payload, size) - out;
}

size_t wire_datagram(__u8 *out, const struct endpoint *from, const struct endpoint *to,
                     const void *payload, size_t size)
{
	struct udphdr udp = { .source = htons(from->port),
		              .dest = htons(to->port),
		              .len = htons(sizeof(udp) + size) };

	return put_packet(out, &from->address, &to->address,
	                  (struct transport){ IPPROTO_UDP, &udp, sizeof(udp), &udp.check }, payload,
	                  size);
}

size_t wire_reset(__u8 *out, const struct endpoint *from, const struct endpoint *to, __u32 sequence)
{
	struct tcphdr tcp = { .source = htons(from->port),
		              .dest = htons(to->port),
		              .seq = htonl(sequence),
		              .doff = sizeof(tcp) / 4,
		              .rst = 1 };

	return put_packet(out, &from->address, &to->address,
	                  (struct transport){ IPPROTO_TCP, &tcp, sizeof(tcp), &tcp.check }, "", 0);
}

size_t wire_prohibited(__u8 *out, const struct address *from, const struct address *to,
                       const void *quote, size_t size)
{
	bool ipv4 = address_is_ipv4(to);
	struct icmphdr icmp = { .type = ipv4 ? ICMP_DEST_UNREACH : ICMP6_DST_UNREACH,
		                .code = ipv4 ? ICMP_PKT_FILTERED : ICMP6_DST_UNREACH_ADMIN };

	return put_packet(out, from, to,
	                  (struct transport){ ipv4 ? IPPROTO_ICMP : IPPROTO_ICMPV6, &icmp,
	                                      sizeof(icmp), &icmp.checksum },
	                  quote, size);
}
