/* The input is a DNS message, read both as a sandbox's query and as an upstream's response. */
#include "dns/answer.h"
#include "dns/reply.h"
#include "fuzz/fuzz.h"
#include "util/alloc.h"

/* Rules match the text, so it has to stand for this name and no other. */
static void check_name(const struct dns_name *name)
{
	char text[DNS_TEXT_SIZE];
	struct dns_name again;

	dns_name_format(name, text);

	bool parsed = dns_name_parse(text, &again);

	assert(parsed && dns_name_equal(name, &again));
}

static void check_reply(const struct dns_query *query, const struct dns_answer *answer)
{
	AUTO_FREE __u8 *message = xalloc(query->reply_limit);
	struct dns_writer writer = dns_reply_start(query, message);
	ns_msg parsed;

	for (size_t i = 0; i < answer->count; i++)
		dns_reply_add(&writer, answer->ttl, answer->records[i].data,
		              answer->records[i].size);

	int result = ns_initparse(message, dns_reply_finish(&writer, answer->rcode), &parsed);

	assert(result == 0);
}

static void read_query(const uint8_t *data, size_t size)
{
	struct dns_query query;
	int rcode = dns_query_read(data, size, &query);

	if (rcode < 0)
		return;
	if (!rcode)
		check_name(&query.name);
	check_reply(&query, &(struct dns_answer){ .rcode = rcode });
}

/* Makes up the query that the response claims to answer. */
static bool query_for(const uint8_t *data, size_t size, struct dns_query *query)
{
	__u8 message[DNS_QUERY_MAX];
	struct dns_name name;

	if (size <= NS_HFIXEDSZ)
		return false;

	const __u8 *question = data + NS_HFIXEDSZ;
	int used = dns_name_read(data, data + size, question, &name);

	if (used < 0 || size < NS_HFIXEDSZ + (size_t)used + NS_INT16SZ)
		return false;

	size_t length = dns_query_write(message, 1, &name, ns_get16(question + used));
	int rcode = dns_query_read(message, length, query);

	assert(rcode == 0);
	return true;
}

static void read_answer(const uint8_t *data, size_t size, const struct dns_query *query)
{
	struct dns_chain chain = dns_chain_start(&query->name, query->type);
	struct dns_answer answer;
	struct dns_name target;

	if (dns_answer_read(data, size, &chain, &answer))
		return;
	assert(answer.count <= DNS_MAX_RECORDS && answer.ttl <= DNS_MAX_TTL);
	for (size_t i = 0; i < answer.count; i++) {
		assert(query->type != ns_t_a || answer.records[i].size == NS_INADDRSZ);
		assert(query->type != ns_t_aaaa || answer.records[i].size == NS_IN6ADDRSZ);
		if (dns_record_target(query->type, &answer.records[i], &target))
			check_name(&target);
	}
	check_reply(query, &answer);
	dns_answer_clear(&answer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct dns_query query;

	read_query(data, size);
	if (query_for(data, size, &query))
		read_answer(data, size, &query);
	return 0;
}
