#include "util/timestamp.h"

#include <ctype.h>

#include "util/clock.h"
#include "util/units.h"

/* Later years do not fit into 64 bits of nanoseconds. */
#define LAST_YEAR 2500

/* Returns what follows, or NULL. */
static const char *read_calendar(const char *text, struct tm *calendar, __u64 *fraction)
{
	text = strptime(text, "%Y-%m-%d", calendar);
	if (text && (*text == 'T' || *text == ' '))
		text = strptime(text + 1, "%H:%M", calendar);
	if (text && *text == ':')
		text = strptime(text + 1, "%S", calendar);
	if (text && *text == '.')
		for (__u64 unit = SECOND / 10; isdigit((unsigned char)*++text); unit /= 10)
			*fraction += (*text - '0') * unit;
	return text;
}

bool timestamp_parse(const char *text, __u64 *timestamp)
{
	struct tm calendar = { .tm_isdst = -1 }, zone = { 0 };
	__u64 fraction = 0;
	const char *rest = read_calendar(text, &calendar, &fraction);
	bool local = rest && !*rest;

	if (rest && !local)
		rest = strptime(rest, "%z", &zone);
	if (!rest || *rest || calendar.tm_year + 1900 > LAST_YEAR)
		return false;

	int day = calendar.tm_mday;
	time_t seconds = local ? mktime(&calendar) : timegm(&calendar) - zone.tm_gmtoff;

	*timestamp = seconds < 0 ? 0 : seconds * SECOND + fraction;
	return calendar.tm_mday == day;
}

bool timestamp_parse_since(const char *text, __u64 now, __u64 *timestamp)
{
	__u64 ago;

	if (!duration_parse(text, &ago))
		return timestamp_parse(text, timestamp);
	*timestamp = ago < now ? now - ago : 0;
	return true;
}
