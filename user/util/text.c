#include "util/text.h"

#include <stdint.h>
#include <string.h>
#include <unistr.h>

static bool is_terminal_control(uint32_t point)
{
	return point < 0x20 || (point >= 0x7f && point < 0xa0) ||
	       (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

static char *escape(const char *text, bool for_terminal)
{
	const uint8_t *at = (const uint8_t *)text, *stop = at + strlen(text);
	char *copy = xalloc(4 * strlen(text) + 1), *end = copy;

	while (at < stop) {
		ucs4_t point;
		int length = u8_mbtoucr(&point, at, stop - at);

		if (length < 0 || (for_terminal && is_terminal_control(point))) {
			end += sprintf(end, "\\x%02x", *at++);
			continue;
		}
		end = mempcpy(end, at, length);
		at += length;
	}
	return copy;
}

char *text_printable(const char *text)
{
	return escape(text, true);
}

json_t *text_json(const char *text)
{
	AUTO_FREE char *valid = text ? escape(text, false) : NULL;

	return json_string(valid);
}

char *text_clipped(const char *text, size_t limit)
{
	if (strnlen(text, limit + 1) <= limit)
		return xstrdup(text);
	while (limit && (text[limit] & 0xc0) == 0x80)
		limit--;
	return xasprintf("%.*s...", (int)limit, text);
}

char *text_shell_word(const char *text)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				    "0123456789.,:/@_-";

	if (*text && !text[strspn(text, plain)])
		return xstrdup(text);

	char *word = xalloc(4 * strlen(text) + 3), *end = word;

	*end++ = '\'';
	for (; *text; text++)
		end = *text == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, text, 1);
	*end = '\'';
	return word;
}

bool text_starts_with(const char *text, const char *prefix)
{
	return !strncmp(text, prefix, strlen(prefix));
}

bool text_ends_with(const char *text, const char *suffix)
{
	size_t length = strlen(text), tail = strlen(suffix);

	return length >= tail && !strcmp(text + length - tail, suffix);
}

const char *json_text(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

bool json_says(const json_t *object, const char *key, const char *value)
{
	return !strcmp(json_text(object, key) ?: "", value);
}
