#include "policy/overlap.h"

#include <string.h>

#include "policy/compiled.h"
#include "policy/host.h"
#include "shared/address.h"
#include "util/text.h"

#define MAX_TRIED 32

struct shortlist {
	const struct rule *rules[MAX_TRIED];
	size_t count;
};

struct overlap {
	const struct ruleset *ruleset;
	struct shortlist unchecked, names; /* of allow rules that are not overridden */
};

/* Whether `other`, whose host includes that of `rule`, is the rule that a search looks for. */
typedef bool rule_test(const struct rule *other, const struct rule *rule);

struct search {
	const struct rule *rule, *found;
	rule_test *test;
};

static bool ports_include(const struct rule *wide, const struct rule *rule)
{
	const struct range *range = wide->ranges, *end = range + wide->range_count;

	for (size_t i = 0; i < rule->range_count; i++) {
		while (range < end && range->last < rule->ranges[i].last)
			range++;
		if (range == end || range->first > rule->ranges[i].first)
			return false;
	}
	return true;
}

static bool ports_meet(const struct rule *one, const struct rule *other)
{
	for (size_t i = 0, j = 0; i < one->range_count && j < other->range_count;) {
		if (one->ranges[i].last < other->ranges[j].first)
			i++;
		else if (other->ranges[j].last < one->ranges[i].first)
			j++;
		else
			return true;
	}
	return false;
}

static bool check_is_no_stricter(const struct rule *wide, const struct rule *rule, __u32 service)
{
	enum check check = rule_check(wide, service);

	return check == CHECK_NONE || check == rule_check(rule, service) ||
	       !rule_covers(rule, service);
}

/* A rule's check is the same on all ports but 80 and 443. */
static bool checks_include(const struct rule *wide, const struct rule *rule)
{
	for (size_t i = 0; i < rule->range_count; i++)
		if (!check_is_no_stricter(wide, rule, rule->ranges[i].first) ||
		    !check_is_no_stricter(wide, rule, rule->ranges[i].last))
			return false;
	return check_is_no_stricter(wide, rule, SERVICE(PROTO_TCP, 80)) &&
	       check_is_no_stricter(wide, rule, SERVICE(PROTO_TCP, 443));
}

static bool opens_as_much(const struct rule *wide, const struct rule *rule)
{
	if (rule_is_by_name(rule))
		return wide->private >= rule->private && checks_include(wide, rule);
	if (wide->host.kind == HOST_LOCALHOST || !prefix_is_guarded(&rule->host))
		return true;
	return wide->host.length >= guard_length(&rule->host.address);
}

/* A rule with `http` has its host decrypted, which a plain allow rule does not. */
static bool requests_include(const struct rule *wide, const struct rule *rule)
{
	if (wide->item_count)
		return wide->portless >= rule->portless && rule_items_within(rule, wide);
	return wide->deny || !rule->item_count;
}

static bool subsumes(const struct rule *wide, const struct rule *rule)
{
	return wide->deny == rule->deny && ports_include(wide, rule) &&
	       requests_include(wide, rule) &&
	       (rule->deny ? wide->quiet <= rule->quiet : opens_as_much(wide, rule));
}

static bool overrides(const struct rule *other, const struct rule *rule)
{
	return other->deny && ports_include(other, rule) &&
	       (!other->item_count || rule_items_within(rule, other));
}

static bool is_deep(const char *pattern)
{
	return *pattern == '.' || text_starts_with(pattern, "**.") || !strcmp(pattern, "*");
}

/* Returns a name with '?' for each '*'. Only a wildcard matches '?', so a pattern that matches this
 * name matches all that the given pattern does at the same depth. */
static char *typical_name(const char *pattern)
{
	char *name = xstrdup(pattern + (*pattern == '.' || text_starts_with(pattern, "**.")));

	for (char *star = name; (star = strchr(star, '*'));)
		*star = '?';
	return name;
}

/* Two spellings can match the same names, as **.example.com and .*.example.com do. */
static bool same_hosts(const struct host *one, const struct host *other)
{
	AUTO_FREE char *name = typical_name(one->text);
	AUTO_FREE char *other_name = typical_name(other->text);

	return is_deep(one->text) == is_deep(other->text) && !strcmp(name, other_name);
}

/* Of two equivalent rules, the earlier shadows the later. */
static bool shadows(const struct rule *other, const struct rule *rule)
{
	return subsumes(other, rule) &&
	       (other < rule || !same_hosts(&other->host, &rule->host) || !subsumes(rule, other));
}

