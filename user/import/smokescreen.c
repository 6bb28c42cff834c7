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

/* Smokescreen does not start with a glob for everything, and never connects to an IPv6 literal. */
static void read_globs(struct import *import, const json_t *object, const char *key,
                       const struct dialect *dialect, struct hosts *hosts)
{
	const json_t *list = import_array(import, object, key), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf("%s[%zu]", key, index);
		const char *text = json_string_value(item);

		if (text && (!strcmp(text, "*") || !strcmp(text, "*.")))
			import_fail(import,
			            "%s is a bare '*', which Smokescreen refuses; list the "
			            "domains, or use the role's action",
			            where);
		else if (text && !dialect->deny && strchr(text, ':'))
			import_drop(import, where, false,
			            "Smokescreen takes no port or IPv6 address");
		else
			hosts_read(import, where, text, dialect, hosts);
	}
}

static bool is_glob(const char *text)
{
	return *text != '.' && !strpbrk(text + (text_starts_with(text, "**.") ? 2 : 0), "*/");
}

/* Adds the glob, and each one that covers it, to a set. Two globs overlap only in that way. */
static void add_covering(json_t *set, const char *glob)
{
	json_object_set_new(set, glob, json_null());
	for (const char *dot = glob; (dot = strchr(dot, '.')); dot++) {
		AUTO_FREE char *wider = xasprintf("**%s", dot);

		json_object_set_new(set, wider, json_null());
	}
}

static bool any_covers(const json_t *set, const char *glob)
{
	AUTO_JSON json_t *covering = json_object();
	const char *wider;
	json_t *unused;

	add_covering(covering, glob);
	json_object_foreach(covering, wider, unused)
		if (json_object_get(set, wider))
			return true;
	return false;
}

static json_t *as_set(const struct hosts *hosts)
{
	json_t *set = json_object();

	for (size_t i = 0; i < hosts->count; i++)
		json_object_set_new(set, hosts->items[i].text, json_null());
	return set;
}

static void remove_covered(struct hosts *hosts, const struct hosts *denied)
{
	AUTO_JSON json_t *denied_set = as_set(denied);
	size_t kept = 0;

	for (size_t i = 0; i < hosts->count; i++) {
		if (any_covers(denied_set, hosts->items[i].text))
			free(hosts->items[i].text);
		else
			hosts->items[kept++] = hosts->items[i];
	}
	hosts->count = kept;
}

/* In a policy, a deny rule wins. So one that would block a name in the role's list is kept only
 * where a wider allow rule makes it necessary. */
static void add_denials(struct import *import, const struct hosts *denied, const struct hosts *own,
                        const struct hosts *global, bool open)
{
	AUTO_JSON json_t *own_set = as_set(own), *global_set = as_set(global),
			 *covering_own = json_object();

	for (size_t i = 0; i < own->count; i++)
		add_covering(covering_own, own->items[i].text);
	for (size_t i = 0; i < denied->count; i++) {
		const char *glob = denied->items[i].text;
		bool hides = json_object_get(covering_own, glob);

		if (any_covers(own_set, glob) || (hides && !open && !any_covers(global_set, glob)))
			continue;
		if (hides)
			import_warn(import,
			            "%s is denied as a whole, though Smokescreen would allow the "
			            "role's own names under it",
			            glob);
		import_add(import, glob, "", &denying);
	}
}

static void read_smokescreen(struct import *import)
{
	static const char *const known[] = { "name", "project", "action", "allowed_domains", NULL };
	static const char *const denials[] = { "global_deny_list", NULL };
	AUTO(hosts_clear) struct hosts own = { 0 }, global = { 0 }, denied = { 0 };
	json_t *role = choose_role(import);
	const char *action = json_text(role, "action") ?: "enforce";
	bool open = !strcmp(action, "open") || !strcmp(action, "report");

	if (!open && strcmp(action, "enforce") != 0)
		import_fail(import, "'action' must be enforce, report or open");
	import_refuse_denials(import, import->source->root, denials);
	import_warn_of_others(import, role, known);
	read_globs(import, role, "allowed_domains", &allowing, &own);
	read_globs(import, import->source->root, "global_allow_list", &allowing, &global);
	read_globs(import, import->source->root, "global_deny_list", &denying, &denied);
	for (size_t i = 0; i < denied.count; i++)
		if (!is_glob(denied.items[i].text))
			import_drop(import, denied.items[i].text, true,
			            "Smokescreen has no such pattern");
	if (!role) {
		import_warn(import, "the global lists are left out: with no service and no default "
		                    "role, Smokescreen denies everything");
		return;
	}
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
	add_denials(import, &denied, &own, &global, open);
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
