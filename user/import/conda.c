/* conda's channels, from .condarc. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

#define DENYLIST "denylist_channels"

static const char *const keys[] = {
	"channels",        "default_channels",     "channel_alias",
	"custom_channels", "custom_multichannels", "mirrored_channels",
};

static bool matches(const struct source *source)
{
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++)
		if (json_object_get(source->root, keys[i]))
			return true;
	return json_object_get(source->root, DENYLIST);
}

static bool is_url(const char *text)
{
	return strchr(text, ':') || strchr("/.", *text);
}

/* Adds the URL of one member of a multichannel. A name there is looked for under the alias. */
static bool locate_member(const json_t *root, const char *text, json_t *urls)
{
	const char *url = text && is_url(text) ? text : json_text(root, "channel_alias");

	return url && !json_array_append_new(urls, json_string(url));
}

/* The channels of a multichannel, or NULL. */
static json_t *find_members(const json_t *root, const char *name)
{
	return json_object_get(json_object_get(root, "custom_multichannels"), name)
	               ?: !strcmp(name, "defaults") ? json_object_get(root, "default_channels")
	                                            : NULL;
}

/* A member of a multichannel also goes by the end of its URL. */
static void locate_among(const json_t *members, const char *name, json_t *urls)
{
	AUTO_FREE char *tail = xasprintf("/%s", name), *slashed = xasprintf("/%s/", name);
	json_t *member;
	size_t index;

	json_array_foreach(members, index, member) {
		const char *url = json_string_value(member) ?: "";

		if (text_ends_with(url, tail) || text_ends_with(url, slashed))
			json_array_append(urls, member);
	}
}

/* Adds the URLs of a channel that is no multichannel, trying its name and then its parents. */
static bool locate_name(const json_t *root, const char *name, json_t *urls)
{
	AUTO_FREE char *path = xstrdup(name);
	size_t before = json_array_size(urls);
	const char *key;
	json_t *members;

	for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
		*end = '\0';
		json_array_extend(
			urls, json_object_get(json_object_get(root, "mirrored_channels"), path));
		if (!json_array_append(
			    urls, json_object_get(json_object_get(root, "custom_channels"), path)))
			return true;
		locate_among(find_members(root, "defaults"), path, urls);
		json_object_foreach(json_object_get(root, "custom_multichannels"), key, members)
			locate_among(members, path, urls);
		if (json_array_size(urls) > before)
			return true;
	}
	return locate_member(root, name, urls);
}

/* Adds the URLs of a channel. Returns false if the file does not say where all of it is. */
static bool locate(const json_t *root, const char *text, json_t *urls)
{
	const json_t *members = find_members(root, text), *member;
	bool all = json_array_size(members);
	size_t index;

	if (is_url(text))
		return locate_member(root, text, urls);
	if (!strcmp(text, "nodefaults") || !strcmp(text, "local"))
		return true;
	if (!members && strcmp(text, "defaults") != 0)
		return !strchr(text, '$') && locate_name(root, text, urls);
	json_array_foreach(members, index, member)
		all &= locate_member(root, json_string_value(member), urls);
	return all;
}

static const char *setting_for(const char *channel)
{
	return strcmp(channel, "defaults") != 0 ? "channel_alias" : "default_channels";
}

/* A channel, or a list or mapping of them. */
static void read_channels(struct import *import, const char *key, json_t *value)
{
	const char *text = json_string_value(value), *name;
	AUTO_FREE char *where = xasprintf("a value of %s", key);
	AUTO_JSON json_t *urls = json_array();
	json_t *child;
	size_t index;

	if (text && !locate(import->source->root, text, urls))
		import_warn(import,
		            "the channel %s is left out, as the file does not name its host; "
		            "write its URL, or set %s",
		            import_safe_text(text), setting_for(text));
	json_array_foreach(urls, index, child)
		import_url(import, where, json_string_value(child) ?: "");
	json_array_foreach(value, index, child)
		read_channels(import, key, child);
	json_object_foreach(value, name, child)
		read_channels(import, key, child);
}

/* conda uses no channel that is missing from an allowlist. */
static void apply_allowlist(struct import *import, const char *key)
{
	json_t *list = import_array(import, import->source->root, key), *unused;
	AUTO_JSON json_t *listed = json_object();
	struct import only_listed = *import;
	const char *rule;
	void *next;

	if (!json_array_size(list))
		return;
	only_listed.allow = listed;
	read_channels(&only_listed, key, list);
	json_object_foreach_safe(import->allow, next, rule, unused)
	{
		if (json_object_get(listed, rule))
			continue;
		import_warn(import, "%s is left out: no channel of %s is there", rule, key);
		json_object_del(import->allow, rule);
	}
	import_warn(import, "%s is applied to hosts: a rule opens every channel on its host", key);
}

static void apply_denylist(struct import *import)
{
	const json_t *root = import->source->root, *list = import_array(import, root, DENYLIST),
		     *item, *url;
	size_t index, inner;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf(DENYLIST "[%zu]", index);
		const char *text = json_string_value(item);
		AUTO_JSON json_t *urls = json_array();

		/* A channel at an unknown host may be at one that the policy opens. */
		if (!text || (!locate(root, text, urls) && json_object_size(import->allow))) {
			AUTO_FREE char *why = xasprintf(
				"the file does not name its host; write its URL, or set %s",
				setting_for(text ?: ""));

			import_drop(import, where, true, why);
		}
		json_array_foreach(urls, inner, url)
			import_deny_url(import, where, json_string_value(url) ?: "");
	}
	if (json_object_size(import->deny))
		import_warn(import, DENYLIST
		            " is applied to hosts: a rule denies every channel on its host");
}

static bool is_offline(const json_t *root)
{
	const json_t *value = json_object_get(root, "offline");

	return json_is_true(value) || import_says_yes(json_string_value(value));
}

static void read_conda(struct import *import)
{
	/* The others are about packages, not about hosts. */
	static const char *const denials[] = { DENYLIST, "disallowed_packages", "disallow", NULL };
	json_t *root = import->source->root;

	import_refuse_denials(import, root, denials);
	if (is_offline(root)) {
		import_warn(import, "the channels are left out, as offline is set");
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		json_t *value = json_object_get(root, keys[i]);

		/* A multichannel called "defaults" replaces default_channels. */
		if (strcmp(keys[i], "default_channels") != 0 ||
		    value == find_members(root, "defaults"))
			read_channels(import, keys[i], value);
	}
	apply_allowlist(import, "allowlist_channels");
	apply_allowlist(import, "whitelist_channels");
	apply_denylist(import);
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
