/* Reads an upstream response down to what was asked for: the records at the end of the CNAME
 * chain. All else in it is ignored. */
#pragma once

#include "dns/name.h"

#define DNS_MAX_RECORDS 256
#define DNS_MAX_TTL 86400
#define DNS_MAX_LINKS 16

struct dns_record {
	__u8 *data; /* with its names expanded */
	size_t size;
};

struct dns_answer {
	int rcode; /* NOERROR, NXDOMAIN or SERVFAIL */
	__u32 ttl; /* the least along the chain */
	struct dns_record *records;
	size_t count;
	bool shortened;           /* the response had more records than are kept */
	struct dns_name *targets; /* of the chain's links */
	size_t target_count;
};

/* How far a CNAME chain has been followed, perhaps through several responses. */
struct dns_chain {
	struct dns_name name;
	__u16 type;
	__u32 ttl;
	unsigned links;
	struct dns_name targets[DNS_MAX_LINKS];
};

struct dns_chain dns_chain_start(const struct dns_name *name, __u16 type);

/* Reads the response to the chain's name and type. -EAGAIN means that the chain moved on to a name
 * which has to be asked next. After any failure there is nothing to clear. */
int dns_answer_read(const __u8 *message, size_t size, struct dns_chain *chain,
                    struct dns_answer *answer);
void dns_answer_clear(struct dns_answer *answer);

/* The host that a record points to. False for a type that has none. */
bool dns_record_target(__u16 type, const struct dns_record *record, struct dns_name *target);
