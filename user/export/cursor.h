/* The file that says how far the log has been exported. One exporter at a time may use it. */
#pragma once

#include <linux/types.h>

#include "util/error.h"

struct position {
	__u64 seq;   /* of the last event that is dealt with, or zero */
	__u64 first; /* the `seq` of the first event that was ever read, or zero */
	__u64 since; /* that of --since when the cursor was made, in nanoseconds */
};

struct cursor {
	char *path;
	int lock;
	struct position position;
};

/* Locks and reads the file. If there is none, it is made with `since`. */
int cursor_open(struct cursor *cursor, const char *path, __u64 since, struct error *error);

/* The file is not synced. After a power failure it may be older or empty, which only repeats
 * events. */
int cursor_store(struct cursor *cursor, struct position position, struct error *error);

void cursor_close(struct cursor *cursor); /* for AUTO() */
