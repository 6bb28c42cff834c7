/* The log's events from a position on, and a notice wherever some may be missing.
 *
 * It reads only the log, not the daemon's stream. So the exporter needs no privilege and no daemon,
 * and the log is its queue while the collector is down. */
#pragma once

#include "events/history.h"
#include "export/cursor.h"

struct source {
	const char *log;
	struct position position; /* after the last event that was returned */
	struct history *history;
	json_t *held;  /* the event that follows the notice which was just returned */
	__u64 checked; /* the log's last `seq` when the source last looked for it in vain */
};

/* Returns 1 with an event that the caller owns, or 0 if there is none yet. The notice is
 * `export-gap`, and has no `seq`. */
int source_next(struct source *source, json_t **event, struct error *error);

/* Closes the log's file. The next call finds its place again by `seq`, whatever has happened to the
 * files meanwhile. */
void source_pause(struct source *source);

void source_release(struct source *source); /* for AUTO() */
