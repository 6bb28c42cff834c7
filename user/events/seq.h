/* An event's `seq`: a number that rises along the log, so that a reader can tell which events it
 * has seen. It is a line's last field, and is found without parsing the line. */
#pragma once

#include <linux/types.h>
#include <stddef.h>

/* Zero if the line has none, or is torn. The line may end with a newline. */
__u64 seq_of_line(const char *line, size_t size);

/* Of the last whole line in a file that is not compressed, or zero. */
__u64 seq_of_last_line(const char *path);

/* No event from now on gets a lower one. It comes from the calendar, so the numbers also rise past
 * those that a killed daemon had streamed but not stored. */
__u64 seq_of_now(void);
