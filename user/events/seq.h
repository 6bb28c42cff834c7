/* An event's `seq`: a number that rises along the log, so that a reader can tell which events it
 * has seen. It is a line's last field, and is found without parsing the line. */
#pragma once

#include <linux/types.h>
#include <stddef.h>

/* Zero if the line has none, or is torn. The line may end with a newline. */
__u64 seq_of_line(const char *line, size_t size);

/* Returns the `seq` of the last complete line of an uncompressed file, or zero. */
__u64 seq_of_last_line(const char *path);

/* Returns a lower bound for the `seq` of any later event. It comes from the wall clock, so the
 * numbers also rise past those that a killed daemon had streamed but not stored. */
__u64 seq_of_now(void);
