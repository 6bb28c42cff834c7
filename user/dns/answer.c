#include "dns/answer.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "dns/query.h"
#include "dns/reply.h"
#include "util/alloc.h"

#define MAX_NEGATIVE_TTL 60

/* Bounds the work for one response: records past these are not looked at. */
#define MAX_EXAMINED (2 * DNS_MAX_RECORDS)

/* No layout below has more than this many bytes. */
#define MAX_EXPANDED (4 + 4 * 256)

/* The fields of the types that hold an address or a name: 'N' is a name, 'S' a counted string, and
 * a digit that many bytes. Any other type is opaque, and may not be compressed. */
static const char *const layouts[] = {
	[ns_t_a] = "4",          [ns_t_aaaa] = "88", [ns_t_ns] = "N",    [ns_t_md] = "N",
	[ns_t_mf] = "N",         [ns_t_cname] = "N", [ns_t_mb] = "N",    [ns_t_mg] = "N",
	[ns_t_mr] = "N",         [ns_t_ptr] = "N",   [ns_t_dname] = "N", [ns_t_soa] = "NN44444",
	[ns_t_minfo] = "NN",     [ns_t_rp] = "NN",   [ns_t_mx] = "2N",   [ns_t_afsdb] = "2N",
	[ns_t_rt] = "2N",        [ns_t_kx] = "2N",   [ns_t_px] = "2NN",  [ns_t_srv] = "222N",
	[ns_t_naptr] = "22SSSN",
};

static const char *layout_of(__u16 type)
{
	return type < ARRAY_SIZE(layouts) ? layouts[type] : NULL;
}

/* The size of a field that is not a name. */
static size_t field_size(char field, const __u8 *at)
{
	return field == 'S' ? 1 + *at : field - '0';
}

/* Returns the size of the data with its names expanded. */
static int expand(const ns_msg *parsed, const ns_rr *record, __u8 out[MAX_EXPANDED])
{
	const __u8 *at = record->rdata, *end = at + record->rdlength;
	size_t size = 0;

	for (const char *field = layout_of(record->type); *field; field++) {
		struct dns_name name;

		if (at == end)
			return -EBADMSG;

		bool named = *field == 'N';
		int used =
			named ? dns_name_read(ns_msg_base(*parsed), ns_msg_end(*parsed), at, &name)
			      : (int)field_size(*field, at);

		if (used < 0 || used > end - at)
			return -EBADMSG;
		memcpy(out + size, named ? name.wire : at, named ? name.size : used);
		size += named ? name.size : used;
		at += used;
	}
	return at == end ? (int)size : -EBADMSG;
}

bool dns_record_target(__u16 type, const struct dns_record *record, struct dns_name *target)
{
	const char *field = layout_of(type);
	const __u8 *at = record->data;

	if (!field || !strchr(field, 'N'))
		return false;
	for (; *field != 'N'; field++)
		at += field_size(*field, at);
	return dns_name_read(record->data, record->data + record->size, at, target) > 0;
}

static void lower_ttl(struct dns_chain *chain, __u32 ttl)
{
	chain->ttl = MIN(chain->ttl, ttl >> 31 ? 0 : ttl);
}

static bool belongs(const ns_rr *record, const struct dns_name *name, __u16 type)
{
	struct dns_name owner;

	return record->type == type && record->rr_class == ns_c_in &&
	       dns_name_parse(ns_rr_name(*record), &owner) && dns_name_equal(&owner, name);
}

static int examined(const ns_msg *parsed, ns_sect section)
{
	return MIN(ns_msg_count(*parsed, section), MAX_EXAMINED);
}

/* Returns whether the chain's name is an alias, and if so moves on to its target. */
static int follow_link(ns_msg *parsed, struct dns_chain *chain)
{
	for (int i = 0; i < examined(parsed, ns_s_an); i++) {
		ns_rr record;

		if (ns_parserr(parsed, ns_s_an, i, &record) < 0)
			return -EBADMSG;
		if (!belongs(&record, &chain->name, ns_t_cname))
			continue;
		if (++chain->links > DNS_MAX_LINKS)
			return -ELOOP;
		lower_ttl(chain, record.ttl);

		int used = dns_name_read(ns_msg_base(*parsed), ns_msg_end(*parsed), record.rdata,
		                         &chain->name);

		chain->targets[chain->links - 1] = chain->name;
		return used == record.rdlength ? true : -EBADMSG;
	}
	return false;
}

