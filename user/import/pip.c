/* pip's indexes, from pip.conf. */
#include <string.h>

#include "import/importer.h"

static const char *const url_keys[] = { "index-url", "extra-index-url", "find-links" };

static bool matches(const struct source *source)
{
	AUTO_JSON json_t *sections = ini_parse(source->text, true);
	const char *name;
	json_t *section;

	json_object_foreach(sections, name, section)
		for (size_t i = 0; *name && i < ARRAY_SIZE(url_keys); i++)
			if (json_object_get(section, url_keys[i]))
				return true;
	return json_object_get(sections, "global") || json_object_get(sections, "install");
}

static bool is_on(const json_t *section, const char *key)
{
	const json_t *lines = json_object_get(section, key);

	return import_says_yes(
		json_string_value(json_array_get(lines, json_array_size(lines) - 1)));
}

/* A command reads [global] and the section of its own name. These commands use an index. */
static bool is_read(const char *section)
{
	static const char *const names[] = { "global", "install", "download", "wheel",
		                             "index",  "list",    "lock" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (!strcmp(section, names[i]))
			return true;
	return false;
}

static void read_urls(struct import *import, const char *name, const json_t *section,
                      const char *key)
{
	AUTO_FREE char *where = xasprintf("a value of %s in [%s]", key, import_safe_text(name));
	json_t *lines = json_object_get(section, key), *line;
	size_t index;

	json_array_foreach(lines, index, line) {
		AUTO_FREE char *copy = xstrdup(json_string_value(line));
		char *rest;

		for (char *url = strtok_r(copy, " \t", &rest); url && !strchr("#;", *url);
		     url = strtok_r(NULL, " \t", &rest)) {
			import_url(import, where, url);
			if (!strcmp(key, "index-url")) /* pip does not split this one */
				return;
		}
	}
}

static void read_pip(struct import *import)
{
	AUTO_JSON json_t *sections = ini_parse(import->source->text, true);
	bool no_index = false, has_index = false;
	const char *name;
	json_t *section;

	json_object_del(sections, "");
	json_object_foreach(sections, name, section)
		no_index |= is_on(section, "no-index");
	json_object_foreach(sections, name, section) {
		if (!is_read(name)) {
			for (size_t i = 0; i < ARRAY_SIZE(url_keys); i++)
				if (json_object_get(section, url_keys[i]))
					import_warn(import,
					            "[%s] is left out: it is not [global], or a "
					            "command that uses an index",
					            import_safe_text(name));
			continue;
		}
		has_index |= json_object_get(section, "index-url") != NULL;
		for (size_t i = 0; i < ARRAY_SIZE(url_keys); i++)
			if (!no_index || !strstr(url_keys[i], "index"))
				read_urls(import, name, section, url_keys[i]);
		if (json_object_get(section, "proxy"))
			import_drop(import, "the proxy", false, PROXY_REASON);
	}
	if (no_index)
		import_warn(import, "the indexes are left out, as no-index is set");
	else if (!has_index)
		import_warn(import,
		            "pip's default index is left out, as the file does not name it; "
		            "for that, add --use python");
}

const struct format format_pip = {
	.name = "pip",
	.title = "pip configuration",
	.signature = "a section such as [global]",
	.matches = matches,
	.read = read_pip,
};
