/* The text of a policy as editors save it, made into the one form that the parsers read. */
#include <string.h>
#include <unistr.h>

#include "policy/loader.h"

#define BYTE_ORDER_MARK 0xfeff
#define NO_BREAK_SPACE 0xa0

/* YAML ends a line at some of these, where an editor may not: a comment could hide a rule. */
static bool is_control(ucs4_t point)
{
	return (point < ' ' && point != '\t' && point != '\n') || (point >= 0x7f && point < 0xa0) ||
	       point == 0x2028 || point == 0x2029 || point == 0xfffe || point == 0xffff;
}

int encoding_clean(const char *file, char *text, size_t size, struct error *error)
{
	struct location location = { file, 1, 1 };
	char *out = text;
	int length;

	if (size >= 2 &&
	    (!memcmp(text, "\xff\xfe", 2) || !memcmp(text, "\xfe\xff", 2) || !text[0] != !text[1]))
		return fail_at(error, &location, "the file is UTF-16 or binary; save it as UTF-8");
	for (const char *at = text; at < text + size; at += length) {
		ucs4_t point;

		length = u8_mbtoucr(&point, (const uint8_t *)at, text + size - at);
		if (length < 0)
			return fail_at(error, &location,
			               "this is not UTF-8; save the file as UTF-8");
		if (point == BYTE_ORDER_MARK || (point == '\r' && at[1] == '\n'))
			continue;
		if (point == '\r' || point == '\n') {
			*out++ = '\n';
			location = (struct location){ file, location.line + 1, 1 };
			continue;
		}
		if (is_control(point))
			return fail_at(error, &location, "remove the control character U+%04X",
			               point);
		if (point == NO_BREAK_SPACE)
			*out++ = ' ';
		else
			out = (char *)memmove(out, at, length) + length;
		location.column++;
	}
	*out = '\0';
	return 0;
}
