#include "dns/reply.h"

#include <string.h>

#define QUESTION_POINTER (NS_CMPRSFLGS << 8 | NS_HFIXEDSZ)
#define SOA_NUMBERS 5

struct dns_writer dns_reply_start(const struct dns_query *query, __u8 *message)
{
	memcpy(message + NS_HFIXEDSZ, query->question, query->question_size);
	return (struct dns_writer){ .query = query,
		                    .message = message,
		                    .size = NS_HFIXEDSZ + query->question_size };
}

/* All that lies between a record's name and its data. */
static __u8 *put_fields(__u8 *at, __u16 type, __u32 ttl, size_t size)
{
	NS_PUT16(type, at);
	NS_PUT16(ns_c_in, at);
	NS_PUT32(ttl, at);
	NS_PUT16(size, at);
	return at;
}

void dns_reply_add(struct dns_writer *writer, __u32 ttl, const void *data, size_t size)
{
	const struct dns_query *query = writer->query;
	size_t end = writer->size + NS_INT16SZ + NS_RRFIXEDSZ + size;
	__u8 *at = writer->message + writer->size;

	if (end + (query->edns ? DNS_OPT_SIZE : 0) > query->reply_limit) {
		writer->truncated = true;
		return;
	}
	NS_PUT16(QUESTION_POINTER, at);
	memcpy(put_fields(at, query->type, ttl, size), data, size);
	writer->size = end;
	writer->count++;
}

/* A negative answer has its TTL in a SOA record. It fits beside the longest question. */
static void add_soa(struct dns_writer *writer)
{
	static const char server_and_mailbox[] = "\7postern\7invalid\0";
	__u8 *at = writer->message + writer->size;

	*at++ = 0; /* the root, which lies above any name */
	at = put_fields(at, ns_t_soa, DNS_NEGATIVE_TTL,
	                sizeof(server_and_mailbox) + SOA_NUMBERS * NS_INT32SZ);
	at = mempcpy(at, server_and_mailbox, sizeof(server_and_mailbox));
	for (int i = 0; i < SOA_NUMBERS; i++)
		NS_PUT32(DNS_NEGATIVE_TTL, at);
	writer->size = at - writer->message;
}

size_t dns_reply_finish(struct dns_writer *writer, int rcode)
{
	const struct dns_query *query = writer->query;
	bool negative = !writer->count && !writer->truncated &&
	                (rcode == ns_r_noerror || rcode == ns_r_nxdomain);
	__u16 echoed = query->flags & (DNS_OPCODE | DNS_RECURSION_DESIRED | DNS_CHECKING_DISABLED);
	__u16 flags = echoed | DNS_RESPONSE | DNS_RECURSION_AVAILABLE | (rcode & DNS_RCODE) |
	              (writer->truncated ? DNS_TRUNCATED : 0);
	const __u16 header[] = {
		query->id, flags, query->question_size != 0, writer->count, negative, query->edns,
	};

	for (size_t i = 0; i < NS_HFIXEDSZ / NS_INT16SZ; i++)
		ns_put16(header[i], writer->message + i * NS_INT16SZ);
	if (negative)
		add_soa(writer);
	if (query->edns)
		writer->size += dns_opt_write(writer->message + writer->size, rcode);
	return writer->size;
}
