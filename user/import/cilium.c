/* Cilium: Kubernetes documents, each of which selects its own workloads. */
#include "import/cilium.h"

#include <string.h>

#include "util/text.h"

static bool is_cilium(const json_t *document)
{
	const char *kind = json_text(document, "kind");
	const json_t *spec = json_object_get(document, "spec");

	if (kind)
		return !strcmp(kind, "CiliumNetworkPolicy") ||
		       !strcmp(kind, "CiliumClusterwideNetworkPolicy");
	return json_object_get(spec, "egress") || json_object_get(spec, "egressDeny");
}

/* The documents, with the items of a List in its place. */
static json_t *list_objects(const struct source *source)
{
	json_t *objects = json_array(), *document;
	size_t index;

	json_array_foreach(source->documents, index, document)
		if (json_array_extend(objects, json_object_get(document, "items")))
			json_array_append(objects, document);
	return objects;
}

static bool matches(const struct source *source)
{
	AUTO_JSON json_t *objects = list_objects(source);
	json_t *object;
	size_t index;

	json_array_foreach(objects, index, object)
		if (is_cilium(object))
			return true;
	return false;
}

/* Stores a spec under [NAMESPACE/]NAME, with "#2" and so on where that key is taken. `numbers` has
 * the last number that each name was given. */
static void add_spec(struct import *import, json_t *policies, json_t *numbers,
                     const json_t *document, json_t *spec)
{
	static const char *const denials[] = { "egressDeny", "ingressDeny", "enableDefaultDeny",
		                               NULL };
	const json_t *metadata = json_object_get(document, "metadata");
	const char *space = json_text(metadata, "namespace"), *kind = json_text(document, "kind");
	AUTO_FREE char *name = xasprintf("%s%s%s", space ?: "", space ? "/" : "",
	                                 json_text(metadata, "name") ?: "policy");
	AUTO_FREE char *label = xstrdup(name);
	bool everywhere = kind && strstr(kind, "Clusterwide");

	if (spec && !json_is_object(spec) && !json_is_null(spec))
		import_fail(import, "a spec of %s is no mapping; a list of them goes under 'specs'",
		            name);
	import_refuse_denials(import, spec, denials);
	if (!json_object_get(spec, "egress") && !json_object_get(spec, "egressDeny"))
		return;
	while (json_object_get(policies, label)) {
		json_int_t number = (json_integer_value(json_object_get(numbers, name)) ?: 1) + 1;

		json_object_set_new(numbers, name, json_integer(number));
		free(label);
		label = xasprintf("%s#%lld", name, number);
	}

	const char *scope = everywhere ? NULL : space ?: "";

	json_object_set_new(policies, label,
	                    json_pack("{s:O, s:s*}", "spec", spec, "namespace", scope));
}

static json_t *list_policies(struct import *import)
{
	AUTO_JSON json_t *objects = list_objects(import->source), *numbers = json_object();
	json_t *policies = json_object(), *object, *spec;
	size_t index, inner;

	json_array_foreach(objects, index, object) {
		if (!is_cilium(object)) {
			import_warn(import,
			            "a document of kind %s is left out: it is no Cilium policy",
			            import_safe_text(json_text(object, "kind")));
			continue;
		}

		const json_t *specs = import_array(import, object, "specs");

		if (json_object_get(object, "egressDeny"))
			import_fail(import, "'egressDeny' stands outside 'spec'; indent it");
		add_spec(import, policies, numbers, object, json_object_get(object, "spec"));
		json_array_foreach(specs, inner, spec)
			add_spec(import, policies, numbers, object, spec);
	}
	return policies;
}

static json_t *spec_field(const json_t *policy, const char *key)
{
	return json_object_get(json_object_get(policy, "spec"), key);
}

/* Whether `outer` has only matchLabels, and `inner` requires all of those labels too. */
static bool labels_follow(json_t *outer, const json_t *inner)
{
	static const char *const known[] = { "matchLabels", NULL };
	const json_t *labels = json_object_get(inner, "matchLabels");
	const char *key;
	json_t *value;

	json_object_foreach(json_object_get(outer, "matchLabels"), key, value)
		if (!json_equal(value, json_object_get(labels, key)))
			return false;
	return json_is_object(outer) && inner && !import_other_key(outer, known);
}

