/* Cilium's selectors for names, and the limit that rules.dns puts on them. */
#include <fnmatch.h>
#include <string.h>

#include "import/cilium.h"
#include "util/text.h"

void cilium_read_selector(struct import *import, const char *where, const json_t *item, bool deny,
                          struct hosts *hosts)
{
	const char *pattern = json_text(item, "matchPattern");
	struct dialect dialect = { .deny = deny,
		                   .wildcards = pattern ? WILDCARDS_AS_IN_POLICY : WILDCARDS_NONE,
		                   .kinds = NAMES_ONLY,
		                   .qualified = true };

	if (json_object_size(item) != 1) {
		import_drop(import, where, deny,
		            "an element needs one matchName or one matchPattern");
		return;
	}
	if (hosts_read(import, where, pattern ?: json_text(item, "matchName"), &dialect, hosts) &&
	    pattern && text_starts_with(pattern, "**."))
		import_warn(import,
		            "%s is imported as any depth, as from Cilium 1.19; older versions "
		            "match one label, for which write '*.'",
		            import_safe_text(pattern));
}

void cilium_read_dns(struct import *import, const char *where, const json_t *rule,
                     struct cilium_dns *dns)
{
	AUTO_FREE char *part = xasprintf("%s: a name in rules.dns", where);
	const json_t *groups = import_array(import, rule, "toPorts"), *group, *item;
	size_t index, inner;

	json_array_foreach(groups, index, group) {
		const json_t *list = import_array(import, json_object_get(group, "rules"), "dns");

		json_array_foreach(list, inner, item) {
			dns->limited = true;
			cilium_read_selector(import, part, item, false, &dns->patterns);
		}
	}
}

/* A copy with slashes for dots, in which fnmatch() keeps a '*' within one label. */
static char *as_path(const char *name)
{
	char *path = xstrdup(name);

	for (char *dot = path; (dot = strchr(dot, '.'));)
		*dot = '/';
	return path;
}

/* Does `outer` match every name that `inner` does? Only a '*' matches a '*' in `inner`. */
static bool covers(const char *outer, const char *inner)
{
	if (!strchr(outer, '*') || !strcmp(inner, "*"))
		return !strcmp(outer, inner);
	if (!strcmp(outer, "*"))
		return true;
	/* Most pairs differ in their ends, and need no copies. */
	if (!text_ends_with(inner, strrchr(outer, '*') + 1))
		return false;

	AUTO_FREE char *pattern = as_path(outer), *path = as_path(inner);

	if (!text_starts_with(outer, "**."))
		return !text_starts_with(inner, "**.") && !fnmatch(pattern, path, FNM_PATHNAME);
	for (const char *rest = path; (rest = strchr(rest, '/')); rest++)
		if (!fnmatch(pattern + strlen("**"), rest, FNM_PATHNAME))
			return true;
	return false;
}

static void add_copy(struct hosts *hosts, const struct host *host)
{
	struct host *copy = APPEND(hosts->items, hosts->count);

	*copy = *host;
	copy->text = xstrdup(host->text);
}

static bool resolves_wholly(const struct cilium_dns *dns, const struct host *peer)
{
	for (size_t i = 0; i < dns->patterns.count; i++)
		if (covers(dns->patterns.items[i].text, peer->text))
			return true;
	return !dns->limited;
}

void cilium_keep_resolvable(struct import *import, const char *where, struct cilium_dns *dns,
                            struct hosts *peers)
{
	struct hosts kept = { 0 };

	for (size_t i = 0; i < peers->count; i++) {
		const struct host *peer = &peers->items[i];
		size_t before = kept.count;

		if (peer->kind == HOST_PREFIX || resolves_wholly(dns, peer)) {
			add_copy(&kept, peer);
		} else {
			for (size_t j = 0; j < dns->patterns.count; j++)
				if (covers(peer->text, dns->patterns.items[j].text))
					add_copy(&kept, &dns->patterns.items[j]);
			import_warn(import, "%s (%s) is %s", where, peer->text,
			            kept.count > before
			                    ? "narrowed to the names in rules.dns"
			                    : "left out: no entry of rules.dns covers it");
		}
		dns->names_used |= peer->kind != HOST_PREFIX && kept.count > before;
	}
	hosts_clear(peers);
	*peers = kept;
}

void cilium_dns_clear(struct cilium_dns *dns)
{
	hosts_clear(&dns->patterns);
}
