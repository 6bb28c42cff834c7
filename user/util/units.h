/* Durations and sizes as people write them. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>

struct units_text {
	char text[48];
};

/* In nanoseconds, from "90s", "1h30m", "1.5h", "500ms", "2d" or bare seconds. The result is below
 * 2^63, so a time can be added to it. */
bool duration_parse(const char *text, __u64 *duration);

/* To the millisecond, in the form that duration_parse() reads. */
struct units_text duration_format(__u64 duration);

/* In bytes, from "1024", "100MiB" or "1.5 GB". "100M" is refused, as it could mean either. The
 * result is below 2^63. */
bool size_parse(const char *text, __u64 *size);

/* Exact if some unit divides the size, and otherwise rounded to a tenth of a binary unit. */
struct units_text size_format(__u64 size);
