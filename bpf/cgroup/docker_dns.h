/* In a job, a container's queries go on to Docker's embedded resolver. That answers for the other
 * containers' names, and forwards the rest from dockerd, which is in the sandbox too. */
#pragma once

#include "packet.h"

INLINE bool is_docker_resolver(__u64 word, const struct endpoint *server)
{
	return word & WORD_JOB && server->port == DNS_PORT && address_is_ipv4(&server->address) &&
	       server->address.words[3] == BE32(IPV4(127, 0, 0, 11));
}

INLINE bool read_query_start(const struct __sk_buff *skb, const struct packet *packet,
                             struct query_start *start)
{
	return !bpf_skb_load_bytes(skb, packet->segment.offset, start, sizeof(*start));
}

/* Docker forwards a query unchanged. So these two let an event name the process that asked, and not
 * dockerd. */

INLINE void docker_dns_note_asker(const struct __sk_buff *skb, const struct packet *packet,
                                  const struct process *asker)
{
	struct query_start start;

	if (read_query_start(skb, packet, &start))
		bpf_map_update_elem(&docker_askers, &start, asker, BPF_ANY);
}

INLINE void docker_dns_restore_asker(const struct __sk_buff *skb, const struct packet *packet,
                                     struct process *process)
{
	struct query_start start;
	const struct process *asker = read_query_start(skb, packet, &start)
	                                      ? bpf_map_lookup_elem(&docker_askers, &start)
	                                      : NULL;

	if (asker)
		*process = *asker;
}
