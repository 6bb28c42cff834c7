#include "policy/grant.h"

#include <errno.h>
#include <string.h>

#include "policy/name.h"
#include "policy/routes.h"
#include "policy/words.h"
#include "shared/address.h"

#define ORIGIN "grant"

static int make_private(struct rule *grant, struct error *error)
{
	AUTO(rule_clear) struct rule given = *grant;
	AUTO_FREE char *to = rule_destination(&given);
	struct entry entry = {
		.to = to,
		.check = given.check == CHECK_BY_PORT ? NULL : check_word(given.check),
		.private = CHOICE_YES,
		.items = (const char *const *)given.items,
		.item_count = given.item_count,
	};

	return rule_from_entry(&entry, grant, error);
}

int grant_parse(const char *entry, bool private, __u64 until, struct rule *grant,
                struct error *error)
{
	int result =
		private && entry[0] != '{'
			? rule_from_entry(&(struct entry){ .to = entry, .private = CHOICE_YES },
	                                  grant, error)
			: rule_parse(entry, false, grant, error);

	if (!result && private && grant->item_count)
		result = make_private(grant, error);
	if (result)
		return result;
	grant->origin = xstrdup(ORIGIN);
	grant->until = until;
	return 0;
}

static int append_copy(struct policy *policy, const struct rule *grant, struct error *error)
{
	struct rule copy;
	int result = grant_parse(grant->text, false, grant->until, &copy, error);

	if (result)
		return result;
	copy.reason = grant->reason ? xstrdup(grant->reason) : NULL;
	*APPEND(policy->rules, policy->rule_count) = copy;
	return 0;
}

static bool same_destination(const struct rule *one, const struct rule *other)
{
	return !strcmp(one->host.text, other->host.text) &&
	       one->range_count == other->range_count &&
	       !memcmp(one->ranges, other->ranges, one->range_count * sizeof(*one->ranges));
}

typedef bool grant_test(const struct rule *grant, const struct rule *like);

static bool same_grant(const struct rule *grant, const struct rule *like)
{
	return same_destination(grant, like) && grant->item_count == like->item_count &&
	       (!like->item_count || rule_items_within(grant, like));
}

/* An entry with no `http` revokes all the grants for its destination. */
static bool is_revoked(const struct rule *grant, const struct rule *like)
{
	return like->item_count ? same_grant(grant, like) : same_destination(grant, like);
}

/* Removes the grants that pass the test, if there is one, and those that ended before `now`. */
static size_t remove_grants(struct policy *policy, grant_test *test, const struct rule *like,
                            __u64 now)
{
	size_t kept = 0, before = policy->rule_count;

	for (size_t i = 0; i < before; i++) {
		struct rule *rule = &policy->rules[i];

		if (rule_is_grant(rule) && (rule->until < now || (test && test(rule, like))))
			rule_clear(rule);
		else
			policy->rules[kept++] = *rule;
	}
	policy->rule_count = kept;
	return before - kept;
}

static struct address last_address(const struct host *host)
{
	struct address last = host->address;

	for (unsigned bit = host->length; bit < ADDRESS_BITS; bit++)
		last.bytes[bit / 8] |= 0x80 >> bit % 8;
	return last;
}

/* The deny rule that covers the destination, or NULL. A short name's rule also allows its full
 * names, so each of those must be covered too. */
static const struct rule *denying_rule(const struct ruleset *ruleset, struct destination to,
                                       __u64 now)
{
	struct explanation said = ruleset_explain(ruleset, &to, now);
	const char *name = to.name;

	if (said.verdict.until || said.verdict.reason != REASON_DENY_RULE)
		return NULL;
	for (size_t i = 0; name && i < search_count(to.search); i++) {
		AUTO_FREE char *full = search_expand(to.search, i, name);

		to.name = full ?: name;

		struct verdict verdict = ruleset_explain(ruleset, &to, now).verdict;

		if (verdict.until || verdict.reason != REASON_DENY_RULE)
			return NULL;
	}
	return said.rule;
}

/* The deny rule that covers both ends of each of the grant's ranges, or NULL. */
static const struct rule *overriding_rule(const struct ruleset *ruleset, const struct rule *grant,
                                          const struct search_list *search, __u64 now)
{
	AUTO_FREE char *name = rule_is_by_name(grant) ? pattern_sample(grant->host.text) : NULL;
	struct address ends[] = { grant->host.address, last_address(&grant->host) };
	const struct rule *rule = NULL;

	if (grant->host.kind == HOST_LOCALHOST)
		ends[0] = ends[1] = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	for (size_t i = 0; i < 2 * grant->range_count; i++) {
		const struct range *range = &grant->ranges[i / 2];
		struct destination to = { .name = name,
			                  .address = name ? NULL : &ends[i % 2],
			                  .service = i % 2 ? range->last : range->first,
			                  .search = search };

		rule = denying_rule(ruleset, to, now);
		if (!rule)
			return NULL;
	}
	return rule;
}

