#include "policy/ruleset.h"

#include <string.h>

#include "policy/cluster.h"
#include "policy/compiled.h"
#include "policy/hint.h"
#include "policy/host.h"
#include "policy/name.h"
#include "policy/routes.h"
#include "policy/stand_in.h"
#include "policy/trusted.h"
#include "shared/address.h"

#define MAX_LISTING_COST (10UL * POLICY_MAX_ENTRIES) /* see index_cost() */

struct prefix_id {
	struct address address;
	__u64 length;
};

enum selection {
	ALL_RULES,
	PRIVATE_RULES,
	DENY_RULES
};

struct spans {
	struct span *items;
	size_t count;
};

/* A range is cut around the ports that have a check of their own by default. */
static __u32 same_check_until(__u32 first, __u32 last)
{
	static const __u32 special[] = { SERVICE(PROTO_TCP, 80), SERVICE(PROTO_TCP, 443) };

	for (size_t i = 0; i < ARRAY_SIZE(special); i++)
		if (first <= special[i] && special[i] <= last)
			return first == special[i] ? first : special[i] - 1;
	return last;
}

static void add_spans(struct spans *spans, const struct rule *rule, struct range range)
{
	while (range.first <= range.last) {
		struct span *span = APPEND(spans->items, spans->count);

		span->first = range.first;
		span->last = range.last;
		if (rule->deny) {
			span->denial = rule->quiet ? DENIAL_QUIET : DENIAL_LOUD;
			return;
		}
		if (rule_is_by_name(rule))
			span->last = same_check_until(range.first, range.last);
		span->until[rule_check(rule, range.first)] = rule->until;
		range.first = span->last + 1;
	}
}

static const struct class *build_class(struct ruleset *ruleset, const struct group *group,
                                       enum selection selection)
{
	struct spans spans = { 0 };

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];

		if (rule->deny && !rule_denies_connections(rule))
			continue;
		if (selection == ALL_RULES || rule->deny ||
		    (selection == PRIVATE_RULES && rule->private))
			for (size_t j = 0; j < rule->range_count; j++)
				add_spans(&spans, rule, rule->ranges[j]);
	}

	AUTO_FREE struct class *class = class_from_spans(spans.items, spans.count);

	free(spans.items);
	if (!class)
		return NULL;

	struct class *shared = table_get(&ruleset->classes, &class->id, sizeof(class->id));

	if (shared)
		return shared;
	table_put(&ruleset->classes, &class->id, sizeof(class->id), class);
	return TAKE(class);
}

static struct group *add_to_group(struct ruleset *ruleset, struct group *group,
                                  const struct rule *rule)
{
	if (!group) {
		group = xalloc(sizeof(*group));
		group->older = ruleset->newest;
		ruleset->newest = group;
	}
	*APPEND(group->rules, group->rule_count) = rule;
	return group;
}

static void add_rule(struct ruleset *ruleset, const struct rule *rule)
{
	struct host prefixes[2];

	if (rule_is_by_name(rule)) {
		void **slot = index_slot(&ruleset->names, rule->host.text);

		*slot = add_to_group(ruleset, *slot, rule);
	}
	for (size_t i = 0, count = host_prefixes(&rule->host, prefixes); i < count; i++) {
		struct prefix_id id = { prefixes[i].address, prefixes[i].length };
		struct group *group = add_to_group(
			ruleset, table_get(&ruleset->by_prefix, &id, sizeof(id)), rule);

		group->prefix.address = id.address;
		group->prefix.value.length = id.length;
		table_put(&ruleset->by_prefix, &id, sizeof(id), group);
		ruleset->has_length[address_is_ipv4(&id.address)][id.length] = true;
	}
}

const struct group *ruleset_longest_prefix(const struct ruleset *ruleset,
                                           const struct address *address, int length)
{
	for (; length >= 0; length--) {
		if (!ruleset->has_length[address_is_ipv4(address)][length])
			continue;

		struct prefix_id id = { prefix_mask(address, length), length };
		const struct group *group = table_get(&ruleset->by_prefix, &id, sizeof(id));

		if (group)
			return group;
	}
	return NULL;
}

