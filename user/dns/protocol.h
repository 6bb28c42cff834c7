/* What the daemon and the resolver process say to each other. Both are always the same build.
 *
 * The daemon gives each query and each TCP connection a ticket. The resolver process names that
 * ticket in its calls, and the daemon's own record of it says which sandbox is asking. */
#pragma once

#include "dns/answer.h"
#include "dns/query.h"
#include "dns/service.h"

#define DNS_MAX_SERVERS 16

/* How to answer for a name. */
struct dns_decision {
	enum dns_access access;
	bool unfiltered;         /* audit mode: no record is withheld */
	bool local;              /* `hosts` is all that the name has, and no server is asked */
	bool checks_aliases;     /* each target of a CNAME chain needs the daemon's consent */
	__u32 max_ttl;           /* as in struct dns_servers */
	__u64 engine;            /* as in struct dns_servers */
	struct address stand_in; /* as in struct dns_name_policy */
	size_t server_count, host_count;
	struct upstream servers[DNS_MAX_SERVERS];
	struct address hosts[DNS_MAX_RECORDS]; /* the name's addresses in the hosts file */
};

static inline size_t dns_decision_size(const struct dns_decision *decision)
{
	return offsetof(struct dns_decision, hosts) + decision->host_count * sizeof(struct address);
}

/* An upstream server, as a decision named it. It has no padding, so it can be a table's key. */
struct dns_endpoint {
	struct address address;
	__u64 engine, port;
};

/* What the resolver process needs of the daemon, as functions. */
struct dns_daemon_ops {
	/* With `report`, the daemon logs the name if it is denied. */
	void (*decide)(const struct dns_asker *asker, const char *name, bool report,
	               struct dns_decision *decision);

	/* As the gate's `resolved`, but also called for an answer with no address. */
	int (*open)(const struct dns_asker *asker, const char *name, struct address *addresses,
	            size_t *count, __u32 ttl);

	/* Returns a non-blocking socket that is connected or connecting, or a negative errno. */
	int (*connect)(const struct dns_endpoint *server, int type);

	void (*forwarded)(__u32 sandbox, size_t size);
	void (*stream_closed)(const struct dns_asker *asker);

	/* The answer for `name` has a record that points to a denied target. The port may be zero.
	 */
	void (*withheld)(const struct dns_asker *asker, const char *name, const char *target,
	                 __u16 port);
	void (*shortened)(const struct dns_asker *asker, const char *name);

	/* A query or a connection fails because its sandbox has too many. */
	void (*shed)(const struct dns_asker *asker);

	/* As the gate's. */
	bool (*may_follow)(const struct dns_asker *asker, const char *name, const char *target);
};

/* From the daemon */

enum dns_job_kind {
	DNS_JOB_QUERY,
	DNS_JOB_STREAM, /* comes with the socket */
	DNS_JOB_FORGET, /* the sandbox has ended */
	DNS_JOB_DRAIN,  /* close each TCP connection as soon as it has been answered */
};

struct dns_job {
	__u64 ticket;
	__u32 kind, sandbox, on_link, size;
	__u8 query[MAX_QUERY];
};

/* From the resolver process */

enum dns_call_kind {
	DNS_CALL_TAKEN,   /* the oldest unread job has been read and acted on */
	DNS_CALL_DECIDE,  /* name; number is `report`. Answered with a struct dns_decision */
	DNS_CALL_OPEN,    /* name, addresses; number is the TTL. Answered with a struct dns_opened,
	                     unless there is no address */
	DNS_CALL_CONNECT, /* server; number is the type. Answered with an int, and the socket */
	DNS_CALL_FORWARDED, /* sandbox; number is the size */
	DNS_CALL_WITHHELD,  /* name, target; number is the port */
	DNS_CALL_FOLLOW,    /* name, target. Answered with a bool */
	DNS_CALL_SHORTENED, /* name */
	DNS_CALL_SHED,
	DNS_CALL_DONE, /* reply, which may be empty. It ends the ticket */
};

/* It is sent up to the end of what its kind uses of `data`. */
struct dns_call {
	__u64 ticket;
	__u32 kind, number;
	char name[DNS_TEXT_SIZE];
	union {
		struct address addresses[DNS_MAX_RECORDS];
		struct dns_endpoint server;
		__u32 sandbox;
		char target[DNS_TEXT_SIZE];
		__u8 reply[DNS_DATAGRAM_MAX];
	} data;
};

#define DNS_CALL_HEADER offsetof(struct dns_call, data)

/* It is sent up to the last address. */
struct dns_opened {
	int result;
	__u32 count;
	struct address addresses[DNS_MAX_RECORDS];
};
