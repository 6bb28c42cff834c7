/* One page of the stored events that match a query. Reading it blocks, so the daemon does that on a
 * worker thread. */
#pragma once

#include <event2/buffer.h>
#include <linux/types.h>

#include "util/error.h"

struct event_query {
	const char *sandbox;    /* a name or id, or NULL for all */
	const json_t *selector; /* the labels that an event must have, or NULL */
	__u64 since, until;     /* nanoseconds since 1970. Zero is no limit; `until` is excluded */
	unsigned verdicts;      /* from query_read_verdicts(), or zero for all */
	__u64 cursor;           /* the `next` of the page before, or zero */
	size_t limit;           /* of events */
	__u64 time_limit;       /* the page ends once it has taken this long */
};

/* Reads a list such as "deny,would-deny". */
int query_read_verdicts(const char *list, unsigned *verdicts, struct error *error);

/* Appends {"events": [...], "next": CURSOR} to `out`. The last page has no `next`. */
int query_write_page(const struct event_query *query, const char *log, struct evbuffer *out,
                     struct error *error);
