/* apt's sources, as one-line entries or as deb822 stanzas. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

#define BLANKS " \t"

/* A URI is kept as [LINE, TEXT]. */
struct scan {
	json_t *uris;
	json_t *stanza; /* the URIs of the open stanza, which may yet be disabled */
	bool seen, in_stanza, in_uris, in_enabled, disabled;
	unsigned line;
};

static void add_uris(struct scan *scan, char *text)
{
	for (char *word, *rest; (word = strtok_r(text, BLANKS, &rest)); text = NULL)
		json_array_append_new(scan->stanza, json_pack("[i, s]", scan->line, word));
}

static void end_stanza(struct scan *scan)
{
	if (!scan->disabled)
		json_array_extend(scan->uris, scan->stanza);
	json_array_clear(scan->stanza);
	scan->in_stanza = scan->in_uris = scan->in_enabled = scan->disabled = false;
}

/* deb [OPTIONS] URI SUITE COMPONENT... */
static bool scan_entry(struct scan *scan, char *line)
{
	char *type = line + strspn(line, BLANKS), *uri = type + strcspn(type, BLANKS);

	if (!*uri || (uri != type + strlen("deb") && uri != type + strlen("deb-src")) ||
	    strncmp(type, "deb-src", uri - type) != 0)
		return false;
	uri += strspn(uri, BLANKS);
	if (*uri == '[' && strchr(uri, ']'))
		uri = strchr(uri, ']') + 1;
	uri += strspn(uri, BLANKS "\"");
	uri[strcspn(uri, BLANKS "\"")] = '\0';
	json_array_append_new(scan->uris, json_pack("[i, s]", scan->line, uri));
	return scan->seen = true;
}

static bool is_no(const char *word)
{
	static const char *const words[] = { "no", "false", "off", "disable", "without" };
	char *end;

	if (*word && !strtol(word, &end, 0) && !*end)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(words); i++)
		if (!strcasecmp(word, words[i]))
			return true;
	return false;
}

static void scan_field(struct scan *scan, char *line)
{
	if (!strchr(BLANKS, *line)) {
		const char *name = import_trim(strsep(&line, ":"));

		scan->in_stanza = line && !strpbrk(name, BLANKS);
		scan->in_uris = line && !strcasecmp(name, "URIs");
		scan->in_enabled = line && !strcasecmp(name, "Enabled");
		scan->seen |= scan->in_uris;
		if (scan->in_uris) /* of a repeated field, the last one counts */
			json_array_clear(scan->stanza);
	}
	if (scan->in_enabled)
		scan->disabled |= is_no(import_trim(line));
	if (scan->in_uris)
		add_uris(scan, line);
}

/* NULL if the text has no source at all. */
static json_t *find_uris(const char *text)
{
	AUTO_JSON json_t *uris = json_array(), *stanza = json_array();
	struct scan scan = { uris, stanza, .line = 1 };
	AUTO_FREE char *copy = xstrdup(text);

	for (char *rest = copy; rest; scan.line++) {
		char *line = strsep(&rest, "\n"), first = line[strspn(line, BLANKS)];
		bool continues = scan.in_stanza && strchr(BLANKS, *line);

		/* A line of blanks does not end a stanza. */
		if (!*line)
			end_stanza(&scan);
		else if (first && first != '#' && (continues || !scan_entry(&scan, line)))
			scan_field(&scan, line);
	}
	end_stanza(&scan);
	return scan.seen ? TAKE(uris) : NULL;
}

static bool matches(const struct source *source)
{
	AUTO_JSON json_t *uris = find_uris(source->text);

	return uris;
}

static void read_apt(struct import *import)
{
	AUTO_JSON json_t *uris = find_uris(import->source->text);
	json_t *pair;
	size_t index;

	json_array_foreach(uris, index, pair) {
		const char *uri = json_string_value(json_array_get(pair, 1));
		AUTO_FREE char *where = xasprintf("a source on line %lld",
		                                  json_integer_value(json_array_get(pair, 0)));

		if (!text_starts_with(uri, "cdrom:") && !text_starts_with(uri, "copy:"))
			import_url(import, where, uri);
	}
}

const struct format format_apt = {
	.name = "apt",
	.title = "apt sources",
	.signature = "a deb line or a URIs field",
	.matches = matches,
	.read = read_apt,
};
