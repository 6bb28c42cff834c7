/* Runs the decision function over a ruleset, and finds the rule behind its verdict. */
#include <string.h>
#include <sys/param.h>

#include "policy/compiled.h"
#include "policy/name.h"
#include "shared/decide.h"

struct tables {
	const struct ruleset *ruleset;
	const struct destination *destination;
	struct learned *learned; /* NULL without a name */
	struct table name_pages;
};

static const struct group *find_prefix(const struct tables *tables, const struct address *address,
                                       int length)
{
	if (!tables->destination->address)
		length = MIN(length, IPV4_PREFIX);
	return ruleset_longest_prefix(tables->ruleset, address, length);
}

static const struct prefix *tables_prefix(const struct tables *tables, const struct prefix_key *key)
{
	struct address address;

	memcpy(address.words, key->words, sizeof(address.words));

	const struct group *group = find_prefix(tables, &address, key->length - PREFIX_KEY_BITS);

	return group ? &group->prefix.value : NULL;
}

static const struct class_page *tables_page(const struct tables *tables, __u64 id)
{
	return table_get(&tables->ruleset->pages, &id, sizeof(id))
	               ?: table_get(&tables->name_pages, &id, sizeof(id));
}

static struct learned *tables_learned(const struct tables *tables, const struct learned_key *key)
{
	(void)key;
	return tables->learned;
}

static bool tables_own_address(const struct tables *tables, const struct address *address)
{
	(void)address;
	return tables->destination->own_address;
}

/* A search for the rule that gave a verdict. */
struct rule_search {
	const struct verdict *verdict;
	__u32 service;
	bool any_service;          /* for a look-up */
	const struct class *class; /* of the name, for a look-up */
	bool may_allow;            /* the rules at hand can open the destination */
	bool guarded;
	__u64 now;
	const struct rule *rule;
};

/* `deny` has left the rule some service. */
static bool is_effective(const struct rule *rule, const struct class *class)
{
	const struct range *range = rule->ranges, *end = range + rule->range_count;

	for (const struct span *span = class->spans; span < class->spans + class->count; span++) {
		while (range < end && range->last < span->first)
			range++;
		if (range < end && range->first <= span->last && span_until(span))
			return true;
	}
	return false;
}

static bool gave_verdict(const struct rule_search *search, const struct rule *rule)
{
	const struct verdict *verdict = search->verdict;

	if (!search->any_service && !rule_covers(rule, search->service))
		return false;
	if (!verdict->until && verdict->reason == REASON_DENY_RULE)
		return rule_denies_connections(rule) && rule->quiet == verdict->quiet;
	if (rule->deny || !search->may_allow ||
	    (search->guarded && rule_is_by_name(rule) && !rule->private))
		return false;
	if (!verdict->until)
		return verdict->reason == REASON_EXPIRED && rule->until <= search->now;
	if (rule->until != verdict->until)
		return false;
	if (search->any_service)
		return is_effective(rule, search->class);
	if (verdict->routes & ROUTE_DECRYPT)
		return rule_is_by_name(rule) == (verdict->checks != 0);
	return !verdict->checks == !rule_check(rule, search->service);
}

/* If several rules gave the verdict, the first in the policy is chosen. */
static void search_group(void *value, void *context)
{
	const struct group *group = value;
	struct rule_search *search = context;

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];

		if (search->rule && rule >= search->rule)
			return;
		if (gave_verdict(search, rule))
			search->rule = rule;
	}
}

static const struct rule *find_rule(const struct tables *tables, const struct question *question,
                                    const struct verdict *verdict)
{
	const struct destination *destination = tables->destination;
	struct address address = address_canonical(&question->address);
	__u32 guard = guard_length(&address) ?: destination->own_address ? ADDRESS_BITS : 0;
	struct rule_search search = { .verdict = verdict,
		                      .service = question->service,
		                      .guarded = guard && !ruleset_needs_no_private(tables->ruleset,
		                                                                    destination),
		                      .now = question->now };

	for (const struct group *group = find_prefix(tables, &address, ADDRESS_BITS); group;
	     group = find_prefix(tables, &address, group->prefix.value.length - 1)) {
		search.may_allow = group->prefix.value.length >= guard;
		search_group((void *)group, &search);
	}
	if (!search.rule && destination->name) {
		search.may_allow = name_is_plain(destination->name);
		ruleset_match(tables->ruleset, destination->name, destination->search, search_group,
		              &search);
	}
	return search.rule;
}

static struct learned learn(struct tables *tables)
{
	const struct destination *to = tables->destination;
	struct name_classes classes =
		ruleset_classify_at(tables->ruleset, to->name, to->search, to->address);
	AUTO_FREE struct class *all = classes.all;
	AUTO_FREE struct class *private = classes.private;

	class_keep_pages(all, &tables->name_pages);
	class_keep_pages(private, &tables->name_pages);
	return (struct learned){ .class = class_id(all),
		                 .private_class = class_id(private),
		                 .expires = FOREVER,
		                 .allows = all && all->allows,
		                 .private = private && private->allows,
		                 .routed = all && all->routed };
}

