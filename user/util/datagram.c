#include "util/datagram.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <string.h>

#include "address.h"

static __u32 sum_bytes(__u32 sum, const void *start, size_t size)
{
	const __u8 *bytes = start;

	for (size_t i = 0; i < size; i++)
		sum += i % 2 ? bytes[i] : bytes[i] << 8;
	return sum;
}

static __be16 checksum(__u32 sum)
{
	while (sum >> 16)
		sum = (sum & 0xffff) + (sum >> 16);
	return htons(~sum & 0xffff ?: 0xffff);
}

static __u8 *put_ipv4(__u8 *out, const struct address *from, const struct address *to, size_t size)
{
	struct iphdr ip = { .version = 4,
		            .ihl = sizeof(ip) / 4,
		            .tot_len = htons(sizeof(ip) + size),
		            .ttl = ANSWER_HOP_LIMIT,
		            .protocol = IPPROTO_UDP,
		            .saddr = from->words[3],
		            .daddr = to->words[3] };

	ip.check = checksum(sum_bytes(0, &ip, sizeof(ip)));
	return mempcpy(out, &ip, sizeof(ip));
}

static __u8 *put_ipv6(__u8 *out, const struct address *from, const struct address *to, size_t size)
{
	struct ip6_hdr ip = { .ip6_flow = htonl(6 << 28),
		              .ip6_plen = htons(size),
		              .ip6_nxt = IPPROTO_UDP,
		              .ip6_hlim = ANSWER_HOP_LIMIT };

	memcpy(&ip.ip6_src, from, sizeof(*from));
	memcpy(&ip.ip6_dst, to, sizeof(*to));
	return mempcpy(out, &ip, sizeof(ip));
}

size_t datagram_build(__u8 *out, const struct endpoint *from, const struct endpoint *to,
                      const void *payload, size_t size)
{
	size_t length = sizeof(struct udphdr) + size;
	struct udphdr udp = { .source = htons(from->port),
		              .dest = htons(to->port),
		              .len = htons(length) };
	__u8 *end = (address_is_ipv4(&to->address) ? put_ipv4 : put_ipv6)(out, &from->address,
	                                                                  &to->address, length);

	/* The ffff of a mapped address adds nothing to a sum in one's complement. */
	__u32 sum = sum_bytes(IPPROTO_UDP + length, &from->address, sizeof(from->address));

	sum = sum_bytes(sum_bytes(sum, &to->address, sizeof(to->address)), &udp, sizeof(udp));
	udp.check = checksum(sum_bytes(sum, payload, size));
	end = mempcpy(mempcpy(end, &udp, sizeof(udp)), payload, size);
	return end - out;
}
