/* The steady path of the link hooks: a plain TCP segment in the middle of a connection. Anything
 * else, and any doubt, is left to the full path. */
#pragma once

#include "link/link.h"

#define TCP_NEWS (TCP_SYN | TCP_FIN | TCP_RST | TCP_URG)

/* Reads the headers in place. NULL unless the frame is such a segment. */
INLINE const struct tcp_header *midstream_read(const struct __sk_buff *skb, struct address *from,
                                               struct address *to)
{
	const struct iphdr *ipv4 = (const void *)(skb_start(skb) + ETH_HLEN);
	const struct ipv6hdr *ipv6 = (const void *)ipv4;
	const struct tcp_header *tcp;

	if (skb->protocol == BE16(ETH_P_IP)) {
		tcp = (const void *)(ipv4 + 1);
		if ((const __u8 *)(tcp + 1) > skb_end(skb) || ipv4->version != 4 ||
		    ipv4->ihl != 5 || ipv4->protocol != IPPROTO_TCP ||
		    ipv4->frag_off & BE16(IPV4_OFFSET | IPV4_MORE))
			return NULL;
		*from = address_from_ipv4(ipv4->saddr);
		*to = address_from_ipv4(ipv4->daddr);
	} else {
		tcp = (const void *)(ipv6 + 1);
		if (skb->protocol != BE16(ETH_P_IPV6) || (const __u8 *)(tcp + 1) > skb_end(skb) ||
		    ipv6->version != 6 || ipv6->nexthdr != IPPROTO_TCP)
			return NULL;
		__builtin_memcpy(from->words, &ipv6->saddr, sizeof(*from));
		__builtin_memcpy(to->words, &ipv6->daddr, sizeof(*to));
		if (address_is_ipv4(to))
			return NULL;
	}
	return (tcp->flags & (TCP_NEWS | TCP_ACK)) == TCP_ACK && !skb->vlan_present ? tcp : NULL;
}

INLINE bool flow_is_steady(const struct link_flow *flow)
{
	return flow->has_sent[FROM_GUEST] && flow->has_sent[TO_GUEST] &&
	       !flow->ending[FROM_GUEST] && !flow->ending[TO_GUEST] && !flow->admission.checks;
}

/* True if the frame has been charged and may leave. */
OUTLINE bool midstream_leaves(struct __sk_buff *skb, struct slot *slot, __u64 word)
{
	struct link_key key = { .link = skb->cb[LINK_ID], .protocol = IPPROTO_TCP };
	const struct tcp_header *tcp = midstream_read(skb, &key.guest, &key.remote);

	if (!tcp || slot->precharged || skb->cb[LINK_FLAGS] & LINK_INNER)
		return false;
	key.guest_port = BE16(tcp->source);
	key.remote_port = BE16(tcp->destination);

	struct link_flow *flow = bpf_map_lookup_elem(&link_flows, &key);

	if (!flow || flow->admission.role != ROLE_OUTBOUND || !flow_is_steady(flow) ||
	    flow->admission.refused || !admission_is_current(&flow->admission, slot, word) ||
	    !budget_charge(slot, skb->len - ETH_HLEN))
		return false;
	flow->acknowledged = BE32(tcp->acknowledged);
	flow_touch(flow, FROM_GUEST);
	return true;
}

/* True if there is nothing to note of the frame. The guest's own segments keep its flow fresh. */
OUTLINE bool midstream_arrives(const struct __sk_buff *skb)
{
	struct link_key key = { .link = skb->cb[LINK_ID], .protocol = IPPROTO_TCP };
	const struct tcp_header *tcp = midstream_read(skb, &key.remote, &key.guest);

	if (!tcp)
		return false;
	key.guest_port = BE16(tcp->destination);
	key.remote_port = BE16(tcp->source);

	const struct link_flow *flow = bpf_map_lookup_elem(&link_flows, &key);

	return !flow || flow_is_steady(flow);
}