static void try_group(void *value, void *context)
{
	const struct group *group = value;
	struct search *search = context;
	const struct rule *rule = search->rule;

	for (size_t i = 0; i < group->rule_count && i < MAX_TRIED && !search->found; i++) {
		const struct rule *other = group->rules[i];

		if (other == rule || (is_deep(rule->host.text) && !is_deep(other->host.text)) ||
		    (rule->host.kind == HOST_LOCALHOST && other->host.kind != HOST_LOCALHOST))
			continue;
		if (search->test(other, rule))
			search->found = other;
	}
}

static const struct rule *find_wider(const struct ruleset *ruleset, const struct rule *rule,
                                     rule_test *test)
{
	struct search search = { .rule = rule, .test = test };
	struct host prefixes[2];

	if (!host_prefixes(&rule->host, prefixes)) {
		AUTO_FREE char *name = typical_name(rule->host.text);

		index_match(&ruleset->names, name, try_group, &search);
		return search.found;
	}

	const struct group *group;

	for (int length = prefixes->length;
	     (group = ruleset_longest_prefix(ruleset, &prefixes->address, length));
	     length = (int)group->prefix.value.length - 1)
		try_group((void *)group, &search);
	return search.found;
}

static bool skips_name_check(const struct rule *rule)
{
	if (rule_is_by_name(rule))
		return rule->check == CHECK_NONE;
	return rule->host.kind == HOST_PREFIX && !prefix_is_guarded(&rule->host);
}

static void shortlist_add(struct shortlist *list, const struct rule *rule)
{
	if (list->count < MAX_TRIED)
		list->rules[list->count++] = rule;
}

static const struct rule *shortlist_find(const struct shortlist *list, const struct rule *rule)
{
	for (size_t i = 0; i < list->count; i++)
		if (ports_meet(list->rules[i], rule))
			return list->rules[i];
	return NULL;
}

struct overlap *overlap_index(const struct policy *policy, const struct ruleset *ruleset)
{
	struct overlap *overlap = xalloc(sizeof(*overlap));

	overlap->ruleset = ruleset;
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct rule *rule = &policy->rules[i];

		if (rule->deny || overlap_overrider(overlap, rule))
			continue;
		if (skips_name_check(rule))
			shortlist_add(&overlap->unchecked, rule);
		if (rule_is_by_name(rule))
			shortlist_add(&overlap->names, rule);
	}
	return overlap;
}

const struct rule *overlap_overrider(const struct overlap *overlap, const struct rule *rule)
{
	return rule->deny ? NULL : find_wider(overlap->ruleset, rule, overrides);
}

const struct rule *overlap_shadower(const struct overlap *overlap, const struct rule *rule)
{
	return find_wider(overlap->ruleset, rule, shadows);
}

const struct rule *overlap_bypass(const struct overlap *overlap, const struct rule *rule)
{
	if (!rule_denies_connections(rule) || !rule_is_by_name(rule))
		return NULL;
	return shortlist_find(&overlap->unchecked, rule);
}

const struct rule *overlap_allowed_name(const struct overlap *overlap, const struct rule *rule)
{
	return shortlist_find(&overlap->names, rule);
}

static bool allows_every_request(const struct rule *other, const struct rule *rule)
{
	return !other->deny && !other->item_count && other->private >= rule->private &&
	       ports_meet(other, rule);
}

const struct rule *overlap_plain_rule(const struct overlap *overlap, const struct rule *rule)
{
	if (rule->deny || !rule->item_count)
		return NULL;
	return find_wider(overlap->ruleset, rule, allows_every_request);
}

const struct rule *overlap_gateway_bypass(const struct overlap *overlap, const struct rule *rule)
{
	for (size_t i = 0; rule->item_count && i < overlap->unchecked.count; i++) {
		const struct rule *other = overlap->unchecked.rules[i];

		/* A decrypted name is checked, whatever its own rules say. */
		if (other->host.kind == HOST_NAME && !strcmp(other->host.text, rule->host.text))
			continue;
		if (rule->portless ? rule_covers(other, SERVICE(PROTO_TCP, 443)) ||
		                             rule_covers(other, SERVICE(PROTO_TCP, 80))
		                   : ports_meet(other, rule))
			return other;
	}
	return NULL;
}
