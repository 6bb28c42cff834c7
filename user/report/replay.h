/* One pass over stored events, for `learn` and `report`, with progress on a terminal. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#include "util/error.h"

struct replay {
	const char *sandbox;    /* a name or id, or NULL for all */
	const json_t *selector; /* the labels that its events must have, or NULL */
	const char **files;     /* "-" is standard input; with none, the daemon's log is read */
	size_t file_count;
	bool from_kubectl; /* the files are read by history_of_container() */
	__u64 since; /* an earlier `gap` notice is delivered with this time, if its sandbox lived on
	              */
	__u64 until; /* events from this time on are left out; zero for no limit */
	void (*deliver)(const json_t *event, void *context);
	void *context;
};

/* Adds a file to read, unless it is one of them already, whose events would then count twice. */
void replay_add_file(struct replay *replay, const char *path);
void replay_release(struct replay *replay); /* for AUTO() */

/* Adds a sentence to `gaps` for each way in which events may be missing. Fails if the sandbox or
 * the selector has no event, so that a mistyped one does not pass for a sandbox with no denials. */
int replay_run(const struct replay *replay, json_t *gaps, struct error *error);