static int keep(const ns_msg *parsed, const ns_rr *record, struct dns_answer *answer)
{
	__u8 expanded[MAX_EXPANDED];
	bool opaque = !layout_of(record->type);
	int size = opaque ? record->rdlength : expand(parsed, record, expanded);

	if (size < 0)
		return size;
	*APPEND(answer->records, answer->count) =
		(struct dns_record){ xmemdup(opaque ? record->rdata : expanded, size), size };
	return 0;
}

static int collect(ns_msg *parsed, struct dns_chain *chain, struct dns_answer *answer)
{
	answer->shortened = ns_msg_count(*parsed, ns_s_an) > MAX_EXAMINED;
	for (int i = 0; i < examined(parsed, ns_s_an); i++) {
		ns_rr record;

		if (ns_parserr(parsed, ns_s_an, i, &record) < 0)
			return -EBADMSG;
		if (!belongs(&record, &chain->name, chain->type))
			continue;
		if (answer->count == DNS_MAX_RECORDS) {
			answer->shortened = true;
			break;
		}
		if (keep(parsed, &record, answer) < 0)
			return -EBADMSG;
		lower_ttl(chain, record.ttl);
	}
	return 0;
}

/* A SOA record says that a negative answer is final, and how long it holds. */
static bool read_soa(ns_msg *parsed, struct dns_chain *chain)
{
	for (int i = 0; i < examined(parsed, ns_s_ns); i++) {
		__u8 data[MAX_EXPANDED];
		ns_rr record;

		if (ns_parserr(parsed, ns_s_ns, i, &record) < 0 || record.type != ns_t_soa)
			continue;

		int size = expand(parsed, &record, data);

		if (size < 0)
			continue;
		lower_ttl(chain, MIN(record.ttl, MAX_NEGATIVE_TTL));
		lower_ttl(chain, ns_get32(data + size - NS_INT32SZ));
		return true;
	}
	return false;
}

/* Returns the response code, if it says anything about the chain's name. */
static int open_response(const __u8 *message, size_t size, const struct dns_chain *chain,
                         ns_msg *parsed)
{
	ns_rr question;

	if (size > NS_MAXMSG || ns_initparse(message, size, parsed) < 0 ||
	    ns_msg_count(*parsed, ns_s_qd) != 1 || ns_parserr(parsed, ns_s_qd, 0, &question) < 0 ||
	    !belongs(&question, &chain->name, chain->type))
		return -EBADMSG;

	unsigned flags = ns_get16(message + 2);
	int rcode = flags & DNS_RCODE;

	if ((flags & (DNS_RESPONSE | DNS_OPCODE | DNS_TRUNCATED)) != DNS_RESPONSE)
		return -EBADMSG;
	return rcode == ns_r_noerror || rcode == ns_r_nxdomain ? rcode : -EREMOTEIO;
}

struct dns_chain dns_chain_start(const struct dns_name *name, __u16 type)
{
	return (struct dns_chain){ .name = *name, .type = type, .ttl = DNS_MAX_TTL };
}

int dns_answer_read(const __u8 *message, size_t size, struct dns_chain *chain,
                    struct dns_answer *answer)
{
	unsigned links = chain->links;
	ns_msg parsed;
	int rcode = open_response(message, size, chain, &parsed), result = 0;

	*answer = (struct dns_answer){ .rcode = rcode };
	if (rcode < 0)
		return rcode;
	while (chain->type != ns_t_cname && (result = follow_link(&parsed, chain)) > 0)
		;
	if (!result && rcode == ns_r_noerror)
		result = collect(&parsed, chain, answer);
	if (result < 0) {
		dns_answer_clear(answer);
		return result;
	}
	if (!answer->count && !read_soa(&parsed, chain)) {
		if (rcode == ns_r_noerror && chain->links > links)
			return -EAGAIN;
		lower_ttl(chain, DNS_NEGATIVE_TTL);
	}
	answer->ttl = chain->ttl;
	answer->target_count = chain->links;
	if (chain->links)
		answer->targets = xmemdup(chain->targets, chain->links * sizeof(*chain->targets));
	return 0;
}

void dns_answer_clear(struct dns_answer *answer)
{
	for (size_t i = 0; i < answer->count; i++)
		free(answer->records[i].data);
	free(TAKE(answer->records));
	free(TAKE(answer->targets));
	answer->count = answer->target_count = 0;
}
