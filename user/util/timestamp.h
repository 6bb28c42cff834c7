/* Parses timestamps, as events and people write them, into nanoseconds since 1970. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

/* Reads 2027-01-05, optionally followed by T10:00, seconds, a fraction, and Z or an offset such as
 * +01:00. A space may stand for the T. With no zone it is local time. */
bool timestamp_parse(const char *text, __u64 *timestamp);

/* The same, or a duration before `now`. */
bool timestamp_parse_since(const char *text, __u64 now, __u64 *timestamp);
