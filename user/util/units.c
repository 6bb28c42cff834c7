#include "util/units.h"

#include <ctype.h>
#include <stdint.h>
#include <string.h>

#include "util/alloc.h"
#include "util/clock.h"

#define MAX_DECIMALS 9

struct unit {
	const char *name;
	__u64 value;
};

/* Each table is sorted from the largest unit down, and ends with zeros. */
static const struct unit durations[] = {
	{ "d", 86400 * SECOND }, { "h", 3600 * SECOND }, { "m", 60 * SECOND },
	{ "s", SECOND },         { "ms", MILLISECOND },  { 0 },
};

static const struct unit sizes[] = {
	{ "TiB", 1ULL << 40 },
	{ "TB", 1000000000000 },
	{ "GiB", 1 << 30 },
	{ "GB", 1000000000 },
	{ "MiB", 1 << 20 },
	{ "MB", 1000000 },
	{ "KiB", 1 << 10 },
	{ "kB", 1000 },
	{ "B", 1 },
	{ 0 },
};

struct number {
	__u64 whole, fraction, scale;
};

static bool read_number(const char **text, struct number *number)
{
	const char *at = *text;

	*number = (struct number){ .scale = 1 };
	if (!isdigit((unsigned char)*at))
		return false;
	for (; isdigit((unsigned char)*at); at++)
		if (__builtin_mul_overflow(number->whole, 10, &number->whole) ||
		    __builtin_add_overflow(number->whole, *at - '0', &number->whole))
			return false;
	if (*at == '.' && isdigit((unsigned char)at[1])) {
		at++;
		for (int i = 0; i < MAX_DECIMALS && isdigit((unsigned char)*at); i++) {
			number->fraction = number->fraction * 10 + (*at++ - '0');
			number->scale *= 10;
		}
	}
	*text = at + strspn(at, " ");
	return true;
}

/* Reads one of `units`, or of any that follow it in its table. */
static const struct unit *read_unit(const char **text, const struct unit *units)
{
	size_t length = 0;

	while (isalpha((unsigned char)(*text)[length]))
		length++;
	for (; units->name; units++) {
		if (strlen(units->name) == length && !strncasecmp(*text, units->name, length)) {
			*text += length + strspn(*text + length, " ");
			return units;
		}
	}
	return NULL;
}

static bool add(__u64 *total, const struct number *number, __u64 value)
{
	unsigned __int128 sum = *total + (unsigned __int128)number->whole * value +
	                        (unsigned __int128)number->fraction * value / number->scale;

	*total = sum;
	return sum <= INT64_MAX;
}

bool duration_parse(const char *text, __u64 *duration)
{
	const struct unit *unit = durations;
	struct number number;

	*duration = 0;
	do {
		if (!read_number(&text, &number))
			return false;
		if (!*text && unit == durations)
			return add(duration, &number, SECOND);
		unit = read_unit(&text, unit);
		if (!unit || !add(duration, &number, unit->value))
			return false;
		unit++;
	} while (*text);
	return true;
}

struct units_text duration_format(__u64 duration)
{
	struct units_text out = { "0s" };
	char *end = out.text;

	for (const struct unit *unit = durations; unit->name; unit++) {
		if (duration >= unit->value)
			end += sprintf(end, "%llu%s", duration / unit->value, unit->name);
		duration %= unit->value;
	}
	return out;
}

bool size_parse(const char *text, __u64 *size)
{
	struct number number;

	*size = 0;
	if (!read_number(&text, &number))
		return false;
	if (!*text)
		return number.scale == 1 && add(size, &number, 1);

	const struct unit *unit = read_unit(&text, sizes);

	return unit && !*text && add(size, &number, unit->value);
}

struct units_text size_format(__u64 size)
{
	struct units_text out = { "0B" };
	const struct unit *unit;

	if (!size)
		return out;
	for (unit = sizes; size % unit->value; unit++)
		;
	if (size / unit->value < 1024) {
		snprintf(out.text, sizeof(out.text), "%llu%s", size / unit->value, unit->name);
		return out;
	}
	for (unit = sizes; size < unit->value || !strchr(unit->name, 'i'); unit++)
		;
	snprintf(out.text, sizeof(out.text), "%.1f%s", (double)size / unit->value, unit->name);
	return out;
}
