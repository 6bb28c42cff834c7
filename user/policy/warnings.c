#include "policy/warnings.h"

#include <string.h>

#include "policy/hazards.h"
#include "policy/host.h"
#include "policy/index.h"
#include "policy/name.h"
#include "policy/overlap.h"
#include "policy/presets.h"
#include "util/net.h"
#include "util/text.h"

#define SSH SERVICE(PROTO_TCP, 22)

struct analysis {
	const struct policy *policy;
	const struct ruleset *ruleset;
	const struct overlap *overlap;
	struct table hazards;
};

/* Each lint returns a message for the caller to free, or NULL. A policy_lint also sees the other
 * rules. */
typedef char *rule_lint(const struct rule *rule);
typedef char *policy_lint(const struct analysis *analysis, const struct rule *rule);

/* Where the guarded ranges start; guard_length() knows how long they are. */
/* clang-format off */
static const char *const guarded_starts[] = {
	"10.0.0.0", "172.16.0.0", "192.168.0.0", "192.0.0.0", "100.64.0.0", "127.0.0.0",
	"169.254.0.0", "198.18.0.0", "224.0.0.0", "0.0.0.0",
	"fc00::", "fe80::", "fec0::", "ff00::", "2001::", "64:ff9b:1::", "::1",
	/* Metadata. */
	"168.63.129.16", "169.254.169.254", "169.254.169.252", "169.254.170.2", "169.254.170.23",
	"169.254.0.23", "169.254.42.42", "100.100.100.200", "100.96.0.96", "192.0.0.192",
	"fd00:ec2::254", "fd00:ec2::23", "fd20:ce::254", "fd00:c1::a9fe:a9fe", "fd00:42::42",
	"fd00:a9fe:a9fe::1", "fd00:100::100:200", "fe80::a9fe:a9fe",
};
/* clang-format on */

static char *overlaps_private_range(const struct rule *rule)
{
	const struct host *host = &rule->host;

	if (rule->deny || host->kind != HOST_PREFIX || host->length == ADDRESS_BITS)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(guarded_starts); i++) {
		struct address start;

		address_parse(guarded_starts[i], &start);

		struct address masked = prefix_mask(&start, host->length);
		__u32 length = guard_length(&start);

		if (length <= host->length || !address_equal(&masked, &host->address) ||
		    address_is_ipv4(&start) != address_is_ipv4(&host->address))
			continue;
		if (address_is_metadata(&start))
			return xasprintf("leaves the cloud metadata address %s closed; only a rule "
			                 "for that one address opens it",
			                 guarded_starts[i]);
		return xasprintf(
			"opens only its public part; a private range in it, such as %s/%u, "
			"needs a rule of its own",
			guarded_starts[i], address_is_ipv4(&start) ? length - IPV4_PREFIX : length);
	}
	return NULL;
}

static char *opens_every_private_port(const struct rule *rule)
{
	if (rule->deny || !rule->portless)
		return NULL;
	if (rule->host.kind == HOST_LOCALHOST)
		return xstrdup("opens every TCP and UDP port on 127.0.0.1 and ::1, so every local "
		               "service; add the port, as in localhost:5432");
	if (rule->host.kind == HOST_PREFIX && prefix_is_guarded(&rule->host))
		return xasprintf("opens every TCP and UDP port of a private %s; add the ports that "
		                 "are needed",
		                 rule->host.length == ADDRESS_BITS ? "address" : "network");
	return NULL;
}

static char *covers_public_suffix(const struct rule *rule)
{
	const char *pattern = rule->host.text;

	if (rule->deny || rule->host.kind != HOST_PATTERN)
		return NULL;
	if (!strcmp(pattern, "*"))
		return xasprintf("allows every name, %s; look-ups alone can then carry data out",
		                 rule->private
		                         ? "and the private addresses that anyone points one at"
		                         : "if its address is public");

	const char *suffix = pattern_public_suffix(pattern);

	if (!suffix)
		return NULL;
	return xasprintf("covers strangers' sites, as %s is a public suffix, under which anyone "
	                 "may get a name; list the sites that are needed",
	                 suffix);
}

static char *denies_one_level(const struct rule *rule)
{
	if (!rule->deny || !text_starts_with(rule->host.text, "*."))
		return NULL;
	return xasprintf("denies one level only: neither %1$s itself nor a.b.%1$s; .%1$s denies "
	                 "them all",
	                 rule->host.text + strlen("*."));
}

static bool is_whole_family(const struct host *host)
{
	return host->kind == HOST_PREFIX &&
	       host->length == (address_is_ipv4(&host->address) ? IPV4_PREFIX : 0);
}

static char *opens_a_hazard(const struct analysis *analysis, const struct rule *rule)
{
	const struct hazard *hazard = hazard_of(&analysis->hazards, rule);

	if (!hazard || is_whole_family(&rule->host))
		return NULL;

	AUTO_FREE char *already_reported = covers_public_suffix(rule);

	if (already_reported)
		return NULL;
	if (hazard->kind == HAZARD_RESOLVER)
		return xasprintf(
			"opens the public resolver %s, where look-ups over HTTPS or TLS can "
			"carry data out unseen; remove the rule, or deny that host",
			hazard->host);
	return xasprintf("opens shared hosting, such as %s, where a stranger can receive data; "
	                 "list your own hosts there",
	                 hazard->host);
}

