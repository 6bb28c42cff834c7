/* DNS over TCP: cuts a client's stream into queries, and writes the replies as they come. The
 * process must ignore or block SIGPIPE. */
#pragma once

#include <sys/queue.h>

#include "dns/service.h"
#include "dns/share.h"

struct dns_streams {
	struct event_base *loop;
	/* Calls `reply` exactly once, perhaps at once. An empty reply ends the stream. */
	void (*serve)(void *service, const struct dns_asker *asker, const __u8 *query, size_t size,
	              dns_reply *reply, void *context);
	void *service;
	void (*closed)(const struct dns_asker *asker); /* may be NULL */
	void (*shed)(const struct dns_asker *asker);
	bool draining;
	struct timeval idle; /* a stream ends when it has sent no whole query for this long */
	struct dns_share share;
	LIST_HEAD(, dns_stream) open;
};

/* Takes over the socket, and closes it at once if the sandbox has too many. */
void dns_streams_add(struct dns_streams *streams, const struct dns_asker *asker, int fd);

/* From now on, each stream is closed as soon as all its queries have been answered. */
void dns_streams_drain(struct dns_streams *streams);

/* Closes the streams of one sandbox, or with NULL those of all. */
void dns_streams_close(struct dns_streams *streams, const __u32 *sandbox);
