/* The DNS service: answers the sandboxes' queries from the hosts file, its cache or upstream. It
 * knows sandboxes only by number, and reaches them only through `struct dns_gate`. */
#pragma once

#include <event2/event.h>

#include "policy/policy.h"

struct dns_service;

struct dns_asker {
	__u32 sandbox;
	struct process process; /* all zero if it is not known */
	bool on_link;           /* it cannot fall back to TCP, so each answer has to fit */
	bool background;        /* Postern asks by itself, and logs no denial */
};

enum dns_access {
	DNS_GONE, /* no such sandbox any more: drop the query */
	DNS_DENIED,
	DNS_AUDITED, /* denied, in audit mode: report it, and resolve it all the same */
	DNS_ALLOWED,
};

struct dns_terms {
	enum dns_access access;
	bool unfiltered; /* audit mode: no record is withheld */
	const struct upstream
		*upstreams; /* none: those of resolv.conf. Valid until the next call */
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
};

/* Names are in lower case with no final dot, and any odd byte in a label is spelled \DDD. */
struct dns_gate {
	/* What the sandbox's policy says of a name. It has no side effects. */
	struct dns_terms (*terms)(void *context, __u32 sandbox, const char *name);

	/* Logs a look-up that was denied or audited. `noise` marks an expected one. */
	void (*denied)(void *context, const struct dns_asker *asker, const char *name, bool noise);

	/* Opens a name's addresses, and removes from the array those that must stay closed. Only
	 * then may the answer leave. If this fails, the answer is SERVFAIL. */
	int (*resolved)(void *context, const struct dns_asker *asker, const char *name,
	                struct address *addresses, size_t *count, __u32 ttl);

	/* A query of that many bytes went upstream for the sandbox. */
	void (*forwarded)(void *context, __u32 sandbox, size_t size);

	/* The hosts file changed. */
	void (*hosts_changed)(void *context);

	/* These two may be NULL. The first changes `servers` if a container engine serves the name.
	 * The second gives the domains of the container's own search list, then NULL. */
	void (*engine_servers)(void *context, __u32 sandbox, const char *name,
	                       struct dns_servers *servers);
	const char *(*engine_search)(void *context, __u32 sandbox, size_t index);

	void *context; /* the first argument of each */
};

struct dns_files {
	const char *resolv_conf, *hosts;
};

/* Missing or broken files are no error: look-ups fail until they are mended. */
int dns_service_start(struct event_base *loop, const struct dns_gate *gate,
                      const struct dns_files *files, struct dns_service **service,
                      struct error *error);
void dns_service_stop(struct dns_service *service);

/* Called exactly once for each datagram, perhaps before dns_service_datagram() returns. A size of
 * zero means that there is nothing to send. */
typedef void dns_reply(const __u8 *message, size_t size, void *context);

void dns_service_datagram(struct dns_service *service, const struct dns_asker *asker,
                          const __u8 *query, size_t size, dns_reply *reply, void *context);

/* Serves a TCP client, and takes over its non-blocking socket. */
void dns_service_stream(struct dns_service *service, const struct dns_asker *asker, int fd);

/* Reports the denials that are still held back for the sandbox, and drops all that is its own. */
void dns_service_forget(struct dns_service *service, __u32 sandbox);

/* Clients read the hosts file without asking, so its addresses have to be opened in advance. */
typedef void dns_host_visitor(const char *name, const struct address *addresses, size_t count,
                              void *context);
void dns_service_each_host(struct dns_service *service, dns_host_visitor *visit, void *context);

/* The calls above as a table, so that their user need not know in which process the service runs.
 */
struct dns_backend {
	typeof(dns_service_start) *start;
	typeof(dns_service_stop) *stop;
	typeof(dns_service_datagram) *datagram;
	typeof(dns_service_stream) *stream;
	typeof(dns_service_forget) *forget;
	typeof(dns_service_each_host) *each_host;
};

extern const struct dns_backend dns_in_process;