static char *exposes_trusted_ranges(const struct analysis *analysis, const struct rule *rule)
{
	if (!analysis->policy->trusted_count || rule->private)
		return NULL;

	AUTO_FREE char *covers_strangers = covers_public_suffix(rule);

	if (!covers_strangers)
		return NULL;
	return xasprintf(
		"reaches all of dns.trusted_ranges, such as %s, since a stranger can point a "
		"name at any address there; list the sites that are needed",
		analysis->policy->trusted[0].text);
}

static char *cite(const struct rule *rule)
{
	AUTO_FREE char *origin = text_printable(rule->origin ?: "");

	return xasprintf("%s (%s)", rule->text, origin);
}

/* A preset cannot be edited, and denying a part of one is the way to trim it. */
static char *has_no_effect(const struct analysis *analysis, const struct rule *rule)
{
	if (text_starts_with(rule->origin ?: "", PRESET_ORIGIN))
		return NULL;

	const struct rule *other = overlap_overrider(analysis->overlap, rule)
	                                   ?: overlap_shadower(analysis->overlap, rule);

	if (!other)
		return NULL;

	AUTO_FREE char *cited = cite(other);
	bool may_be_own = !rule->deny && rule->host.kind == HOST_PREFIX &&
	                  rule->host.length == ADDRESS_BITS && other->host.length < ADDRESS_BITS &&
	                  !prefix_is_guarded(&rule->host);

	if (other->deny != rule->deny)
		return xasprintf("is dead: %s denies all of it, and 'deny' comes first; remove one "
		                 "of them",
		                 cited);
	return xasprintf("is shadowed: %s already %s all of it; remove one of them%s", cited,
	                 rule->deny ? "denies" : "allows",
	                 may_be_own ? ", unless this is the host's own address" : "");
}

static char *can_be_bypassed(const struct analysis *analysis, const struct rule *rule)
{
	const struct rule *other = overlap_bypass(analysis->overlap, rule);

	if (!other)
		return NULL;

	AUTO_FREE char *cited = cite(other);

	return xasprintf("can be got around: %s asks for no name, so it reaches any site on its "
	                 "addresses; %s",
	                 cited,
	                 rule_is_by_name(other) ? "remove its 'check: none'"
	                                        : "allow names instead, or deny the addresses too");
}

static char *denies_allowed_names(const struct analysis *analysis, const struct rule *rule)
{
	if (!rule->deny || !is_whole_family(&rule->host))
		return NULL;

	const struct rule *other = overlap_allowed_name(analysis->overlap, rule);

	if (!other)
		return NULL;

	AUTO_FREE char *cited = cite(other);

	return xasprintf(
		"also denies the IPv%d addresses of allowed names, such as %s; what is not "
		"allowed is denied without this rule",
		address_is_ipv4(&rule->host.address) ? 4 : 6, cited);
}

static char *is_idle(const struct analysis *analysis, const struct rule *rule)
{
	const struct rule *other = overlap_plain_rule(analysis->overlap, rule);

	if (!other)
		return NULL;

	AUTO_FREE char *cited = cite(other);

	return xasprintf("is idle: %s allows every request there; remove that rule, or list what "
	                 "is not wanted under 'deny'",
	                 cited);
}

static char *gateway_can_be_bypassed(const struct analysis *analysis, const struct rule *rule)
{
	const struct rule *other = overlap_gateway_bypass(analysis->overlap, rule);

	if (!other)
		return NULL;

	AUTO_FREE char *cited = cite(other);

	return xasprintf(
		"can be got around: %s asks for no name, so it reaches any site on its "
		"addresses undecrypted; %s",
		cited, rule_is_by_name(other) ? "remove its 'check: none'" : "allow names instead");
}

/* The class of a name that is typical of the rule's host. The caller frees it. */
static struct class *typical_class(const struct analysis *analysis, const struct rule *rule)
{
	AUTO_FREE char *name = pattern_sample(rule->host.text);
	struct name_classes classes = ruleset_classify(analysis->ruleset, name);

	free(classes.private);
	return classes.all;
}

/* A service that is allowed and not decrypted, ssh before any other; or zero. */
static __u32 find_side_door(const struct class *class)
{
	__u32 found = 0;

	for (size_t i = 0; class && i < class->count; i++) {
		const struct span *span = &class->spans[i];

		if (!span_until(span) || span->routes & ROUTE_DECRYPT ||
		    SERVICE_PROTO(span->first) == PROTO_ICMP)
			continue;
		if (span->first <= SSH && SSH <= span->last)
			return SSH;
		found = found ?: span->first + !SERVICE_PORT(span->first);
	}
	return found;
}

