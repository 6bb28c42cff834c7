#include "policy/path.h"

#include <ctype.h>
#include <string.h>

#include "util/alloc.h"

#define UNESCAPED "-._~!$&'()+,=:@/"

static bool is_escape(const char *at, const char *end)
{
	return end - at >= 3 && *at == '%' && isxdigit((unsigned char)at[1]) &&
	       isxdigit((unsigned char)at[2]);
}

static unsigned char escaped_byte(const char *escape)
{
	return strtoul((char[]){ escape[1], escape[2], '\0' }, NULL, 16);
}

static bool is_control(unsigned char byte)
{
	return byte < ' ' || byte == 0x7f;
}

size_t path_unescape(char *text, size_t length)
{
	char *out = text;

	for (const char *at = text, *end = text + length; at < end;) {
		bool escape = is_escape(at, end);

		*out++ = escape ? (char)escaped_byte(at) : *at;
		at += escape ? 3 : 1;
	}
	return out - text;
}

/* A lax decoder of UTF-8 turns these into ASCII, such as a dot or a slash. */
static bool is_overlong(const unsigned char *at)
{
	bool continues = at[1] >= 0x80;

	return at[0] == 0xc0 || at[0] == 0xc1 || (at[0] == 0xe0 && continues && at[1] < 0xa0) ||
	       (at[0] == 0xf0 && continues && at[1] < 0x90) ||
	       (at[0] >= 0xf8 && continues && at[1] < 0x88);
}

/* Windows drops the spaces at the end of a segment, and a proxy that decodes a path may pass on its
 * '?' or '#' as the end. */
static bool is_dot_segment(const char *segment)
{
	size_t dots = strspn(segment, ".");
	char next = segment[dots + strspn(segment + dots, " ")];

	return dots && dots <= 2 && (path_is_slash(next) || strchr("?#", next));
}

static const char *find_fault(const char *path)
{
	for (const char *at = path; *at; at++) {
		if (*at == ';')
			return "the path has a ';'";
		if (*at == '\\')
			return "the path has a backslash";
		if (is_overlong((const unsigned char *)at))
			return "the path has overlong UTF-8";
		if (path_is_slash(*at) && path_is_slash(at[1]))
			return "the path has '//'";
		if (path_is_slash(*at) && is_dot_segment(at + 1))
			return "the path has a '.' or '..' segment";
	}
	return NULL;
}

/* Some servers decode twice. That may change a path's letters, but not its structure. */
static const char *find_second_fault(const char *path, size_t length)
{
	static const char *const fault = "the path is encoded twice";
	const char *end = path + length;

	if (!strchr(path, '%'))
		return NULL;
	for (const char *at = path; at < end; at++)
		if (is_escape(at, end) &&
		    (is_control(escaped_byte(at)) || strchr("./%", escaped_byte(at))))
			return fault;

	AUTO_FREE char *twice = xstrdup(path);

	length = path_unescape(twice, length);
	twice[length] = '\0';
	return find_fault(twice) || path_unescape(twice, length) != length ? fault : NULL;
}

const char *path_decode(const char *text, size_t length, bool pattern, char *decoded)
{
	char *out = decoded;

	if (!length || *text != '/')
		return "the path does not start with '/'";
	for (const char *at = text, *end = text + length; at < end; at++) {
		bool escape = is_escape(at, end);
		unsigned char byte = escape ? escaped_byte(at) : (unsigned char)*at;

		if (*at == '%' && !escape)
			return "the path has a '%' that starts no escape";
		if (*at == '#')
			return "the path has a '#'";
		if (is_control(byte))
			return "the path has a control character";
		if (escape && byte == '/')
			byte = PATH_ENCODED_SLASH;
		if (pattern && *at == '*')
			byte = PATH_STAR;
		*out++ = (char)byte;
		at += escape ? 2 : 0;
	}
	*out = '\0';
	return find_fault(decoded) ?: find_second_fault(decoded, out - decoded);
}

char *path_encode(const char *decoded, size_t length)
{
	char *text = xalloc(3 * length + 1), *out = text;

	for (size_t i = 0; i < length; i++) {
		unsigned char byte = decoded[i];

		if (byte == PATH_STAR)
			*out++ = '*';
		else if (isascii(byte) && (isalnum(byte) || strchr(UNESCAPED, byte)))
			*out++ = (char)byte;
		else
			out += sprintf(out, "%%%02X", byte == PATH_ENCODED_SLASH ? '/' : byte);
	}
	return text;
}
