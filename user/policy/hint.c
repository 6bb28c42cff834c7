#include "policy/hint.h"

#include <string.h>

#include "policy/cluster.h"
#include "policy/compiled.h"
#include "policy/name.h"
#include "policy/ports.h"
#include "policy/routes.h"
#include "policy/words.h"
#include "shared/address.h"
#include "util/net.h"

bool address_is_stand_in(const struct address *address)
{
	return address_is_ipv4(address) && BE32(address->words[3]) >> 17 == STAND_IN_BASE >> 17;
}

char *ports_suffix(enum proto proto, const char *ports)
{
	return proto == PROTO_ICMP ? xstrdup("/icmp")
	                           : xasprintf(":%s%s", ports, proto == PROTO_UDP ? "/udp" : "");
}

char *hint_http_entry(const struct entry_parts *parts, const char *const *items, size_t count)
{
	bool brackets = strchr(parts->host, ':') && *parts->ports == ':';
	AUTO_FREE char *to = xasprintf(brackets ? "[%s]%s" : "%s%s", parts->host, parts->ports);
	struct entry entry = {
		.to = to,
		.private = parts->private,
		.check = parts->check == CHECK_BY_PORT ? NULL : check_word(parts->check),
		.items = items,
		.item_count = count,
	};
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if ((parts->by_name && !name_is_plain(parts->host)) ||
	    rule_from_entry(&entry, &rule, &ignored) ||
	    rule.host.kind != (parts->by_name ? HOST_NAME : HOST_PREFIX))
		return NULL;
	return TAKE(rule.text);
}

char *hint_entry(const struct entry_parts *parts)
{
	return hint_http_entry(parts, NULL, 0);
}

/* The texts belong to the policy. */
struct items {
	const char **texts;
	size_t count;
};

static void items_clear(struct items *items)
{
	free(items->texts);
}

static void items_add(struct items *items, const struct rule *rule)
{
	for (size_t i = 0; i < rule->item_count; i++)
		*APPEND(items->texts, items->count) = rule->items[i];
}

static char *allow(const struct entry_parts *parts, struct items items)
{
	AUTO_FREE char *entry = hint_http_entry(parts, items.texts, items.count);

	return entry ? xasprintf("allow %s", entry) : NULL;
}

static char *one_port(__u32 service)
{
	AUTO_FREE char *port = xasprintf("%u", SERVICE_PORT(service));

	return ports_suffix(SERVICE_PROTO(service), port);
}

static char *allow_address(const struct destination *to)
{
	AUTO_FREE char *ports = one_port(to->service);
	struct address_text text = address_format(to->address);

	return allow(&(struct entry_parts){ text.text, false, ports, .check = CHECK_BY_PORT },
	             (struct items){ 0 });
}

static struct explanation explain_lookup(const struct ruleset *ruleset,
                                         const struct destination *to, __u64 now)
{
	return ruleset_explain_searched(ruleset, to->name, to->search, now);
}

/* Do the rules let the client through, from its look-up to its name check? */
static bool is_allowed(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;
	struct explanation why;

	if (to->name && !explain_lookup(ruleset, to, now).verdict.until)
		return false;
	if (use->lookup)
		return !to->address || ruleset_keeps_address(ruleset, *to, now, &why);

	struct verdict verdict = ruleset_explain(ruleset, to, now).verdict;

	return verdict.until &&
	       (!use->inspected || !verdict.checks || verdict.checks & 1 << use->check);
}

/* What the rules for the name say of one service, whatever its address. */
static struct span name_span(const struct ruleset *ruleset, const struct destination *to,
                             __u32 service)
{
	struct name_classes classes = ruleset_classify_at(ruleset, to->name, to->search, NULL);
	AUTO_FREE struct class *all = classes.all;

	free(classes.private);
	for (size_t i = 0; all && i < all->count; i++)
		if (all->spans[i].first <= service && service <= all->spans[i].last)
			return all->spans[i];
	return (struct span){ 0 };
}