static char *leaves_a_port_open(const struct analysis *analysis, const struct rule *rule)
{
	AUTO_FREE struct class *class = rule->item_count ? typical_class(analysis, rule) : NULL;
	AUTO_FREE char *name = pattern_sample(rule->host.text);
	struct destination to = { .name = name, .service = find_side_door(class) };
	const struct rule *other =
		to.service ? ruleset_explain(analysis->ruleset, &to, 0).rule : NULL;

	if (!other || other->deny)
		return NULL;

	AUTO_FREE char *cited = cite(other);

	return xasprintf(
		"can be got around: %1$s opens port %2$u%3$s, where no request is judged%4$s; "
		"if it serves the same data, deny %5$s:%2$u%3$s",
		cited, SERVICE_PORT(to.service),
		SERVICE_PROTO(to.service) == PROTO_UDP ? "/udp" : "",
		to.service == SSH ? ", and git can push by ssh" : "", rule->host.text);
}

/* Some rule allows a name of the host, on a port on which the rule has it decrypted. */
static bool is_reachable(const struct analysis *analysis, const struct rule *rule)
{
	const struct policy *policy = analysis->policy;
	AUTO_FREE struct class *class = typical_class(analysis, rule);

	for (size_t i = 0; class && i < class->count; i++) {
		const struct span *span = &class->spans[i];

		if (!span_until(span) || !(span->routes & ROUTE_DECRYPT))
			continue;
		for (size_t j = 0; j < rule->range_count; j++)
			if (rule->portless || (rule->ranges[j].first <= span->last &&
			                       span->first <= rule->ranges[j].last))
				return true;
	}
	for (size_t i = 0; rule->host.kind == HOST_PATTERN && i < policy->rule_count; i++) {
		const struct rule *other = &policy->rules[i];
		AUTO_FREE char *name = pattern_sample(other->host.text);

		if (!other->deny && rule_is_by_name(other) &&
		    index_pattern_matches(rule->host.text, name))
			return true;
	}
	return policy->audit;
}

static char *denies_nothing(const struct analysis *analysis, const struct rule *rule)
{
	if (!rule->deny || !rule->item_count || overlap_shadower(analysis->overlap, rule) ||
	    is_reachable(analysis, rule))
		return NULL;
	return xstrdup(
		"denies nothing more, as no rule allows its host; it does not allow the other "
		"requests, so list the host under 'allow' too");
}

/* Frees the message, which may be NULL. */
static void add_warning(json_t *warnings, const struct rule *rule, char *message)
{
	if (message)
		json_array_append_new(warnings, json_pack("{s:o*, s:s, s:s}", "origin",
		                                          text_json(rule->origin), "rule",
		                                          rule->text, "message", message));
	free(message);
}

static void check_secret(const struct analysis *analysis, const struct secret *secret,
                         json_t *warnings)
{
	AUTO_FREE char *text = xasprintf("secret %s", secret->name);
	struct rule subject = { .text = text, .origin = secret->origin };

	for (size_t i = 0; i < secret->to_count; i++) {
		const struct rule *to = &secret->to[i];
		const char *tenant =
			to->host.kind == HOST_PATTERN ? hazard_tenant_under(to->host.text) : NULL;

		if (!is_reachable(analysis, to))
			add_warning(
				warnings, &subject,
				xasprintf("is never sent to %1$s, as a secret allows nothing; list "
			                  "%1$s under 'allow'",
			                  to->text));
		if (tenant)
			add_warning(
				warnings, &subject,
				xasprintf("can go to shared hosting, such as %s, where a stranger "
			                  "would get it; list your own hosts there",
			                  tenant));
	}
}

/* Nobody wrote that rule, so nobody can correct it. */
static bool closes_proxy(const struct policy *policy, const struct rule *rule)
{
	return policy->proxy && rule->deny && rule->origin &&
	       !strcmp(rule->origin, policy->proxy->origin);
}

json_t *policy_warnings(const struct policy *policy)
{
	static rule_lint *const rule_lints[] = {
		overlaps_private_range,
		opens_every_private_port,
		covers_public_suffix,
		denies_one_level,
	};
	static policy_lint *const policy_lints[] = {
		opens_a_hazard,          exposes_trusted_ranges, has_no_effect,
		can_be_bypassed,         denies_allowed_names,   is_idle,
		gateway_can_be_bypassed, leaves_a_port_open,     denies_nothing,
	};
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	AUTO_FREE struct overlap *overlap = overlap_index(policy, ruleset);
	struct analysis analysis = { .policy = policy, .ruleset = ruleset, .overlap = overlap };
	json_t *warnings = json_array();

	hazards_find(ruleset, &analysis.hazards);
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct rule *rule = &policy->rules[i];

		if (closes_proxy(policy, rule))
			continue;
		for (size_t j = 0; j < ARRAY_SIZE(rule_lints); j++)
			add_warning(warnings, rule, rule_lints[j](rule));
		for (size_t j = 0; j < ARRAY_SIZE(policy_lints); j++)
			add_warning(warnings, rule, policy_lints[j](&analysis, rule));
	}
	for (size_t i = 0; i < policy->secret_count; i++)
		check_secret(&analysis, &policy->secrets[i], warnings);
	table_clear(&analysis.hazards, NULL);
	return warnings;
}