/* A deny rule, if such rules cover the typical requests of each of the grant's items at
 * both ends of each of its ranges; or NULL. */
static const struct rule *overriding_http_rule(const struct policy *policy,
                                               const struct ruleset *ruleset,
                                               const struct rule *grant,
                                               const struct search_list *search, __u64 now)
{
	AUTO_FREE char *name = pattern_sample(grant->host.text);
	struct request_rule denial = { 0 };

	for (size_t i = 0; i < 2 * grant->range_count; i++) {
		const struct range *range = &grant->ranges[i / 2];
		struct destination to = { .name = name,
			                  .service = i % 2 ? range->last : range->first,
			                  .search = search };
		size_t count;
		AUTO_FREE struct request_rule *rules = ruleset_request_rules(ruleset, &to, &count);

		for (size_t j = 0; j < grant->item_count; j++) {
			struct item_verdict verdict =
				request_decide_item(rules, count, grant->items[j], now);

			if (!verdict.all_denied)
				return NULL;
			denial = *verdict.denial;
		}
	}
	return policy_rule_of(policy, &denial);
}

static bool is_http3_of_decrypted(const struct ruleset *ruleset, const struct rule *grant,
                                  const struct search_list *search, __u64 now)
{
	struct destination to = { .name = grant->host.text,
		                  .service = SERVICE(PROTO_UDP, 443),
		                  .search = search };

	if (grant->host.kind != HOST_NAME || grant->ranges[0].first != to.service ||
	    grant->ranges[grant->range_count - 1].last != to.service)
		return false;

	struct explanation said = ruleset_explain(ruleset, &to, now);

	return !said.verdict.until && said.verdict.reason == REASON_DENY_RULE && !said.rule;
}

static int check_item_bytes(const struct policy *policy, const struct rule *grant,
                            struct error *error)
{
	size_t bytes = rule_item_bytes(grant);

	for (size_t i = 0; grant->item_count && i < policy->rule_count; i++)
		bytes += rule_item_bytes(&policy->rules[i]);
	if (bytes <= POLICY_MAX_ITEM_BYTES)
		return 0;
	return fail(error, EINVAL,
	            "with the grant, the 'http' items would be larger than %d KiB in all; revoke "
	            "some grants, or use wider paths",
	            POLICY_MAX_ITEM_BYTES >> 10);
}

int grant_add(struct policy *policy, const struct rule *grant, const struct search_list *search,
              __u64 now, struct error *error)
{
	remove_grants(policy, same_grant, grant, now);
	if (check_item_bytes(policy, grant, error))
		return -EINVAL;

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	const struct rule *denial = overriding_rule(ruleset, grant, search, now);

	if (!denial && grant->item_count)
		denial = overriding_http_rule(policy, ruleset, grant, search, now);
	if (is_http3_of_decrypted(ruleset, grant, search, now))
		return fail(error, EEXIST,
		            "the grant would allow nothing, since %s is decrypted, and the gateway "
		            "does not speak HTTP/3; clients fall back to TCP",
		            grant->host.text);
	if (denial)
		return fail(error, EEXIST,
		            "the grant would allow nothing, since 'deny %s' (%s) overrides it; "
		            "remove that rule first",
		            denial->text, denial->origin);
	ruleset_free(TAKE(ruleset));
	return append_copy(policy, grant, error);
}

int grant_remove(struct policy *policy, const struct rule *grant, struct error *error)
{
	if (remove_grants(policy, is_revoked, grant, 0))
		return 0;
	return fail(error, ESRCH, "there is no grant of %s; 'postern status' lists the grants",
	            grant->text);
}

int grants_carry(const struct policy *from, struct policy *to, __u64 now, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < from->rule_count; i++)
		if (rule_is_grant(&from->rules[i]) && from->rules[i].until > now)
			result = append_copy(to, &from->rules[i], error);
	return result;
}

int policy_without_grants(const struct policy *policy, struct policy **copy, struct error *error)
{
	AUTO_JSON json_t *json = policy_to_json(policy);
	int result = policy_from_json(json, copy, error);

	if (!result)
		remove_grants(*copy, NULL, NULL, FOREVER);
	return result;
}
