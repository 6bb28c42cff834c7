#include "cli/output/print.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/error.h"
#include "util/text.h"

bool print_uses_colour(void)
{
	return isatty(STDOUT_FILENO) && !*(getenv("NO_COLOR") ?: "") &&
	       strcmp(getenv("TERM") ?: "", "dumb") != 0;
}

void print_json(const json_t *json)
{
	json_dumpf(json, stdout, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(12));
	putchar('\n');
}

void print_line(const char *format, ...)
{
	AUTO_FREE char *line = NULL;
	va_list arguments;

	va_start(arguments, format);
	line = xvasprintf(format, arguments);
	va_end(arguments);

	AUTO_FREE char *safe = text_printable(line);

	puts(safe);
}

void print_field(const char *label, const char *text)
{
	if (text)
		print_line("  %-8s %s", label, text);
}

void print_fields(const char *label, const json_t *texts)
{
	const json_t *text;
	size_t index;

	json_array_foreach(texts, index, text)
		print_field(label, json_string_value(text));
}

/* The daemon lists only the first of very many. */
static void print_difference(char sign, const json_t *texts, json_int_t count)
{
	json_int_t unlisted = count - (json_int_t)json_array_size(texts);
	const json_t *text;
	size_t index;

	json_array_foreach(texts, index, text)
		print_line("  %c %s", sign, json_string_value(text) ?: "");
	if (unlisted > 0)
		print_line("  %c and %lld more", sign, unlisted);
}

void print_change_warnings(const json_t *change)
{
	const json_t *warning;
	size_t index;

	fflush(stdout);
	json_array_foreach(json_object_get(change, "warnings"), index, warning)
		complain("warning: %s: %s", json_text(change, "name") ?: "",
		         json_string_value(warning) ?: "");
}

void print_change(const json_t *change)
{
	json_int_t added = json_count(change, "added_count");
	json_int_t removed = json_count(change, "removed_count");
	json_int_t cut = json_count(change, "cut");

	print_line("%s: %lld added, %lld removed, %lld connection%s cut",
	           json_text(change, "name") ?: "", added, removed, cut, cut == 1 ? "" : "s");
	print_difference('-', json_object_get(change, "removed"), removed);
	print_difference('+', json_object_get(change, "added"), added);
}

json_int_t json_count(const json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

struct units_text time_left_format(const json_t *object)
{
	const json_t *left = json_object_get(object, "time_left");
	double seconds = json_number_value(left);

	if (!left)
		return (struct units_text){ "-" };
	if (seconds <= 0)
		return (struct units_text){ "ended" };

	__u64 whole = (__u64)seconds;

	return duration_format((whole + ((double)whole < seconds)) * SECOND);
}

char *target_format(const json_t *target)
{
	const char *link = json_text(target, "link");
	const char *netns = json_text(target, "netns");

	if (!link)
		return xstrdup(json_text(target, "cgroup") ?: "?");
	return xasprintf("%s %s%s%s", json_text(target, "kind") ?: "link", link,
	                 netns ? " in " : "", netns ?: "");
}

char *command_format(const json_t *sandbox)
{
	const json_t *word;
	char *line = NULL;
	size_t i;

	json_array_foreach(json_object_get(sandbox, "command"), i, word) {
		AUTO_FREE char *before = line;
		AUTO_FREE char *quoted = text_shell_word(json_string_value(word) ?: "");

		line = xasprintf("%s%s%s", before ?: "", before ? " " : "", quoted);
	}
	return line;
}
