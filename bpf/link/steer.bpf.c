/* NAT between a guest and the gateway: see `struct alias`. The host's routes and firewall never see
 * these frames. They are redirected from the link to a veth of the daemon's, and back. */
#include "link/link.h"

#define ALIAS_ATTEMPTS 4

enum end {
	END_SOURCE,
	END_DESTINATION,
};

/* The only extension header that gets this far is that of BIG TCP. */
INLINE __u32 tcp_offset(const struct __sk_buff *skb, bool ipv6)
{
	__u8 next = 0;

	if (!ipv6)
		return ETH_HLEN + sizeof(struct iphdr);
	bpf_skb_load_bytes(skb, ETH_HLEN + offsetof(struct ipv6hdr, nexthdr), &next, 1);
	return ETH_HLEN + sizeof(struct ipv6hdr) + (next == IPPROTO_TCP ? 0 : JUMBO_SIZE);
}

/* Rewrites one end's address and port, with the checksums. Returns false on failure. */
GLOBAL int rewrite_end(struct __sk_buff *skb, enum end end, const struct endpoint *old,
                       const struct address *address, __u16 port)
{
	if (!old || !address)
		return false;

	bool ipv6 = skb->protocol == BE16(ETH_P_IPV6);
	__u32 tcp = tcp_offset(skb, ipv6), checksum = tcp + offsetof(struct tcp_header, checksum);
	__be16 wire_port = BE16(port);

	if (bpf_l4_csum_replace(skb, checksum, BE16(old->port), wire_port, sizeof(port)) ||
	    bpf_skb_store_bytes(skb, tcp + end * sizeof(port), &wire_port, sizeof(port), 0))
		return false;

	__u32 change = bpf_csum_diff((void *)&old->address, sizeof(*address), (void *)address,
	                             sizeof(*address), 0);

	if (bpf_l4_csum_replace(skb, checksum, 0, change, BPF_F_PSEUDO_HDR))
		return false;
	if (ipv6)
		return !bpf_skb_store_bytes(
			skb, ETH_HLEN + offsetof(struct ipv6hdr, saddr) + end * sizeof(*address),
			address, sizeof(*address), 0);
	return !bpf_l3_csum_replace(skb, ETH_HLEN + offsetof(struct iphdr, check), 0, change, 0) &&
	       !bpf_skb_store_bytes(skb,
	                            ETH_HLEN + offsetof(struct iphdr, saddr) + end * sizeof(__be32),
	                            &address->words[3], sizeof(__be32), 0);
}

GLOBAL int steer_open(struct __sk_buff *skb, const struct link_key *key, struct link_flow *flow)
{
	if (!key || !flow)
		return false;

	struct aliased_flow entry = { .key = *key, .link_device = skb->ifindex };
	const __u32 *device = bpf_map_lookup_elem(&link_gateways, &entry.key.link);

	if (!device)
		return false;
	entry.gateway_device = *device;
	for (int attempt = 0; attempt < ALIAS_ATTEMPTS; attempt++) {
		__u32 random = bpf_get_prandom_u32();
		/* The first byte avoids the listener's address and the broadcast address. */
		struct alias alias = { { 1 + (random >> 16) % 254, random >> 8, random } };

		if (bpf_map_update_elem(&aliases, &alias, &entry, BPF_NOEXIST))
			continue;
		flow->alias = alias;
		flow->admission.steered = true;
		return true;
	}
	return false;
}

GLOBAL int steer_frame(struct __sk_buff *skb, const struct packet *packet,
                       const struct link_flow *flow)
{
	static const __u8 mac[ETH_ALEN] = ALIAS_MAC;

	if (!packet || !flow)
		return DISCARD;

	struct alias alias = flow->alias;
	const struct aliased_flow *entry = bpf_map_lookup_elem(&aliases, &alias);
	struct address address = address_of_alias(alias, packet->ipv6);

	if (!entry || !rewrite_end(skb, END_SOURCE, &packet->from, &address, packet->from.port))
		return DISCARD;
	address = address_of_alias(ALIAS_LISTENER, packet->ipv6);
	if (!rewrite_end(skb, END_DESTINATION, &packet->to, &address, ALIAS_PORT) ||
	    bpf_skb_store_bytes(skb, 0, mac, ETH_ALEN, 0))
		return DISCARD;
	return bpf_redirect(entry->gateway_device, 0);
}

/* Finds the flow that a segment from the gateway is for, if its sandbox still exists. */
INLINE const struct link_flow *flow_of(const struct __sk_buff *skb, const struct packet *packet,
                                       const struct aliased_flow *entry)
{
	if (entry->gateway_device != skb->ifindex || entry->key.guest_port != packet->to.port ||
	    address_is_ipv4(&entry->key.guest) == packet->ipv6)
		return NULL;

	const struct link_flow *flow = bpf_map_lookup_elem(&link_flows, &entry->key);
	const struct slot *slot = flow ? slot_get(flow->slot) : NULL;

	return slot && slot->sandbox == flow->sandbox && !flow->admission.refused ? flow : NULL;
}

/* The hook for every frame that comes out of the daemon's namespace. None goes on to the host. A
 * segment for a flow that has ended is answered with a reset, so that its socket does not linger.
 */
SEC("tc")
int postern_back(struct __sk_buff *skb)
{
	struct packet packet = { 0 };

	if (!frame_is_ip(skb) || !packet_parse(skb, ETH_HLEN, &packet) ||
	    packet.protocol != IPPROTO_TCP || packet.options || packet.fragment)
		return DISCARD;

	struct alias alias = alias_of(&packet.to.address);
	const struct aliased_flow *entry = bpf_map_lookup_elem(&aliases, &alias);
	const struct link_flow *flow = entry ? flow_of(skb, &packet, entry) : NULL;

	if (!flow)
		return !(packet.segment.flags & TCP_RST) && reset_write(skb, &packet, TO_GUEST)
		               ? bpf_redirect(FIELD(skb->ifindex), 0)
		               : DISCARD;
	if (!rewrite_end(skb, END_SOURCE, &packet.from, &entry->key.remote,
	                 entry->key.remote_port) ||
	    !rewrite_end(skb, END_DESTINATION, &packet.to, &entry->key.guest, packet.to.port) ||
	    bpf_skb_store_bytes(skb, 0, flow->ethernet.guest, ETH_ALEN, 0) ||
	    bpf_skb_store_bytes(skb, ETH_ALEN, flow->ethernet.gateway, ETH_ALEN, 0))
		return DISCARD;
	return bpf_redirect(entry->link_device, 0);
}
