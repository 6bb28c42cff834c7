#include "policy/yaml_writer.h"

#include <ctype.h>
#include <stdarg.h>
#include <string.h>

#include "util/text.h"

/* U+FEFF, U+FFFE and U+FFFF harm no terminal, but a policy cannot hold them. */
static char *printable(const char *text)
{
	static const char *const refused[] = { "\xef\xbb\xbf", "\xef\xbf\xbe", "\xef\xbf\xbf" };
	char *copy = text_printable(text);

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		for (char *at = copy; (at = strstr(at, refused[i]));)
			memset(at, '?', strlen(refused[i]));
	return copy;
}

/* To other readers of YAML, a bare word such as `no` or `1e3` is not a string. */
static bool needs_quotes(const char *text)
{
	static const char plain[] = "abcdefghijklmnopqrstuvwxyz0123456789.-_:/";

	return !isalnum((unsigned char)*text) || text[strspn(text, plain)] || !strchr(text, '.') ||
	       text_ends_with(text, ":");
}

char *yaml_scalar(const char *text)
{
	if (!needs_quotes(text))
		return xstrdup(text);

	AUTO_FREE char *safe = printable(text);
	char *quoted = xalloc(2 * strlen(safe) + 3), *end = quoted;

	*end++ = '"';
	for (const char *at = safe; *at; at++) {
		if (*at == '"' || *at == '\\')
			*end++ = '\\';
		*end++ = *at;
	}
	*end = '"';
	return quoted;
}

char *yaml_rule(const char *text)
{
	return *text == '{' ? xstrdup(text) : yaml_scalar(text);
}

void yaml_comment(FILE *out, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);

	AUTO_FREE char *text = xvasprintf(format, arguments);

	va_end(arguments);

	AUTO_FREE char *safe = printable(text);

	fprintf(out, "#%s%s\n", *safe ? " " : "", safe);
}