struct explanation ruleset_explain(const struct ruleset *ruleset,
                                   const struct destination *destination, __u64 now)
{
	struct tables tables = { .ruleset = ruleset, .destination = destination };
	struct question question = { .address = address_from_ipv4(BE32(SOME_PUBLIC_ADDRESS)),
		                     .now = now,
		                     .service = destination->service,
		                     .steered = true };
	struct explanation explanation;
	struct learned learned;

	if (destination->address)
		question.address = *destination->address;
	if (destination->name) {
		learned = learn(&tables);
		tables.learned = &learned;
	}
	decide(&tables, &question, &explanation.verdict);
	explanation.rule = find_rule(&tables, &question, &explanation.verdict);
	table_clear(&tables.name_pages, free);
	return explanation;
}

static void note_allow_rule(void *value, void *context)
{
	const struct group *group = value;

	for (size_t i = 0; i < group->rule_count; i++)
		*(bool *)context |= !group->rules[i]->deny;
}

struct explanation ruleset_explain_searched(const struct ruleset *ruleset, const char *name,
                                            const struct search_list *search, __u64 now)
{
	struct name_classes classes = ruleset_classify_at(ruleset, name, search, NULL);
	AUTO_FREE struct class *all = classes.all;
	struct verdict verdict = { .reason = REASON_NAME };
	enum denial denial = DENIAL_NONE;
	bool denies_https = false, overrides = false;
	__u64 until = 0;

	free(classes.private);
	for (size_t i = 0; all && i < all->count; i++) {
		const struct span *span = &all->spans[i];

		until = MAX(until, span_until(span));
		denial = MAX(denial, span->denial);
		denies_https |= span->denial && span->first <= SERVICE(PROTO_TCP, 443) &&
		                span->last >= SERVICE(PROTO_TCP, 443);
	}
	/* A denial of some other port is not what keeps an unlisted name from resolving. */
	if (!until && denial && !denies_https)
		ruleset_match(ruleset, name, search, note_allow_rule, &overrides);
	if (until > now)
		verdict.until = until;
	else if (until)
		verdict.reason = REASON_EXPIRED;
	else if (denies_https || overrides)
		verdict = (struct verdict){ .reason = REASON_DENY_RULE,
			                    .quiet = denial == DENIAL_QUIET };

	struct rule_search found = { .verdict = &verdict,
		                     .any_service = true,
		                     .class = all,
		                     .may_allow = until,
		                     .now = now };

	ruleset_match(ruleset, name, search, search_group, &found);
	return (struct explanation){ verdict, found.rule };
}

struct explanation ruleset_explain_lookup(const struct ruleset *ruleset, const char *name,
                                          __u64 now)
{
	return ruleset_explain_searched(ruleset, name, NULL, now);
}

struct escape_search {
	struct table held; /* the deny rules that match the alias */
	const struct rule *escaped;
};

static void note_held(void *value, void *context)
{
	const struct group *group = value;
	struct escape_search *search = context;

	for (size_t i = 0; i < group->rule_count; i++)
		if (group->rules[i]->deny)
			table_put(&search->held, group->rules[i]->text,
			          strlen(group->rules[i]->text), search);
}

static void note_escaped(void *value, void *context)
{
	const struct group *group = value;
	struct escape_search *search = context;

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];

		if (rule->deny && (!search->escaped || rule < search->escaped) &&
		    !table_get(&search->held, rule->text, strlen(rule->text)))
			search->escaped = rule;
	}
}

const struct rule *ruleset_escaped_denial(const struct ruleset *ruleset, const char *alias,
                                          const char *target, const struct search_list *search)
{
	struct escape_search found = { 0 };

	ruleset_match(ruleset, alias, search, note_held, &found);
	ruleset_match(ruleset, target, search, note_escaped, &found);
	table_clear(&found.held, NULL);
	return found.escaped;
}

bool ruleset_keeps_address(const struct ruleset *ruleset, struct destination to, __u64 now,
                           struct explanation *why)
{
	struct address address = address_canonical(to.address);

	if (!to.own_address && !guard_length(&address))
		return true;
	to.service = 0;
	*why = ruleset_explain(ruleset, &to, now);

	/* An ended grant of every port hides the reason that a live rule for some port gives. */
	if (why->verdict.until || why->verdict.reason == REASON_PORT ||
	    why->verdict.reason == REASON_EXPIRED)
		return true;
	if (why->verdict.reason != REASON_DENY_RULE)
		*why = (struct explanation){ .verdict.reason = REASON_PRIVATE };
	return false;
}

/* A search for a live allow rule that is meant for a local name. A wildcard with no options covers
 * such a name only by chance, and could not open its addresses. */
struct local_search {
	__u64 now;
	bool exact_counts, found;
};

static void search_local(void *value, void *context)
{
	const struct group *group = value;
	struct local_search *search = context;

	for (size_t i = 0; i < group->rule_count; i++) {
		const struct rule *rule = group->rules[i];

		search->found |=
			!rule->deny && rule->until > search->now &&
			(rule->private || (search->exact_counts && rule->host.kind == HOST_NAME));
	}
}

enum locality ruleset_locality(const struct ruleset *ruleset, const char *name,
                               const struct search_list *search, __u64 now)
{
	bool localhost = name_is_localhost(name);
	bool loopback = localhost || name_is_this_host(name, search);
	struct local_search rules = { .now = now, .exact_counts = !localhost };

	if (!loopback && !name_extends_local(name, search))
		return LOCAL_NONE;
	ruleset_match(ruleset, name, search, search_local, &rules);
	if (rules.found && ruleset_explain_searched(ruleset, name, search, now).verdict.until)
		return localhost ? LOCAL_BY_RULE : LOCAL_NONE;
	return loopback ? LOCAL_LOOPBACK : LOCAL_NO_SUCH_NAME;
}