/* `deny` would leave nothing of the entry. For a look-up with no port, that has both web ports. */
static bool is_forbidden(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;

	if (use->lookup && !to->address)
		return name_span(ruleset, to, to->service ?: SERVICE(PROTO_TCP, 443)).denial &&
		       name_span(ruleset, to, to->service ?: SERVICE(PROTO_TCP, 80)).denial;

	struct verdict verdict = ruleset_explain(ruleset, to, now).verdict;

	return !verdict.until && verdict.reason == REASON_DENY_RULE;
}

/* The private guard covers the address, and neither a trusted range nor an address rule opens it.
 */
static bool needs_private(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;
	struct denied_use by_address = *use;

	by_address.to.name = NULL;
	return to->address && (to->own_address || guard_length(to->address)) &&
	       !ruleset_needs_no_private(ruleset, to) && !is_allowed(ruleset, &by_address, now);
}

/* A rule for the name would allow the use, but for a stand-in address. */
static bool lacks_only_trust(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;

	if (to->own_address || !address_is_stand_in(to->address))
		return false;
	if (use->lookup)
		return explain_lookup(ruleset, to, now).verdict.until;

	struct span span = name_span(ruleset, to, to->service);

	return span.until[CHECK_NONE] > now ||
	       (use->inspected ? span.until[use->check] : span_until(&span)) > now;
}

static bool is_web(__u32 service)
{
	return service == SERVICE(PROTO_TCP, 443) || service == SERVICE(PROTO_TCP, 80);
}

/* The first rule that allows the name on the service, or NULL. With `plain`, it is a live one with
 * no `http`. */
static const struct rule *find_allowing(const struct ruleset *ruleset, const struct destination *to,
                                        bool plain, __u64 now)
{
	struct destination by_name = { to->name, .service = to->service, .search = to->search };
	size_t count;
	AUTO_FREE const struct rule **rules = ruleset_judging_rules(ruleset, &by_name, &count);

	for (size_t i = 0; i < count; i++)
		if (!rules[i]->deny && rule_is_by_name(rules[i]) &&
		    (!plain || (!rules[i]->item_count && rules[i]->until > now)))
			return rules[i];
	return NULL;
}

/* Finds the items that keep an entry for the service as narrow as the name's `http` rules are.
 * Returns false if any entry would get around one. */
static bool inherit_items(const struct ruleset *ruleset, struct destination to, __u64 now,
                          struct items *items)
{
	size_t count;
	AUTO_FREE const struct rule **rules = ruleset_http_rules(ruleset, &to, &count);

	to.service = to.service ?: SERVICE(PROTO_TCP, 443);
	if (!count || SERVICE_PROTO(to.service) == PROTO_ICMP ||
	    find_allowing(ruleset, &to, true, now))
		return true;

	bool listed = find_allowing(ruleset, &to, false, now);

	if (!listed && !is_web(to.service))
		return false;
	for (size_t i = 0; !listed && i < count; i++)
		if (rules[i]->deny && !rule_covers(rules[i], to.service))
			return false;
	/* Grants that have ended count only if there is nothing else. */
	for (int ended = 0; ended <= 1 && !items->count; ended++)
		for (size_t i = 0; i < count; i++)
			if (!rules[i]->deny && (rules[i]->until <= now) == ended &&
			    (!listed || rule_covers(rules[i], to.service)))
				items_add(items, rules[i]);
	return true;
}

static char *allow_request(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;
	size_t count;
	AUTO_FREE struct request_rule *rules = ruleset_request_rules(ruleset, to, &count);
	struct item_verdict verdict = request_decide_item(rules, count, use->item, now);

	if (verdict.denial || verdict.all_allowed)
		return NULL;

	/* The entry opens no more ports or checks than the rule that it adds to. */
	const struct rule *listed = find_allowing(ruleset, to, false, now);
	bool portless = listed ? listed->portless : is_web(to->service);
	AUTO_FREE char *ports = portless ? xstrdup("") : one_port(to->service);
	struct entry_parts parts = { to->name, true, ports, CHOICE_UNSET, CHECK_BY_PORT };
	const char *item = use->item;

	if (listed && listed->check != CHECK_NONE)
		parts.check = listed->check;
	if (to->address)
		parts.private = needs_private(ruleset, use, now) ? CHOICE_YES : CHOICE_NO;
	else if (listed)
		parts.private = listed->private ? CHOICE_YES : CHOICE_NO;
	return allow(&parts, (struct items){ &item, 1 });
}

