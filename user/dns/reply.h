/* Writes the reply to a query. Every record in it belongs to the name that was asked. */
#pragma once

#include "dns/query.h"

/* How long a client may remember that there is no record. It is short, so that a new rule soon
 * takes effect. */
#define DNS_NEGATIVE_TTL 5

struct dns_writer {
	const struct dns_query *query;
	__u8 *message; /* with room for the query's reply_limit */
	size_t size;
	__u16 count;
	bool truncated;
};

struct dns_writer dns_reply_start(const struct dns_query *query, __u8 *message);

/* Marks the reply as truncated if the record does not fit. The others stay, since some clients
 * cannot ask again over TCP. */
void dns_reply_add(struct dns_writer *writer, __u32 ttl, const void *data, size_t size);

/* Returns the size of the message. */
size_t dns_reply_finish(struct dns_writer *writer, int rcode);
