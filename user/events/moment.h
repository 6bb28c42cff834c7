/* Moments as events and people write them, in nanoseconds since 1970. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

/* From 2027-01-05, then perhaps T10:00, seconds, a fraction, and Z or an offset such as +01:00. A
 * space may stand for the T. With no zone it is local time. */
bool moment_parse(const char *text, __u64 *moment);

/* The same, or a duration before `now`. */
bool moment_parse_since(const char *text, __u64 now, __u64 *moment);
