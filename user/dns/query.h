/* Queries on the wire: reading a client's, and writing Postern's own. */
#pragma once

#include "dns/name.h"

/* The largest datagram that is sent or asked for. It needs no fragments on any IPv6 path. */
#define DNS_DATAGRAM_MAX 1232

#define DNS_OPT_SIZE (1 + NS_RRFIXEDSZ)
#define DNS_QUERY_MAX (NS_HFIXEDSZ + NS_MAXCDNAME + NS_QFIXEDSZ + DNS_OPT_SIZE)

enum dns_flag {
	DNS_RESPONSE = 0x8000,
	DNS_OPCODE = 0x7800,
	DNS_TRUNCATED = 0x0200,
	DNS_RECURSION_DESIRED = 0x0100,
	DNS_RECURSION_AVAILABLE = 0x0080,
	DNS_CHECKING_DISABLED = 0x0010,
	DNS_RCODE = 0x000f,
};

struct dns_query {
	__u16 id, flags, type;
	__u16 reply_limit; /* what the client can take in a datagram */
	bool edns;
	struct dns_name name;
	size_t question_size;                      /* zero if there is no readable question */
	__u8 question[NS_MAXCDNAME + NS_QFIXEDSZ]; /* as the client spelled it */
};

/* Returns zero for a query to look up, the response code for one to turn down, or -EBADMSG for a
 * message that gets no reply. */
int dns_query_read(const __u8 *message, size_t size, struct dns_query *query);

/* Both return the size that they wrote. */
size_t dns_query_write(__u8 out[DNS_QUERY_MAX], __u16 id, const struct dns_name *name, __u16 type);
size_t dns_opt_write(__u8 out[DNS_OPT_SIZE], int rcode);
