/* Delivers each event once and in order: live from the daemon's stream, and from the log for the
 * time when no stream was open.
 *
 * The stream is opened before the log is read, so the two overlap, and `seq` tells which events are
 * new. The daemon begins the stream with the events that a full disk has kept out of the log.
 */
#pragma once

#include "client/client.h"
#include "events/history.h"

struct event_reader {
	void (*deliver)(json_t *event, void *context);
	void *context;
	time_t since; /* older files of the log are not read */
	__u64 seq;    /* of the last event that was delivered */
	bool gap;     /* some events were neither in the log nor in the stream */
	bool behind;  /* the stream was closed because this reader was too slow for it */
	struct client_stream stream;
	struct history *history;
};

/* `query` selects events as in the API. Call event_reader_catch_up() next, even if this fails. */
int event_reader_resume(struct event_reader *reader, const char *query, bool start_daemon,
                        struct error *error);

/* Delivers what is new in the log, of any sandbox, then what the stream has brought. */
int event_reader_catch_up(struct event_reader *reader, struct error *error);

/* Delivers what the stream has brought, without waiting. */
void event_reader_drain(struct event_reader *reader);

/* Waits for the stream, and delivers what comes. Afterwards it may be closed. */
void event_reader_receive(struct event_reader *reader);

/* The descriptor to poll, or -1 while no stream is open. */
int event_reader_fd(const struct event_reader *reader);

void event_reader_release(struct event_reader *reader); /* for AUTO() */
