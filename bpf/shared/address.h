/* IP addresses: their families, the canonical form in which rules match them, and the private
 * guard. This header also compiles for the host.
 *
 * The private guard keeps broad rules away from private, loopback, link-local, multicast and cloud
 * metadata addresses. A prefix rule allows such an address only if the rule lies wholly inside the
 * guarded range, and a name rule only with `private: true`. No name rule allows a metadata
 * address. */
#pragma once

#include "shared/portable.h"
#include "shared/postern.h"

#define IPV4(a, b, c, d) ((__u32)(a) << 24 | (b) << 16 | (c) << 8 | (d))

INLINE struct address address_from_ipv4(__be32 ipv4)
{
	return (struct address){ .words = { 0, 0, BE32(0xffff), ipv4 } };
}

INLINE bool address_is_ipv4(const struct address *address)
{
	return !address->halves[0] && address->words[2] == BE32(0xffff);
}

INLINE bool address_equal(const struct address *one, const struct address *other)
{
	return !((one->halves[0] ^ other->halves[0]) | (one->halves[1] ^ other->halves[1]));
}

INLINE bool address_is_unspecified(const struct address *address)
{
	return address_is_ipv4(address) ? !address->words[3]
	                                : !(address->halves[0] | address->halves[1]);
}

INLINE bool address_is_loopback(const struct address *address)
{
	if (address_is_ipv4(address))
		return address->bytes[12] == 127;
	return !address->halves[0] && !address->words[2] && address->words[3] == BE32(1);
}

/* The canonical form of a NAT64 or 6to4 address is the IPv4 address inside it. */
INLINE struct address address_canonical(const struct address *address)
{
	__u32 head = BE32(address->words[0]);

	if (head == 0x0064ff9b && !address->words[1] && !address->words[2])
		return address_from_ipv4(address->words[3]);
	if (head >> 16 == 0x2002)
		return address_from_ipv4(BE32(head << 16 | BE32(address->words[1]) >> 16));
	return *address;
}

INLINE struct address address_of_alias(struct alias alias, bool ipv6)
{
	__u32 number = alias.bytes[0] << 16 | alias.bytes[1] << 8 | alias.bytes[2];

	if (ipv6)
		return (struct address){ .words = { BE32(ALIAS_IPV6_NETWORK), 0, 0,
			                            BE32(number) } };
	return address_from_ipv4(BE32(ALIAS_IPV4_NETWORK | number));
}

INLINE struct alias alias_of(const struct address *address)
{
	return (struct alias){ { address->bytes[13], address->bytes[14], address->bytes[15] } };
}

/* The functions below take canonical addresses. */

INLINE bool is_metadata_ipv4(__u32 ip)
{
	return ip == IPV4(169, 254, 169, 254) || /* most clouds */
	       ip == IPV4(169, 254, 169, 252) || /* GKE Workload Identity */
	       ip == IPV4(169, 254, 170, 2) ||   /* Amazon ECS */
	       ip == IPV4(169, 254, 170, 23) ||  /* Amazon EKS Pod Identity */
	       ip == IPV4(169, 254, 0, 23) ||    /* Tencent */
	       ip == IPV4(169, 254, 42, 42) ||   /* Scaleway */
	       ip == IPV4(168, 63, 129, 16) ||   /* Azure WireServer */
	       ip == IPV4(100, 100, 100, 200) || /* Alibaba */
	       ip == IPV4(100, 96, 0, 96) ||     /* Volcengine */
	       ip == IPV4(192, 0, 0, 192);       /* Oracle Classic */
}

INLINE bool ipv6_is(const struct address *address, __u32 first, __u32 second, __u32 last)
{
	return !((address->words[0] ^ BE32(first)) | (address->words[1] ^ BE32(second)) |
	         address->words[2] | (address->words[3] ^ BE32(last)));
}

/* Where clouds serve instance metadata and credentials. docs/policy.md gives the sources. */
INLINE bool address_is_metadata(const struct address *address)
{
	if (address_is_ipv4(address))
		return is_metadata_ipv4(BE32(address->words[3]));
	return address->words[0] == BE32(0xfd000ec2) ||       /* AWS: all of fd00:ec2::/32 */
	       ipv6_is(address, 0xfd2000ce, 0, 0x254) ||      /* Google */
	       ipv6_is(address, 0xfd0000c1, 0, 0xa9fea9fe) || /* Oracle */
	       ipv6_is(address, 0xfd000042, 0, 0x42) ||       /* Scaleway */
	       ipv6_is(address, 0xfd00a9fe, 0xa9fe0000, 1) || /* Akamai */
	       ipv6_is(address, 0xfd000100, 0, 0x01000200) || /* Alibaba */
	       ipv6_is(address, 0xfe800000, 0, 0xa9fea9fe);   /* OpenStack, Hetzner */
}

/* Returns early, because or-ing the lengths would make the verifier follow every combination of
 * ranges. */
#define RETURN_LENGTH_IF_WITHIN(word, base, length)                                                \
	do {                                                                                       \
		if (!(((word) ^ (base)) >> (32 - (length))))                                       \
			return length;                                                             \
	} while (0)

INLINE __u32 guard_length_ipv4(__u32 ip)
{
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(0, 0, 0, 0), 8);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(10, 0, 0, 0), 8);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(100, 64, 0, 0), 10);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(127, 0, 0, 0), 8);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(169, 254, 0, 0), 16);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(172, 16, 0, 0), 12);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(192, 0, 0, 0), 24);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(192, 168, 0, 0), 16);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(198, 18, 0, 0), 15);
	RETURN_LENGTH_IF_WITHIN(ip, IPV4(224, 0, 0, 0), 3);
	return 0;
}

INLINE __u32 guard_length_ipv6(const struct address *address)
{
	__u32 head = BE32(address->words[0]);

	if (address_is_unspecified(address) || address_is_loopback(address))
		return ADDRESS_BITS;
	/* 64:ff9b:1::/48 is a site's own NAT64, with the IPv4 address at an unknown place. */
	if (head == 0x0064ff9b && BE32(address->words[1]) >> 16 == 1)
		return 48;
	RETURN_LENGTH_IF_WITHIN(head, 0xfc000000, 7);
	RETURN_LENGTH_IF_WITHIN(head, 0xfe800000, 10);
	RETURN_LENGTH_IF_WITHIN(head, 0xfec00000, 10);
	RETURN_LENGTH_IF_WITHIN(head, 0xff000000, 8);
	RETURN_LENGTH_IF_WITHIN(head, 0x20010000, 32); /* Teredo */
	return 0;
}

/* Returns the prefix length of the private range that holds the address, or zero. */
INLINE __u32 private_range_length(const struct address *address)
{
	if (!address_is_ipv4(address))
		return guard_length_ipv6(address);

	__u32 length = guard_length_ipv4(BE32(address->words[3]));

	return length ? IPV4_PREFIX + length : 0;
}

/* Returns the prefix length of the guarded range that holds the address, or zero if the address is
 * public. A rule that covers the address lies wholly inside that range exactly when its prefix is
 * at least as long. Each metadata address is a range of its own. */
INLINE __u32 guard_length(const struct address *address)
{
	return address_is_metadata(address) ? ADDRESS_BITS : private_range_length(address);
}
