/* npm's registries, from .npmrc or from `npm config list --json`. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

/* Outside quotes, a ';' starts a comment, as '#' does. It becomes a '#' and is not cut off, so that
 * import_url() can tell if it stands in a password. */
static json_t *read_value(const char *line)
{
	const char *start = line + strspn(line, "\"'");
	AUTO_FREE char *value = xstrndup(start, strcspn(start, "\"' \t"));
	char *comment = start == line ? strchr(value, ';') : NULL;

	if (comment)
		*comment = '#';
	return !strcmp(value, "true") || text_starts_with(value, "true#") ? json_true()
	                                                                  : json_string(value);
}

static json_t *find_settings(const struct source *source)
{
	if (source->is_json)
		return json_incref(source->root);

	AUTO_JSON json_t *sections = ini_parse(source->text, false);
	json_t *settings = json_object(), *lines;
	const char *key;

	json_object_foreach(json_object_get(sections, ""), key, lines) {
		const char *value = json_string_value(json_array_get(lines, 0));

		json_object_set_new(settings, key, value ? read_value(value) : json_true());
	}
	return settings;
}

static bool is_registry(const char *key)
{
	return !strcmp(key, "registry") || (*key == '@' && text_ends_with(key, ":registry"));
}

static bool matches(const struct source *source)
{
	AUTO_JSON json_t *settings = find_settings(source);
	const char *key;
	json_t *value;

	json_object_foreach(settings, key, value)
		if (json_is_string(value) &&
		    (is_registry(key) || (text_starts_with(key, "//") && strstr(key, ":_"))))
			return true;
	return false;
}

static void read_npm(struct import *import)
{
	AUTO_JSON json_t *settings = find_settings(import->source);
	const char *key;
	json_t *value;

	if (json_is_true(json_object_get(settings, "offline"))) {
		import_warn(import, "the registries are left out, as offline is set");
		return;
	}
	json_object_foreach(settings, key, value) {
		if (!is_registry(key) || !json_is_string(value))
			continue;

		AUTO_FREE char *scope = xstrndup(key + 1, strcspn(key + 1, ":"));
		AUTO_FREE char *where = *key == '@'
		                                ? xasprintf("@%s:registry", import_safe_text(scope))
		                                : xstrdup(key);

		import_url(import, where, json_string_value(value));
	}
	if (!json_text(settings, "registry"))
		import_warn(import,
		            "npm's default registry is left out, as the file does not name it; "
		            "import the output of 'npm config list --json' instead");
	if (json_text(settings, "proxy") || json_text(settings, "https-proxy"))
		import_drop(import, "the proxy", false, PROXY_REASON);
}

const struct format format_npm = {
	.name = "npm",
	.title = "npm configuration",
	.signature = "a registry setting",
	.matches = matches,
	.read = read_npm,
};
