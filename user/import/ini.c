/* The INI files of npm and pip. */
#include <ctype.h>
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

char *import_trim(char *text)
{
	for (size_t end = strlen(text); end && isspace((unsigned char)text[end - 1]); end--)
		text[end - 1] = '\0';
	return text + strspn(text, " \t");
}

bool import_says_yes(const char *text)
{
	return text && (!strcasecmp(text, "on") || (*text && strchr("1tTyY", *text)));
}

static json_t *open_section(json_t *sections, const char *name)
{
	if (!json_object_get(sections, name))
		json_object_set_new(sections, name, json_object());
	return json_object_get(sections, name);
}

/* Returns the list of the value's lines, or NULL if the line sets nothing. */
static json_t *set_value(json_t *section, char *line, bool python)
{
	char *key = strsep(&line, python ? "=:" : "=");

	if (!line && python)
		return NULL;
	key = import_trim(key);
	for (char *at = key; python && *at; at++)
		*at = *at == '_' ? '-' : tolower((unsigned char)*at);
	if (python && text_starts_with(key, "--"))
		key += strlen("--");
	if (!python && *key && strchr("\"'", *key)) {
		key++;
		key[strcspn(key, "\"'")] = '\0';
	}
	json_object_set_new(section, key,
	                    line ? json_pack("[s]", import_trim(line)) : json_pack("[b]", true));
	return json_object_get(section, key);
}

json_t *ini_parse(const char *text, bool python)
{
	json_t *sections = json_object(), *section = open_section(sections, ""), *value = NULL;
	AUTO_FREE char *copy = xstrdup(text);
	size_t key_indent = 0;

	for (char *rest = copy; rest;) {
		char *start = strsep(&rest, "\n"), *line = import_trim(start);
		size_t indent = line - start;

		if (!*line || *line == '#' || *line == ';')
			continue;
		if (python && value && indent > key_indent) {
			json_array_append_new(value, json_string(line));
		} else if (*line == '[' && strchr(line, ']')) {
			*strchr(line, ']') = '\0';
			section = open_section(sections, line + 1);
			value = NULL;
		} else {
			value = set_value(section, line, python);
			key_indent = indent;
		}
	}
	return sections;
}
