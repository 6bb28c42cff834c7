/* The DNS service: answers the sandboxes' queries from the hosts file, its cache or upstream. It
 * knows sandboxes only by number, and reaches them only through `struct dns_gate`. The daemon calls
 * it, and it has every message parsed by the unprivileged resolver process. */
#pragma once

#include <event2/event.h>

#include "policy/ruleset.h"

struct dns_service;

struct dns_asker {
	__u32 sandbox;
	struct process process; /* all zero if it is not known */
	bool on_link;           /* it cannot fall back to TCP, so each answer has to fit */
	bool background;        /* Postern asks by itself, and logs no denial */
	__u64 ticket;           /* set only in the resolver process */
};

enum dns_access {
	DNS_GONE, /* no such sandbox any more: drop the query */
	DNS_DENIED,
	DNS_AUDITED, /* denied, in audit mode: report it, and resolve it all the same */
	DNS_ALLOWED,
	DNS_HELD, /* unlisted, in ask mode: answer with the stand-in, and ask no server */
};

struct dns_name_policy {
	enum dns_access access;
	enum locality locality;  /* a local name is answered whatever `access` says */
	bool unfiltered;         /* audit mode: no record is withheld */
	struct address stand_in; /* to give if no server has an IPv4 address for it; or all zero */

	/* With none, those of resolv.conf are used. Valid until the policy changes. */
	const struct upstream *upstreams;
	size_t upstream_count;
};

struct dns_servers {
	const struct upstream *list;
	size_t count;

	/* For a container engine's resolver. Its answers are for one container, and change as
	 * others come and go, so they are neither shared nor cached. */
	__u64 engine; /* not zero, and unique to that container */
	int (*open_socket)(void *context, __u64 engine, int type); /* NULL: any socket will do */
	void *context;

	__u32 max_ttl; /* of their addresses, or zero for no bound */
};

/* Names are in lower case with no final dot, and any odd byte in a label is spelled \DDD. */
struct dns_gate {
	/* What the sandbox's policy says of a name. It has no side effects. */
	struct dns_name_policy (*terms)(void *context, __u32 sandbox, const char *name);

	/* Logs a look-up that was denied or audited. `noise` marks an expected one. */
	void (*denied)(void *context, const struct dns_asker *asker, const char *name, bool noise);

	/* Logs a record for a service of `asked` that is left out of an answer, because the host
	 * that it points to is denied. In audit mode none is left out, and this is called for each.
	 * `service` is zero if the record names no port. */
	void (*withheld)(void *context, const struct dns_asker *asker, const char *asked,
	                 const char *target, __u32 service, bool noise);

	/* May a pod be answered for `name`, whose CNAME chain passes through `target`? It logs a
	 * denial. It may be NULL if `pod_search` is. */
	bool (*may_follow)(void *context, const struct dns_asker *asker, const char *name,
	                   const char *target);

	/* An answer had too many records, and the client has no way to get the rest. */
	void (*shortened)(void *context, const struct dns_asker *asker, const char *name);

	/* Opens a name's addresses, and removes from the array those that must stay closed. Only
	 * then may the answer leave. If this fails, the answer is SERVFAIL. */
	int (*resolved)(void *context, const struct dns_asker *asker, const char *name,
	                struct address *addresses, size_t *count, __u32 ttl);

	/* A number that changes whenever `terms` or `resolved` might act otherwise for the sandbox.
	 * Zero if that cannot be told. It may be NULL. */
	__u64 (*generation)(void *context, __u32 sandbox);

	/* A query of that many bytes went upstream for the sandbox. */
	void (*forwarded)(void *context, __u32 sandbox, size_t size);

	/* A query was shed, or given up unread. Then nobody knows whether its name was denied. */
	void (*dropped)(void *context, const struct dns_asker *asker);

	/* The hosts file or the search list changed. */
	void (*hosts_changed)(void *context);

	/* Gives the host's search list whenever resolv.conf is read, perhaps from inside another
	 * call. Returns whether the list is new, and then `hosts_changed` follows. It may be NULL.
	 */
	bool (*search_read)(void *context, char *const *domains, size_t count);

	/* The resolver process ended, and will be started again. */
	void (*restarted)(void *context, const char *why);

	/* These two may be NULL. The first changes `servers` if a container engine serves the name.
	 * The second gives the domains of the container's own search list, then NULL. */
	void (*engine_servers)(void *context, __u32 sandbox, const char *name,
	                       struct dns_servers *servers);
	const char *(*engine_search)(void *context, __u32 sandbox, size_t index);

	/* A pod's whole search list, or NULL for any other sandbox. It may be NULL. */
	const struct search_list *(*pod_search)(void *context, __u32 sandbox);

	void *context; /* the first argument of each */
};

struct dns_files {
	const char *resolv_conf, *hosts;
};

/* Called exactly once for each datagram, perhaps before the call that gave it returns. A size of
 * zero means that there is nothing to send. */
typedef void dns_reply(const __u8 *message, size_t size, void *context);

typedef void dns_host_visitor(const char *name, const struct address *addresses, size_t count,
                              void *context);

/* The service's functions, as a table that a test can replace. */
struct dns_backend {
	/* Missing or broken files are no error: look-ups fail until they are mended. */
	int (*start)(struct event_base *loop, const struct dns_gate *gate,
	             const struct dns_files *files, struct dns_service **service,
	             struct error *error);
	void (*stop)(struct dns_service *service);

	void (*datagram)(struct dns_service *service, const struct dns_asker *asker,
	                 const __u8 *query, size_t size, dns_reply *reply, void *context);

	/* Serves a TCP client, and takes over its non-blocking socket. */
	void (*stream)(struct dns_service *service, const struct dns_asker *asker, int fd);

	/* Reports the sandbox's denials that are still held back, and drops its queries. */
	void (*forget)(struct dns_service *service, __u32 sandbox);

	/* Clients read the hosts file without asking, so its addresses are opened in advance. */
	void (*each_host)(struct dns_service *service, dns_host_visitor *visit, void *context);

	/* True while one of the sandbox's queries is unread, and so may yet be logged as denied. */
	bool (*is_reading)(const struct dns_service *service, __u32 sandbox);

	/* From the first call on, each TCP connection is closed as soon as it has been answered.
	 * Returns whether none is left. */
	bool (*drain)(struct dns_service *service);
};

extern const struct dns_backend dns_jailed;
