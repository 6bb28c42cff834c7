/* sandbox-runtime and Claude Code: a TCP proxy. A denial wins, and no port means every port. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

#define FETCH_RULE "WebFetch(domain:"

static const struct dialect allowing = {
	.wildcards = WILDCARDS_LEADING, .ports = true, .name_ports = ":*", .address_ports = ":*"
};
static const struct dialect denying = { .deny = true, .ports = true };

static json_t *find_network(const struct source *source)
{
	return json_object_get(json_object_get(source->root, "sandbox"), "network")
	               ?: json_object_get(source->root, "network");
}

static bool matches(const struct source *source)
{
	const json_t *network = find_network(source);

	return json_object_get(network, "allowedDomains") ||
	       json_object_get(network, "deniedDomains");
}

/* Claude Code may apply the domains of its WebFetch permissions to the sandbox too. */
static void read_permissions(struct import *import, const char *key, bool deny)
{
	const json_t *permissions = json_object_get(import->source->root, "permissions");
	const json_t *list = import_array(import, permissions, key), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		const char *text = json_string_value(item);

		if (!text || !text_starts_with(text, FETCH_RULE))
			continue;
		text += strlen(FETCH_RULE);

		AUTO_FREE char *domain = xstrndup(text, strcspn(text, ")"));
		AUTO_FREE char *where = xasprintf("permissions.%s[%zu]", key, index);

		if (deny)
			import_entry(import, where, domain, &denying);
		else
			import_warn(import, "%s (%s) is left out: it is a permission of one tool",
			            where, import_safe_text(domain));
	}
}

static void read_sandbox_runtime(struct import *import)
{
	static const char *const known[] = { "allowedDomains", "deniedDomains", NULL };
	json_t *network = find_network(import->source);

	import_entries(import, network, "allowedDomains", &allowing);
	import_entries(import, network, "deniedDomains", &denying);
	import_entries(import, json_object_get(import->source->root, "network"), "deniedDomains",
	               &denying);
	read_permissions(import, "allow", false);
	read_permissions(import, "deny", true);
	import_warn_of_others(import, network, known);
}

const struct format format_sandbox_runtime = {
	.name = "sandbox-runtime",
	.title = "sandbox-runtime or Claude Code",
	.signature = "network.allowedDomains or network.deniedDomains",
	.structured = true,
	.matches = matches,
	.read = read_sandbox_runtime,
};