/* An address rule has no name check, so it would get around the name's `http` rules. And a
 * stand-in address leads nowhere without its name. */
static bool address_rule_would_do(const struct ruleset *ruleset, const struct destination *to)
{
	return !ruleset_has_http_rule(ruleset, to) &&
	       !((ruleset->policy->proxy || ruleset->policy->ask) &&
	         address_is_stand_in(to->address));
}

static char *allow_name(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;
	struct entry_parts parts = { to->name, true, "", CHOICE_UNSET, CHECK_BY_PORT };
	struct explanation listed = explain_lookup(ruleset, to, now);
	bool private = needs_private(ruleset, use, now);
	AUTO_FREE char *ports = NULL;
	AUTO(items_clear) struct items items = { 0 };

	if (private && lacks_only_trust(ruleset, use, now))
		return xstrdup(HINT_TRUST_STAND_INS);
	if (to->address)
		parts.private = private ? CHOICE_YES : CHOICE_NO;
	if (use->inspected)
		parts.check = use->check;
	/* No rule spares a decrypted name its check. */
	if (parts.check == CHECK_NONE && name_span(ruleset, to, to->service).routes & ROUTE_DECRYPT)
		return NULL;

	/* Options never combine across rules. So for a look-up, `private` comes with the ports,
	 * the check and the items of the rule that allows the name. */
	if (use->lookup && listed.verdict.until && listed.rule) {
		ports = ports_format(listed.rule);
		parts.check = listed.rule->check;
		items_add(&items, listed.rule);
	} else if (!inherit_items(ruleset, *to, now, &items)) {
		return NULL;
	} else if (!use->lookup || to->service) {
		ports = one_port(to->service);
	}
	parts.ports = ports ?: "";
	return allow(&parts, items);
}

static bool a_rule_would_help(enum reason reason)
{
	return reason == REASON_ADDRESS || reason == REASON_NAME || reason == REASON_PORT ||
	       reason == REASON_PRIVATE || reason == REASON_NAME_MISMATCH ||
	       reason == REASON_EXPIRED || reason == REASON_REQUEST;
}

char *hint_for(const struct ruleset *ruleset, const struct denied_use *denied, __u64 now)
{
	struct denied_use use = *denied;
	struct destination *to = &use.to;
	struct address address = { 0 };
	bool nameless = false; /* no name opens the address */

	if (!a_rule_would_help(use.reason) || SERVICE_PROTO(to->service) >= PROTO_OTHER)
		return NULL;
	if (to->address) {
		address = address_canonical(to->address);
		to->address = &address;
		nameless = address_is_metadata(&address) ||
		           cluster_withholds(to->search, to->name, &address);

		/* A resolver answers 0.0.0.0 to block a name. */
		if (use.lookup && (nameless || address_is_unspecified(&address)))
			return NULL;
	}
	if (is_forbidden(ruleset, &use, now))
		return NULL;
	if (use.reason == REASON_REQUEST)
		return use.item && to->name ? allow_request(ruleset, &use, now) : NULL;

	/* No name rule outlasts a binding, so only an address rule serves a client that keeps one.
	 */
	if (nameless || (use.stale && is_allowed(ruleset, &use, now)))
		to->name = NULL;
	if ((!to->name && !to->address) || is_allowed(ruleset, &use, now))
		return NULL;
	if (to->name)
		return allow_name(ruleset, &use, now);
	to->name = denied->to.name;
	return address_rule_would_do(ruleset, to) ? allow_address(to) : NULL;
}