/* Does `policy` surely select every workload that `chosen` selects? */
static bool applies(const json_t *policy, const json_t *chosen)
{
	static const char *const selectors[] = { "endpointSelector", "nodeSelector" };
	const json_t *space = json_object_get(policy, "namespace");

	if (space && !json_equal(space, json_object_get(chosen, "namespace")))
		return false;
	for (size_t i = 0; i < ARRAY_SIZE(selectors); i++) {
		json_t *outer = spec_field(policy, selectors[i]),
		       *inner = spec_field(chosen, selectors[i]);

		if (outer != inner && !json_equal(outer, inner) && !labels_follow(outer, inner))
			return false;
	}
	return true;
}

static bool all_share_selector(json_t *policies, const json_t *chosen)
{
	const char *label;
	json_t *policy;

	json_object_foreach(policies, label, policy)
		if (spec_field(policy, "egress") &&
		    !(applies(policy, chosen) && applies(chosen, policy)))
			return false;
	return true;
}

/* The first policy that has egress, or else the first of all. */
static json_t *first_allowing(json_t *policies)
{
	const char *label;
	json_t *policy;

	json_object_foreach(policies, label, policy)
		if (spec_field(policy, "egress"))
			return policy;
	return json_object_iter_value(json_object_iter(policies));
}

static json_t *choose(struct import *import, json_t *policies)
{
	json_t *first = first_allowing(policies);

	if (!import->subject && all_share_selector(policies, first))
		return first;
	return import_choose(import, policies, "Cilium policy");
}

/* Reads the policy's egress, or its egressDeny if `dns` is NULL. */
static void read_rules(struct import *import, const char *label, const json_t *policy,
                       struct cilium_dns *dns)
{
	const char *key = dns ? "egress" : "egressDeny";
	json_t *rules = import_array(import, json_object_get(policy, "spec"), key), *rule;
	size_t index;

	json_array_foreach(rules, index, rule) {
		AUTO_FREE char *where = xasprintf("%s: %s[%zu]", label, key, index);

		cilium_read_rule(import, where, rule, dns);
	}
}

/* Pools the rules.dns of the policies that apply. Returns whether one of them has toFQDNs. */
static bool gather_dns(struct import *import, json_t *policies, const json_t *chosen,
                       struct cilium_dns *dns)
{
	json_t *policy, *rule;
	bool has_names = false;
	const char *label;
	size_t index;

	json_object_foreach(policies, label, policy) {
		if (!applies(policy, chosen))
			continue;
		json_array_foreach(spec_field(policy, "egress"), index, rule) {
			cilium_read_dns(import, label, rule, dns);
			has_names |= json_array_size(json_object_get(rule, "toFQDNs")) > 0;
		}
	}
	return has_names;
}

static void read_cilium(struct import *import)
{
	AUTO_JSON json_t *policies = list_policies(import);
	json_t *chosen = choose(import, policies), *policy;
	const char *label;

	if (!chosen)
		return;

	AUTO(cilium_dns_clear) struct cilium_dns dns = { 0 };
	bool has_names = gather_dns(import, policies, chosen, &dns);

	json_object_foreach(policies, label, policy) {
		if (!applies(policy, chosen) && spec_field(policy, "egressDeny"))
			import_warn(import,
			            "the denials of %s are kept, as it may select the same pods",
			            label);
		if (applies(policy, chosen))
			read_rules(import, label, policy, &dns);
		else if (spec_field(policy, "egress"))
			import_warn(import, "what %s allows is left out: its selector differs",
			            label);
		read_rules(import, label, policy, NULL);
	}
	if (dns.limited && !dns.names_used)
		import_warn(import, "no name resolves: rules.dns allows look-ups, but a policy "
		                    "answers only for names that it allows; add those names");
	if (!dns.limited && dns.names_used && has_names)
		import_warn(import,
		            "toFQDNs is imported as if any name may be looked up, as no rules.dns "
		            "applies; if another policy has one, import both together");
}

const struct format format_cilium = {
	.name = "cilium",
	.title = "Cilium",
	.signature = "a CiliumNetworkPolicy or CiliumClusterwideNetworkPolicy",
	.structured = true,
	.has_subjects = true,
	.matches = matches,
	.read = read_cilium,
};
