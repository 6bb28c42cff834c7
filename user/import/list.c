/* The lists of Squid and Docker Sandboxes: an entry a line, which is a policy already. */
#include <string.h>

#include "import/importer.h"

/* Returns the number of the first line that is no entry, or zero. */
static unsigned read_lines(const char *text, struct import *import, bool *has_host)
{
	AUTO_FREE char *copy = xstrdup(text);
	unsigned number = 1;

	for (char *rest = copy; rest; number++) {
		char *line = strsep(&rest, "\n");
		AUTO(rule_clear) struct rule rule = { 0 };
		struct error ignored;

		/* A '#' inside a word may be part of a password. Cutting there would turn the user
		 * name into a host. */
		for (char *mark = line; (mark = strchr(mark, '#')); mark++) {
			if (mark == line || mark[-1] == ' ' || mark[-1] == '\t') {
				*mark = '\0';
				break;
			}
		}
		line = import_trim(line);
		if (!*line)
			continue;
		if (rule_parse(line, false, &rule, &ignored))
			return number;
		*has_host |= strpbrk(line, ".:") != NULL;
		if (import)
			import_keep(import, &rule);
	}
	return 0;
}

/* Any word is a valid name, so a list must have at least one entry with a dot or a colon. */
static bool matches(const struct source *source)
{
	bool has_host = false;

	return !read_lines(source->text, NULL, &has_host) && has_host;
}

static void read_list(struct import *import)
{
	bool has_host = false;
	unsigned line = read_lines(import->source->text, import, &has_host);

	if (line)
		import_fail(
			import,
			"line %u is not one name or address; 'postern check' on the file says why",
			line);
}

const struct format format_list = {
	.name = "list",
	.title = "a list of hosts",
	.matches = matches,
	.read = read_list,
};
