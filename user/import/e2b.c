/* E2B: whatever is not denied is allowed, and an allow rule overrides a deny rule. No rule opens a
 * private address. */
#include <string.h>

#include "import/importer.h"
#include "util/net.h"

enum field {
	ALLOW,
	DENY,
	INTERNET,
};

#define SPELLINGS 2

static const char *const keys[] = {
	"allowOut", "allow_out",           "denyOut",
	"deny_out", "allowInternetAccess", "allow_internet_access",
	NULL,
};
static const struct dialect allowing = {
	.wildcards = WILDCARDS_LEADING, .prefixes = true, .public_only = true, .qualified = true
};
static const struct dialect denying = { .deny = true };

struct lists {
	struct hosts allowed, denied;
	bool closed;    /* all is denied that is not allowed */
	bool has_names; /* in allowOut, also among the entries that are left out */
};

static void lists_clear(struct lists *lists)
{
	hosts_clear(&lists->allowed);
	hosts_clear(&lists->denied);
}

static bool matches(const struct source *source)
{
	const json_t *network = json_object_get(source->root, "network");

	for (const char *const *key = keys; *key; key++)
		if (json_object_get(source->root, *key) || json_object_get(network, *key))
			return true;
	return false;
}

/* E2B takes any other entry for a name. */
static bool is_prefix(const char *text)
{
	AUTO_FREE char *start = xstrndup(text, strcspn(text, "/"));
	struct address ignored;

	return address_parse(start, &ignored);
}

static void read_allowed(struct import *import, const json_t *object, const char *key,
                         struct lists *lists)
{
	const json_t *item;
	size_t index;

	hosts_read_list(import, object, key, &allowing, &lists->allowed);
	json_array_foreach(json_object_get(object, key), index, item)
		lists->has_names |= json_is_string(item) && !is_prefix(json_string_value(item));
}

/* E2B appends "/32" to an entry with no length, even to an IPv6 address. */
static void read_denied(struct import *import, const json_t *object, const char *key,
                        struct hosts *denied)
{
	const json_t *list = import_array(import, object, key), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf("%s[%zu]", key, index);
		const char *text = json_string_value(item) ?: "";

		if (!is_prefix(text))
			import_fail(import,
			            "%s is no address or prefix, so E2B refuses it; to deny "
			            "all that is not allowed, write 0.0.0.0/0",
			            where);
		if (!hosts_read(import, where, text, &denying, denied) || strchr(text, '/'))
			continue;

		struct host *host = &denied->items[denied->count - 1];

		if (host->kind != HOST_PREFIX || address_is_ipv4(&host->address))
			continue;
		host->length = 32;
		host->address = prefix_mask(&host->address, host->length);
		import_warn(import, "%s denies its whole /32, as in E2B; for one address, add /128",
		            where);
	}
}

static void gather(struct import *import, const json_t *object, struct lists *lists)
{
	for (size_t i = 0; keys[i]; i++) {
		const json_t *value = json_object_get(object, keys[i]);
		enum field field = i / SPELLINGS;

		if (field == ALLOW)
			read_allowed(import, object, keys[i], lists);
		else if (field == DENY)
			read_denied(import, object, keys[i], &lists->denied);
		else if (value && !json_is_boolean(value))
			import_fail(import, "'%s' must be true or false, without quotes", keys[i]);
		else
			lists->closed |= json_is_false(value);
	}
}

/* E2B allows by default, so to skip a misspelt switch would open the internet. */
static void refuse_misspelt_keys(struct import *import, json_t *object)
{
	const char *key;
	json_t *value;

	json_object_foreach(object, key, value) {
		bool is_switch = strcasestr(key, "internet");
		const char *right = is_switch ? "allow_internet_access" : "network";

		if ((is_switch || !strcasecmp(key, "network")) && strcmp(key, right) != 0 &&
		    strcmp(key, "allowInternetAccess") != 0)
			import_fail(import,
			            "'%s' may close the internet, but is not known; write %s",
			            import_safe_text(key), right);
	}
}

/* In a policy a denial wins, so the allowed prefixes are cut out of the denied ones. */
static void add_denials(struct import *import, struct lists *lists)
{
	AUTO(hosts_clear) struct hosts rest = { 0 };

	hosts_merge(&lists->allowed);
	hosts_merge(&lists->denied);
	for (size_t i = 0; i < lists->denied.count; i++)
		hosts_subtract(&lists->denied.items[i], &lists->allowed, true, &rest);
	for (size_t i = 0; i < rest.count; i++)
		import_add(import, rest.items[i].text, "", &denying);
}

static void read_e2b(struct import *import)
{
	json_t *network = json_object_get(import->source->root, "network");
	AUTO(lists_clear) struct lists lists = { 0 };

	if (network && !json_is_object(network) && !json_is_null(network))
		import_fail(import, "'network' must be an object, with allowOut and denyOut");
	gather(import, import->source->root, &lists);
	gather(import, network, &lists);
	import_refuse_denials(import, import->source->root, keys);
	import_warn_of_others(import, network ?: import->source->root, keys);
	for (size_t i = 0; i < lists.allowed.count; i++)
		import_add(import, lists.allowed.items[i].text, "", &allowing);
	for (size_t i = 0; i < lists.denied.count; i++)
		lists.closed |= !strcmp(lists.denied.items[i].text, "0.0.0.0/0");
	if (lists.closed)
		return;
	refuse_misspelt_keys(import, import->source->root);
	refuse_misspelt_keys(import, network);
	if (lists.has_names)
		import_fail(import, "E2B refuses names in allowOut while the internet is open; add "
		                    "0.0.0.0/0 to denyOut");
	import_everything(import);
	add_denials(import, &lists);
}

const struct format format_e2b = {
	.name = "e2b",
	.title = "E2B",
	.signature = "allowOut, denyOut or allow_internet_access",
	.structured = true,
	.matches = matches,
	.read = read_e2b,
};
