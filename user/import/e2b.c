/* E2B: whatever is not denied is allowed, and an allow rule overrides a deny rule. */
#include <string.h>

#include "import/importer.h"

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
static const struct dialect allowing = { .wildcards = WILDCARDS_LEADING, .prefixes = true };
static const struct dialect denying = { .deny = true };

struct lists {
	struct hosts allowed, denied;
	bool closed; /* all is denied that is not allowed */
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

static void gather(struct import *import, const json_t *object, struct lists *lists)
{
	for (size_t i = 0; keys[i]; i++) {
		const json_t *value = json_object_get(object, keys[i]);
		enum field field = i / SPELLINGS;

		if (field == ALLOW)
			hosts_read_list(import, object, keys[i], &allowing, &lists->allowed);
		else if (field == DENY)
			hosts_read_list(import, object, keys[i], &denying, &lists->denied);
		else if (value && !json_is_boolean(value))
			import_fail(import, "'%s' must be true or false, without quotes", keys[i]);
		else
			lists->closed |= json_is_false(value);
	}
}

/* In a policy a denial wins, so the allowed prefixes are cut out of the denied ones. */
static void add_denials(struct import *import, struct lists *lists)
{
	AUTO(hosts_clear) struct hosts rest = { 0 };

	for (size_t i = 0; i < lists->denied.count; i++)
		hosts_subtract(&lists->denied.items[i], &lists->allowed, true, &rest);
	for (size_t i = 0; i < rest.count; i++)
		import_add(import, rest.items[i].text, "", &denying);
	for (size_t i = 0; rest.count && i < lists->allowed.count; i++)
		if (lists->allowed.items[i].kind != HOST_PREFIX)
			import_warn(import,
			            "an allowed name is denied wherever a denial covers it or "
			            "its address, though E2B would allow it");
}

static void read_e2b(struct import *import)
{
	json_t *network = json_object_get(import->source->root, "network");
	AUTO(lists_clear) struct lists lists = { 0 };

	gather(import, import->source->root, &lists);
	gather(import, network, &lists);
	import_warn_of_others(import, network ?: import->source->root, keys);
	for (size_t i = 0; i < lists.allowed.count; i++)
		import_add(import, lists.allowed.items[i].text, "", &allowing);
	for (size_t i = 0; i < lists.denied.count; i++)
		lists.closed |= !strcmp(lists.denied.items[i].text, "0.0.0.0/0");
	if (lists.closed)
		return;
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
