/* Vercel Sandbox: a denied subnet wins, and names are matched in the TLS hello. */
#include <string.h>

#include "import/importer.h"

static const char *const policy_keys[] = { "allow", "subnets", NULL };
static const struct dialect domains = {
	.wildcards = WILDCARDS_LABELS, .kinds = NAMES_ONLY, .qualified = true, .name_ports = ":443"
};
static const struct dialect denying = { .deny = true };

static json_t *find_policy(const struct source *source)
{
	json_t *policy = json_object_get(source->root, "networkPolicy");

	policy = policy ?: json_object_get(source->root, "network_policy");
	return policy ?: source->root;
}

static bool is_mode(const json_t *policy, const char *mode)
{
	return json_is_string(policy) && !strcmp(json_string_value(policy), mode);
}

/* In YAML, or beside other keys, a bare `allow` list is a Postern policy. */
static bool matches(const struct source *source)
{
	json_t *policy = find_policy(source), *allow = json_object_get(policy, "allow");

	return policy != source->root || is_mode(policy, "allow-all") ||
	       is_mode(policy, "deny-all") || json_object_get(policy, "subnets") ||
	       json_is_object(allow) ||
	       (allow && source->is_json && !import_other_key(policy, policy_keys));
}

/* A rule's `match` only selects the requests that it transforms; the others pass unchanged. */
static bool only_transforms(const json_t *rules)
{
	static const char *const known[] = { "match", "transform", NULL };
	json_t *rule;
	size_t index;

	json_array_foreach(rules, index, rule)
		if (!json_object_get(rule, "transform") || import_other_key(rule, known))
			return false;
	return json_is_array(rules);
}

static void read_domain_map(struct import *import, json_t *map)
{
	const char *domain;
	json_t *rules;

	json_object_foreach(map, domain, rules) {
		AUTO_FREE char *where = xasprintf("allow[%s]", import_safe_text(domain));

		/* To leave the host out is not enough, as a wildcard may cover it. */
		if (!only_transforms(rules)) {
			import_warn(import,
			            "%s is denied: it has rules with no transform, which match or "
			            "forward requests that Postern cannot see",
			            where);
			import_entry(import, "a key of allow", domain, &denying);
			continue;
		}
		if (json_array_size(rules))
			import_warn(import,
			            "%s is allowed, but Postern adds no headers to requests",
			            where);
		import_entry(import, "a key of allow", domain, &domains);
	}
}

static void read_vercel(struct import *import)
{
	static const char *const subnet_keys[] = { "allow", "deny", NULL };
	json_t *policy = find_policy(import->source), *subnets = json_object_get(policy, "subnets");
	json_t *allow = json_object_get(policy, "allow");

	if (is_mode(policy, "allow-all")) {
		import_everything(import);
		return;
	}
	if (is_mode(policy, "deny-all"))
		return;
	if (!json_is_object(policy) || import_other_key(policy, policy_keys) ||
	    (subnets && !json_is_object(subnets)) || import_other_key(subnets, subnet_keys))
		import_fail(import,
		            "a Vercel policy is \"allow-all\", \"deny-all\", or an object with "
		            "allow, subnets.allow and subnets.deny; remove anything else");
	if (json_is_object(allow))
		read_domain_map(import, allow);
	else
		import_entries(import, policy, "allow", &domains);
	import_entries(import, subnets, "allow",
	               &(struct dialect){ .kinds = ADDRESSES_ONLY, .prefixes = true });
	import_entries(import, subnets, "deny", &denying);
}

const struct format format_vercel = {
	.name = "vercel",
	.title = "Vercel Sandbox",
	.signature = "\"allow-all\", \"deny-all\", or JSON with only allow and subnets",
	.structured = true,
	.matches = matches,
	.read = read_vercel,
};
