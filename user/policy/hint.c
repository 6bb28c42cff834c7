#include "policy/hint.h"

#include <string.h>

#include "policy/name.h"
#include "policy/ports.h"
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

char *hint_entry(const struct entry_parts *parts)
{
	bool brackets = strchr(parts->host, ':') && *parts->ports == ':';
	AUTO_FREE char *to = xasprintf(brackets ? "[%s]%s" : "%s%s", parts->host, parts->ports);
	struct entry entry = {
		.to = to,
		.private = parts->private,
		.check = parts->check == CHECK_BY_PORT ? NULL : check_word(parts->check),
	};
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if ((parts->by_name && !name_is_plain(parts->host)) ||
	    rule_from_entry(&entry, &rule, &ignored) ||
	    rule.host.kind != (parts->by_name ? HOST_NAME : HOST_PREFIX))
		return NULL;
	return TAKE(rule.text);
}

static char *allow(const struct entry_parts *parts)
{
	AUTO_FREE char *entry = hint_entry(parts);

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

	return allow(&(struct entry_parts){ text.text, false, ports, .check = CHECK_BY_PORT });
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
	       !ruleset_trusts(ruleset, to->address) && !is_allowed(ruleset, &by_address, now);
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

static char *allow_name(const struct ruleset *ruleset, const struct denied_use *use, __u64 now)
{
	const struct destination *to = &use->to;
	struct entry_parts parts = { to->name, true, "", CHOICE_UNSET, CHECK_BY_PORT };
	struct explanation listed = explain_lookup(ruleset, to, now);
	bool private = needs_private(ruleset, use, now);
	AUTO_FREE char *ports = NULL;

	if (private && lacks_only_trust(ruleset, use, now))
		return xstrdup(HINT_TRUST_STAND_INS);
	if (to->address)
		parts.private = private ? CHOICE_YES : CHOICE_NO;
	if (use->inspected)
		parts.check = use->check;

	/* Options never combine across rules. So for a look-up, `private` comes with the ports and
	 * the check of the rule that allows the name. */
	if (use->lookup && listed.verdict.until && listed.rule) {
		ports = ports_format(listed.rule);
		parts.check = listed.rule->check;
	} else if (!use->lookup || to->service) {
		ports = one_port(to->service);
	}
	parts.ports = ports ?: "";
	return allow(&parts);
}

static bool a_rule_would_help(enum reason reason)
{
	return reason == REASON_ADDRESS || reason == REASON_NAME || reason == REASON_PORT ||
	       reason == REASON_PRIVATE || reason == REASON_NAME_MISMATCH ||
	       reason == REASON_EXPIRED;
}

char *hint_for(const struct ruleset *ruleset, const struct denied_use *denied, __u64 now)
{
	struct denied_use use = *denied;
	struct destination *to = &use.to;
	struct address address = { 0 };

	if (!a_rule_would_help(use.reason) || SERVICE_PROTO(to->service) >= PROTO_OTHER)
		return NULL;
	if (to->address) {
		address = address_canonical(to->address);
		to->address = &address;

		/* No name opens a metadata address. A resolver answers 0.0.0.0 to block a name. */
		if (use.lookup &&
		    (address_is_metadata(&address) || address_is_unspecified(&address)))
			return NULL;
	}
	if (is_forbidden(ruleset, &use, now))
		return NULL;

	/* No name rule outlasts a binding, so only an address rule serves a client that keeps one.
	 */
	if (address_is_metadata(&address) || (use.stale && is_allowed(ruleset, &use, now)))
		to->name = NULL;
	if ((!to->name && !to->address) || is_allowed(ruleset, &use, now))
		return NULL;
	return to->name ? allow_name(ruleset, &use, now) : allow_address(to);
}