static void finish_prefix(struct ruleset *ruleset, struct group *group)
{
	struct ruleset_prefix *prefix = &group->prefix;

	prefix->class = group->all;
	prefix->value.class = class_id(group->all);
	prefix->value.allows = group->all && group->all->allows;
	prefix->value.nested =
		ruleset_longest_prefix(ruleset, &prefix->address, prefix->value.length - 1) != NULL;
	class_keep_pages(group->all, &ruleset->pages);
	*APPEND(ruleset->prefixes, ruleset->prefix_count) = *prefix;
}

struct ruleset *ruleset_compile(const struct policy *policy)
{
	struct ruleset *ruleset = xalloc(sizeof(*ruleset));

	ruleset->policy = policy;
	ruleset->routed = policy_needs_gateway(policy);
	for (size_t i = 0; i < policy->rule_count; i++)
		add_rule(ruleset, &policy->rules[i]);
	for (struct group *group = ruleset->newest; group; group = group->older) {
		group->all = build_class(ruleset, group, ALL_RULES);
		if (rule_is_by_name(group->rules[0])) {
			group->private = build_class(ruleset, group, PRIVATE_RULES);
			group->denied = build_class(ruleset, group, DENY_RULES);
		} else {
			finish_prefix(ruleset, group);
		}
	}
	return ruleset;
}

void ruleset_free(struct ruleset *ruleset)
{
	if (!ruleset)
		return;
	while (ruleset->newest) {
		struct group *group = ruleset->newest;

		ruleset->newest = group->older;
		free(group->rules);
		free(group);
	}
	index_clear(&ruleset->names);
	table_clear(&ruleset->by_prefix, NULL);
	table_clear(&ruleset->classes, free);
	table_clear(&ruleset->pages, free);
	free(ruleset->prefixes);
	free(ruleset);
}

void ruleset_release(struct ruleset **ruleset)
{
	ruleset_free(TAKE(*ruleset));
}

const struct ruleset_prefix *ruleset_prefixes(const struct ruleset *ruleset, size_t *count)
{
	*count = ruleset->prefix_count;
	return ruleset->prefixes;
}

static void combine_into(struct class **class, const struct class *more)
{
	if (more) {
		AUTO_FREE struct class *before = *class;

		*class = class_combine(before, more);
	}
}

static void combine_group(void *value, void *context)
{
	const struct group *group = value;
	struct name_classes *classes = context;

	combine_into(&classes->all, group->all);
	combine_into(&classes->private, group->private);
}

static void combine_denials(void *value, void *context)
{
	const struct group *group = value;
	struct name_classes *classes = context;

	combine_into(&classes->all, group->denied);
	combine_into(&classes->private, group->denied);
}

struct matching {
	const struct ruleset *ruleset;
	const struct search_list *search;
	index_visitor *visit;
	void *context;
};

/* Visits a group of only the deny rules, or of those and the rules with `private`. */
static void visit_part(const struct matching *matching, const struct group *group,
                       enum selection selection)
{
	const struct class *class = selection == DENY_RULES ? group->denied : group->private;
	struct group part = { .all = class, .private = class, .denied = group->denied };

	if (!class && !matching->ruleset->routed)
		return;
	for (size_t i = 0; i < group->rule_count; i++)
		if (group->rules[i]->deny ||
		    (selection == PRIVATE_RULES && group->rules[i]->private))
			*APPEND(part.rules, part.rule_count) = group->rules[i];
	matching->visit(&part, matching->context);
	free(part.rules);
}

static void visit_denials(void *group, void *matching)
{
	if (group)
		visit_part(matching, group, DENY_RULES);
}

/* A pattern such as "*" is meant for the internet, and allows nothing in a cluster unless it says
 * `private: true`. */
