#include "packet.h"

__noinline int packet_parse(struct __sk_buff *skb, __u32 at, struct packet *packet)
{
	return packet && packet_read(skb, at, skb->protocol == BE16(ETH_P_IPV6), packet);
}
