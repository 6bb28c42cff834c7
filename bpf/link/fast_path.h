/* The fast path of the link hooks, for a plain TCP segment of an established connection. Every
 * other frame takes the slow path. */
#pragma once

#include "link/link.h"

#define TCP_CONTROL_FLAGS (TCP_SYN | TCP_FIN | TCP_RST | TCP_URG)

/* Reads the headers by direct packet access. Returns NULL unless the frame is an unfragmented TCP
 * segment with ACK set, and with no control flag, IP option or VLAN tag. */
INLINE const struct tcp_header *fast_path_parse(const struct __sk_buff *skb, struct address *from,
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
	return (tcp->flags & (TCP_CONTROL_FLAGS | TCP_ACK)) == TCP_ACK && !skb->vlan_present ? tcp
	                                                                                     : NULL;
}

INLINE bool flow_is_established(const struct link_flow *flow)
{
	return flow->has_sent[FROM_GUEST] && flow->has_sent[TO_GUEST] &&
	       !flow->ending[FROM_GUEST] && !flow->ending[TO_GUEST] && !flow->admission.checks;
}

/* Returns true if the frame may leave on its cached verdict, and has been charged to the budget
 * and its meter. `key` is scratch space, which keeps this stack frame small. */
OUTLINE bool fast_path_from_guest(struct __sk_buff *skb, struct slot *slot, __u64 word,
                                  struct link_key *key)
{
	*key = (struct link_key){ .link = skb->cb[LINK_ID], .protocol = IPPROTO_TCP };

	const struct tcp_header *tcp = fast_path_parse(skb, &key->guest, &key->remote);

	if (!tcp || slot->precharged || skb->cb[LINK_FLAGS] & LINK_INNER)
		return false;
	key->guest_port = BE16(tcp->source);
	key->remote_port = BE16(tcp->destination);

	struct link_flow *flow = bpf_map_lookup_elem(&link_flows, key);

	if (!flow || flow->admission.role != ROLE_OUTBOUND || !flow_is_established(flow) ||
	    flow->admission.refused || flow->admission.steered ||
	    !admission_is_current(&flow->admission, slot, word) ||
	    !budget_charge(slot, skb->len - ETH_HLEN))
		return false;
	flow->acknowledged = BE32(tcp->acknowledged);
	flow_touch(flow, FROM_GUEST);
	meter_add(flow->slot, &key->remote,
	          METER_LABEL(SERVICE(PROTO_TCP, key->remote_port), flow->admission.audit_passed),
	          admission_meter_name(&flow->admission), skb->len - ETH_HLEN);
	return true;
}

/* Returns true if the frame changes no conntrack state. The guest's own segments refresh the
 * entry's idle time. */
OUTLINE bool fast_path_to_guest(const struct __sk_buff *skb)
{
	struct link_key key = { .link = skb->cb[LINK_ID], .protocol = IPPROTO_TCP };
	const struct tcp_header *tcp = fast_path_parse(skb, &key.remote, &key.guest);

	if (!tcp)
		return false;
	key.guest_port = BE16(tcp->destination);
	key.remote_port = BE16(tcp->source);

	const struct link_flow *flow = bpf_map_lookup_elem(&link_flows, &key);

	return !flow || flow_is_established(flow);
}