static void visit_in_cluster(void *value, void *context)
{
	const struct group *group = value;
	const struct matching *matching = context;
	const char *text = group->rules[0]->host.text;

	if (cluster_has_name(matching->search, text) ||
	    (strcmp(text, "*") != 0 && name_is_short(text)))
		matching->visit(value, matching->context);
	else
		visit_part(matching, group, PRIVATE_RULES);
}

static void match_forms(struct matching *matching, const char *name)
{
	const struct search_list *search = matching->search;
	const struct index *names = &matching->ruleset->names;
	bool in_cluster = cluster_has_name(search, name);
	index_visitor *visit = in_cluster ? visit_in_cluster : matching->visit;
	void *context = in_cluster ? matching : matching->context;

	index_match(names, name, visit, context);
	for (size_t i = 0; i < search_count(search); i++) {
		AUTO_FREE char *stem = search_stem(search, i, name);
		AUTO_FREE char *full_name = search_expand(search, i, name);

		if (full_name)
			visit_denials(index_exact(names, full_name), matching);
		if (!stem || (!in_cluster && !name_is_short(stem)))
			continue;
		/* web.dev is the internet's name, but a deny rule may be meant for the Service. And
		 * with a domain of the pod author's choice, a short rule would allow any server. */
		if (!name_is_short(stem) || i >= search->count - search->untrusted)
			index_match(names, stem, visit_denials, matching);
		else
			index_match(names, stem, visit, context);
	}
}

void ruleset_match(const struct ruleset *ruleset, const char *name,
                   const struct search_list *search, index_visitor *visit, void *context)
{
	struct matching matching = { ruleset, search, visit, context };
	const char *service = cluster_service_of(search, name);

	match_forms(&matching, name);
	if (service)
		match_forms(&matching, service);
}

bool ruleset_trusts(const struct ruleset *ruleset, const struct address *address)
{
	struct address canonical = address_canonical(address);

	return trusted_has(ruleset->policy, address) ||
	       (ruleset->policy->proxy && address_is_stand_in(&canonical));
}

bool ruleset_needs_no_private(const struct ruleset *ruleset, const struct destination *to)
{
	return to->address && (ruleset_trusts(ruleset, to->address) ||
	                       (to->name && (cluster_has_service(to->search, to->name) ||
	                                     stand_in_is_held(ruleset, to->name, to->address))));
}

struct name_classes ruleset_classify_at(const struct ruleset *ruleset, const char *name,
                                        const struct search_list *search,
                                        const struct address *address)
{
	struct name_classes classes = { 0 };
	struct destination to = { .name = name, .address = address, .search = search };
	bool plain = name_is_plain(name);
	bool reserved =
		address && cluster_withholds(search, name, address) && !name_is_localhost(name);

	ruleset_match(ruleset, name, search, plain && !reserved ? combine_group : combine_denials,
	              &classes);
	if (ruleset->routed && plain)
		ruleset_add_routes(ruleset, &to, &classes);
	if (ruleset_needs_no_private(ruleset, &to)) {
		free(classes.private);
		classes.private = class_copy(classes.all);
	}
	return classes;
}

struct name_classes ruleset_classify(const struct ruleset *ruleset, const char *name)
{
	return ruleset_classify_at(ruleset, name, NULL, NULL);
}

void ruleset_each_exact_name(const struct ruleset *ruleset,
                             void (*visit)(const char *name, void *context), void *context)
{
	size_t left = MAX_LISTING_COST / (index_cost(&ruleset->names) ?: 1);

	for (const struct group *group = ruleset->newest; group && left; group = group->older) {
		const struct host *host = &group->rules[0]->host;

		if (host->kind != HOST_NAME)
			continue;
		left--;

		struct name_classes classes = ruleset_classify(ruleset, host->text);

		if (group->all && group->all->allows && classes.all && classes.all->allows)
			visit(host->text, context);
		free(classes.all);
		free(classes.private);
	}
}
