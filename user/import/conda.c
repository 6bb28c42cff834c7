/* conda's channels, from .condarc. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

static const char *const keys[] = {
	"channels",        "default_channels",     "channel_alias",
	"custom_channels", "custom_multichannels", "mirrored_channels",
};

static bool matches(const struct source *source)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (json_object_get(source->root, keys[i]))
			return true;
	return false;
}

/* Does the file say where the channel of that name is? */
static bool is_located(const json_t *root, const char *name)
{
	AUTO_FREE char *channel = xstrndup(name, strcspn(name, "/"));

	if (!strcmp(name, "nodefaults") || !strcmp(name, "local"))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (json_object_get(json_object_get(root, keys[i]), channel))
			return true;
	if (!strcmp(name, "defaults"))
		return json_array_size(json_object_get(root, "default_channels"));
	return json_text(root, "channel_alias");
}

/* A channel, or a list or mapping of them. */
static void read_channels(struct import *import, const char *key, json_t *value)
{
	const char *text = json_string_value(value), *name;
	AUTO_FREE char *where = xasprintf("a value of %s", key);
	json_t *child;
	size_t index;

	if (text && (strchr(text, ':') || strchr("/.", *text)))
		import_url(import, where, text);
	else if (text && !is_located(import->source->root, text))
		import_warn(import,
		            "the channel %s is left out, as the file does not name its host; "
		            "write its URL, or set %s",
		            import_safe_text(text),
		            strcmp(text, "defaults") != 0 ? "channel_alias" : "default_channels");
	json_array_foreach(value, index, child)
		read_channels(import, key, child);
	json_object_foreach(value, name, child)
		read_channels(import, key, child);
}

static void read_conda(struct import *import)
{
	static const char *const limits[] = { "allowlist_channels", "whitelist_channels",
		                              "denylist_channels" };
	const json_t *root = import->source->root;

	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		read_channels(import, keys[i], json_object_get(root, keys[i]));
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		if (json_array_size(json_object_get(root, limits[i])))
			import_warn(import,
			            "%s is not imported: a rule opens every channel on its host",
			            limits[i]);
	if (json_object_size(json_object_get(root, "proxy_servers")))
		import_drop(import, "the proxy", false, PROXY_REASON);
}

const struct format format_conda = {
	.name = "conda",
	.title = "conda configuration",
	.signature = "channels, default_channels, custom_channels or channel_alias",
	.structured = true,
	.matches = matches,
	.read = read_conda,
};
