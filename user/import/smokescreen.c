/* Smokescreen: a TCP proxy that asks, in turn, the role's list, the global deny list, the global
 * allow list and the role's action. */
#include <string.h>

#include "import/importer.h"
#include "util/text.h"

static const struct dialect allowing = { .wildcards = WILDCARDS_LEADING, .public_only = true };
static const struct dialect denying = { .deny = true };

static bool matches(const struct source *source)
{
	const json_t *root = source->root, *services = json_object_get(root, "services"), *role;
	size_t index;

	json_array_foreach(services, index, role)
		if (json_object_get(role, "allowed_domains") || json_object_get(role, "action"))
			return true;
	role = json_object_get(root, "default");
	return json_object_get(role, "allowed_domains") || json_object_get(role, "action") ||
	       json_object_get(root, "global_allow_list") ||
	       json_object_get(root, "global_deny_list");
}

static json_t *choose_role(struct import *import)
{
	json_t *root = import->source->root, *services = import_array(import, root, "services"),
	       *role;
	AUTO_JSON json_t *roles = json_object();
	size_t index;

	json_array_foreach(services, index, role) {
		const char *name = json_text(role, "name");

		if (!name || json_object_get(roles, name))
			import_fail(import, "services[%zu] needs a name of its own", index);
		json_object_set(roles, name, role);
	}
	role = json_object_get(root, "default");
	if (json_is_object(role))
		json_object_set(roles, json_object_get(roles, "default") ? "(default)" : "default",
		                role);
	return import_choose(import, roles, "role");
}

static bool is_glob(const char *text)
{
	return *text != '.' && !strpbrk(text + (text_starts_with(text, "**.") ? 2 : 0), "*/");
}

/* Two of these globs overlap only if one covers the other. */
static bool covers(const char *outer, const char *inner)
{
	return !strcmp(outer, inner) || !strcmp(outer, "*") ||
	       (text_starts_with(outer, "**.") && text_ends_with(inner, outer + 2));
}

static bool any_covers(const struct hosts *hosts, const char *inner)
{
	for (size_t i = 0; i < hosts->count; i++)
		if (covers(hosts->items[i].text, inner))
			return true;
	return false;
}

static bool covers_any(const char *outer, const struct hosts *hosts)
{
	for (size_t i = 0; i < hosts->count; i++)
		if (covers(outer, hosts->items[i].text))
			return true;
	return false;
}

static void remove_covered(struct hosts *hosts, const struct hosts *denied)
{
	size_t kept = 0;

	for (size_t i = 0; i < hosts->count; i++) {
		if (any_covers(denied, hosts->items[i].text))
			free(hosts->items[i].text);
		else
			hosts->items[kept++] = hosts->items[i];
	}
	hosts->count = kept;
}

/* In a policy, a deny rule wins. So one that would block a name in the role's list is kept only
 * where a wider allow rule makes it necessary. */
static void add_denial(struct import *import, const char *denied, const struct hosts *own,
                       bool necessary)
{
	bool hides = covers_any(denied, own);

	if (any_covers(own, denied) || (hides && !necessary))
		return;
	if (hides)
		import_warn(import,
		            "%s is denied as a whole, though Smokescreen would allow the "
		            "role's own names under it",
		            denied);
	import_add(import, denied, "", &denying);
}

static void read_smokescreen(struct import *import)
{
	static const char *const known[] = { "name", "project", "action", "allowed_domains", NULL };
	AUTO(hosts_clear) struct hosts own = { 0 }, global = { 0 }, denied = { 0 };
	json_t *role = choose_role(import);
	const char *action = json_text(role, "action") ?: "enforce";
	bool open = !strcmp(action, "open") || !strcmp(action, "report");

	if (!open && strcmp(action, "enforce") != 0)
		import_fail(import, "'action' must be enforce, report or open");
	import_warn_of_others(import, role, known);
	hosts_read_list(import, role, "allowed_domains", &allowing, &own);
	hosts_read_list(import, import->source->root, "global_allow_list", &allowing, &global);
	hosts_read_list(import, import->source->root, "global_deny_list", &denying, &denied);
	for (size_t i = 0; i < denied.count; i++)
		if (!is_glob(denied.items[i].text))
			import_drop(import, denied.items[i].text, true,
			            "Smokescreen has no such pattern");
	for (size_t i = 0; i < own.count; i++)
		import_add(import, own.items[i].text, ":*", &allowing);
	remove_covered(&global, &denied);
	for (size_t i = 0; i < global.count; i++)
		import_add(import, global.items[i].text, ":*", &allowing);
	if (open) {
		import_warn(import,
		            "the action is %s, so this policy opens every public name that is "
		            "not denied",
		            action);
		import_add(import, "*", ":*", &allowing);
	}
	for (size_t i = 0; i < denied.count; i++) {
		const char *text = denied.items[i].text;

		add_denial(import, text, &own, open || any_covers(&global, text));
	}
}

const struct format format_smokescreen = {
	.name = "smokescreen",
	.title = "Smokescreen",
	.signature = "services, default, global_allow_list or global_deny_list",
	.structured = true,
	.has_subjects = true,
	.matches = matches,
	.read = read_smokescreen,
};
