#include "dns/query.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

/* Room for EDNS and a signature. */
#define MAX_ADDITIONAL 2

static bool read_question(const __u8 *message, size_t size, struct dns_query *query)
{
	const __u8 *question = message + NS_HFIXEDSZ;
	int used = dns_name_read(question, message + size, question, &query->name);

	/* The first name has nothing to point back to, so a compressed one is malformed. */
	if (used < 0 || used != query->name.size || question[used - 1] ||
	    size < NS_HFIXEDSZ + (size_t)used + NS_QFIXEDSZ)
		return false;
	query->type = ns_get16(question + used);
	query->question_size = used + NS_QFIXEDSZ;
	memcpy(query->question, question, query->question_size);
	return true;
}

static int read_edns(ns_msg *parsed, struct dns_query *query)
{
	int rcode = ns_r_noerror;

	for (int i = 0; i < ns_msg_count(*parsed, ns_s_ar); i++) {
		ns_rr record;

		if (ns_parserr(parsed, ns_s_ar, i, &record) < 0)
			return ns_r_formerr;
		if (record.type != ns_t_opt)
			continue;
		if (query->edns || strcmp(ns_rr_name(record), ".") != 0)
			return ns_r_formerr;
		query->edns = true;
		query->reply_limit = MIN(MAX(record.rr_class, NS_PACKETSZ), DNS_DATAGRAM_MAX);
		if (record.ttl >> 16 & 0xff)
			rcode = ns_r_badvers;
	}
	return rcode;
}

int dns_query_read(const __u8 *message, size_t size, struct dns_query *query)
{
	ns_msg parsed;

	if (size < NS_HFIXEDSZ || size > NS_MAXMSG)
		return -EBADMSG;
	query->id = ns_get16(message);
	query->flags = ns_get16(message + 2);
	query->reply_limit = NS_PACKETSZ;
	query->edns = false;
	query->question_size = 0;
	if (query->flags & DNS_RESPONSE)
		return -EBADMSG;
	if (query->flags & DNS_OPCODE)
		return ns_r_notimpl;
	if (ns_initparse(message, size, &parsed) < 0 || ns_msg_count(parsed, ns_s_qd) != 1 ||
	    !read_question(message, size, query) || ns_msg_count(parsed, ns_s_an) ||
	    ns_msg_count(parsed, ns_s_ar) > MAX_ADDITIONAL)
		return ns_r_formerr;

	int rcode = read_edns(&parsed, query);

	if (!rcode && ns_get16(query->question + query->question_size - NS_INT16SZ) != ns_c_in)
		return ns_r_refused;
	return rcode;
}

size_t dns_opt_write(__u8 out[DNS_OPT_SIZE], int rcode)
{
	memset(out, 0, DNS_OPT_SIZE);
	ns_put16(ns_t_opt, out + 1);
	ns_put16(DNS_DATAGRAM_MAX, out + 3);
	out[5] = rcode >> 4;
	return DNS_OPT_SIZE;
}

size_t dns_query_write(__u8 out[DNS_QUERY_MAX], __u16 id, const struct dns_name *name, __u16 type)
{
	const __u16 header[] = { id, DNS_RECURSION_DESIRED, 1, 0, 0, 1 };
	__u8 *at = out;

	for (size_t i = 0; i < NS_HFIXEDSZ / NS_INT16SZ; i++)
		NS_PUT16(header[i], at);
	at = mempcpy(at, name->wire, name->size);
	NS_PUT16(type, at);
	NS_PUT16(ns_c_in, at);
	return at - out + dns_opt_write(at, ns_r_noerror);
}
