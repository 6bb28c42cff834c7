/* Each event once and in order: live from the daemon, and from the log whatever came while no
 * stream was open.
 *
 * The stream is opened before the log is read, so the two overlap, and `seq` tells what is new. The
 * daemon begins the stream with the events that a full disk has kept from the log.
 */
#pragma once

#include "client/client.h"
#include "events/history.h"

struct feed {
	void (*deliver)(json_t *event, void *context);
	void *context;
	time_t since; /* older files of the log are not read */
	__u64 seq;    /* of the last event that was delivered */
	bool gap;     /* some events were neither in the log nor in the stream */
	bool behind;  /* the stream was closed because this reader was too slow for it */
	struct client_stream stream;
	struct history *history;
};

/* `query` selects events as in the API. Call feed_catch_up() next, even if this fails. */
int feed_resume(struct feed *feed, const char *query, bool start_daemon, struct error *error);

/* Delivers what is new in the log, of any sandbox, then what the stream has brought. */
int feed_catch_up(struct feed *feed, struct error *error);

/* Delivers what the stream has brought, without waiting. */
void feed_drain(struct feed *feed);

/* Waits for the stream, and delivers what comes. Afterwards it may be closed. */
void feed_receive(struct feed *feed);

/* The descriptor to poll, or -1 while no stream is open. */
int feed_fd(const struct feed *feed);

void feed_release(struct feed *feed); /* for AUTO() */
