/* Reads stored events in order, from plain and gzip files, in constant memory.
 *
 *	AUTO(history_close) struct history *history = history_of_log(paths()->log, 0, 0);
 *
 *	while ((result = history_next(history, &event, error)) > 0)
 *		use(event);
 *
 * It is safe while the daemon writes, rotates and compresses. Lines that are torn, too long or not
 * JSON objects are skipped, with a warning on standard error.
 */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <time.h>

#include "util/error.h"

#define HISTORY_MAX_LINE (1 << 20)

struct history;

struct history_progress {
	__u64 done, total; /* bytes on disk; both are zero for a pipe */
	__u64 skipped;     /* lines */
	bool gap;          /* a wanted file is damaged, or was removed before it was read */
};

/* Reads the log with its rotated files. A log that does not exist yet is empty. Files last written
 * before `since` are skipped, though earlier events may still be returned. Unless `after` is zero,
 * only events with a higher `seq` are returned. */
struct history *history_of_log(const char *path, time_t since, __u64 after);

/* Reads a single file or pipe. */
struct history *history_of_file(const char *path);

/* The same for a container's output, as `kubectl logs` prints it: a line may start with the pod's
 * name or a time, and lines with no JSON object are the program's messages. */
struct history *history_of_container(const char *path);

/* Returns 1 with an event that lasts until the next call, or 0 at the end. After the end of a log,
 * another call returns what was added since. */
int history_next(struct history *history, json_t **event, struct error *error);

/* The same with the text of a line, less its newline. It is not parsed, so it may be torn. */
int history_next_line(struct history *history, const char **line, size_t *size,
                      struct error *error);

struct history_progress history_progress(const struct history *history);

void history_close(struct history **history); /* for AUTO() */
