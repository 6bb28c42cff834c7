#include "support/policies.h"

#include <fnmatch.h>

#include "support/model.h"
#include "util/net.h"
#include "util/text.h"

const char *const model_own_addresses[] = { "198.51.100.77", "10.0.5.7", "2001:db8:1::77" };

static const char *const guarded_ranges[] = {
	"0.0.0.0/8",     "10.0.0.0/8",   "100.64.0.0/10",  "127.0.0.0/8",   "169.254.0.0/16",
	"172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3",
	"::/128",        "::1/128",      "fc00::/7",       "fe80::/10",     "fec0::/10",
	"ff00::/8",      "2001::/32",    "64:ff9b:1::/48",
};

static const char *const metadata_addresses[] = {
	"169.254.169.254",    "169.254.170.2",   "168.63.129.16",     "100.100.100.200",
	"fd00:ec2::/32",      "169.254.169.252", "169.254.170.23",    "169.254.0.23",
	"169.254.42.42",      "100.96.0.96",     "192.0.0.192",       "fd20:ce::254",
	"fd00:c1::a9fe:a9fe", "fd00:42::42",     "fd00:a9fe:a9fe::1", "fd00:100::100:200",
	"fe80::a9fe:a9fe",
};

static bool same_bits(const struct address *one, const struct address *other, unsigned length)
{
	for (unsigned bit = 0; bit < length; bit++)
		if ((one->bytes[bit / 8] ^ other->bytes[bit / 8]) & (0x80 >> bit % 8))
			return false;
	return true;
}

/* Is the prefix wholly inside the range, which may be one address? */
static bool inside(const struct address *address, unsigned length, const char *range)
{
	char text[64] = "";
	const char *slash = strchrnul(range, '/');
	unsigned bits = *slash ? strtoul(slash + 1, NULL, 10) + (strchr(range, ':') ? 0 : 96) : 128;
	struct address base;

	memcpy(text, range, slash - range);
	assert_true(address_parse(text, &base));
	return length >= bits && same_bits(address, &base, bits);
}

static bool inside_any(const struct address *address, unsigned length, const char *const *ranges,
                       size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (inside(address, length, ranges[i]))
			return true;
	return false;
}

static struct address unwrap(const struct address *address)
{
	if (inside(address, 128, "64:ff9b::/96"))
		return address_from_bytes(AF_INET, address->bytes + 12);
	if (inside(address, 128, "2002::/16"))
		return address_from_bytes(AF_INET, address->bytes + 2);
	return *address;
}

bool model_is_own(const struct address *address)
{
	struct address judged = unwrap(address);

	return inside_any(&judged, 128, model_own_addresses, MODEL_OWN_COUNT);
}

static bool is_metadata(const struct address *address)
{
	return inside_any(address, 128, metadata_addresses, ARRAY_SIZE(metadata_addresses));
}

static bool in_guarded_range(const struct address *address, unsigned length)
{
	return inside_any(address, length, guarded_ranges, ARRAY_SIZE(guarded_ranges));
}

static bool is_guarded(const struct address *address)
{
	return in_guarded_range(address, 128) || is_metadata(address) || model_is_own(address);
}

static bool labels_match(const char *pattern, const char *name)
{
	char as_paths[2][NAME_SIZE];

	/* With slashes for dots, a '*' stays within one label. */
	snprintf(as_paths[0], NAME_SIZE, "%s", pattern);
	snprintf(as_paths[1], NAME_SIZE, "%s", name);
	for (int i = 0; i < 2; i++)
		for (char *dot; (dot = strchr(as_paths[i], '.'));)
			*dot = '/';
	return !fnmatch(as_paths[0], as_paths[1], FNM_PATHNAME);
}

static bool matches_name(const struct model_rule *rule, const char *name)
{
	const char *pattern = rule->pattern;

	if (!pattern || !strcmp(pattern, "*"))
		return pattern;
	if (pattern[0] != '.' && !text_starts_with(pattern, "**."))
		return labels_match(pattern, name);
	if (pattern[0] == '.' && labels_match(pattern + 1, name))
		return true;
	for (const char *dot = name; (dot = strchr(dot, '.')); dot++)
		if (labels_match(strchr(pattern, '.') + 1, dot + 1))
			return true;
	return false;
}

static bool matches_address(const struct model_rule *rule, const struct address *address)
{
	return !rule->pattern && same_bits(&rule->address, address, rule->length) &&
	       inside(address, 128, "0.0.0.0/0") ==
	               inside(&rule->address, rule->length, "0.0.0.0/0");
}

static bool matches_service(const struct model_rule *rule, __u32 service)
{
	unsigned proto = SERVICE_PROTO(service), port = SERVICE_PORT(service);

	if (rule->portless)
		return rule->deny || !rule->pattern ||
		       (proto == PROTO_TCP && (port == 443 || port == 80));
	for (size_t i = 0; i < rule->port_count; i++)
		if (port >= rule->ports[i].first && port <= rule->ports[i].last)
			return proto == rule->proto;
	return proto == PROTO_ICMP && rule->proto == PROTO_ICMP;
}

static bool guard_yields(const struct model_rule *rule, const struct address *address)
{
	if (!is_guarded(address))
		return true;
	if (rule->pattern)
		return !is_metadata(address) && (rule->private || !strpbrk(rule->pattern, ".*"));
	return rule->length == 128 ||
	       (!is_metadata(address) && in_guarded_range(&rule->address, rule->length));
}

static unsigned check_of(const struct model_rule *rule, __u32 service)
{
	if (rule->check)
		return !strcmp(rule->check, "tls")    ? CHECK_TLS
		       : !strcmp(rule->check, "http") ? CHECK_HTTP
		                                      : CHECK_NONE;
	if (rule->pattern && service == SERVICE(PROTO_TCP, 443))
		return CHECK_TLS;
	return rule->pattern && service == SERVICE(PROTO_TCP, 80) ? CHECK_HTTP : CHECK_NONE;
}

/* Judges the name if there is one, and else the address. */
static enum denial denial_of(const struct model_policy *policy, const char *name,
                             const struct address *address, __u32 service)
{
	enum denial denial = DENIAL_NONE;

	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct model_rule *rule = &policy->rules[i];

		if (rule->deny && matches_service(rule, service) && denial != DENIAL_LOUD &&
		    (name ? matches_name(rule, name) : matches_address(rule, address)))
			denial = rule->quiet ? DENIAL_QUIET : DENIAL_LOUD;
	}
	return denial;
}

static void apply_allow_rules(const struct model_policy *policy, const char *name,
                              const struct address *address, __u32 service,
                              struct model_verdict *verdict)
{
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct model_rule *rule = &policy->rules[i];

		if (rule->deny ||
		    !(name ? matches_name(rule, name) : matches_address(rule, address)) ||
		    !guard_yields(rule, address))
			continue;
		if (!matches_service(rule, service))
			verdict->reasons |= 1 << REASON_PORT;
		else if (rule->until <= MODEL_NOW)
			verdict->reasons |= 1 << REASON_EXPIRED;
		else
			verdict->checks |= 1 << check_of(rule, service);
	}
}

struct model_verdict model_decide(const struct model_policy *policy, const struct model_case *asked)
{
	struct address address = unwrap(&asked->address);
	enum denial denial = denial_of(policy, NULL, &address, asked->service);
	struct model_verdict verdict = { .quiet = denial != DENIAL_LOUD };

	if (SERVICE_PROTO(asked->service) == PROTO_OTHER || denial) {
		verdict.reasons = SERVICE_PROTO(asked->service) == PROTO_OTHER
		                          ? 1 << REASON_PROTOCOL
		                          : 1 << REASON_DENY_RULE;
		return verdict;
	}
	apply_allow_rules(policy, NULL, &address, asked->service, &verdict);
	for (size_t i = 0; i < asked->name_count; i++) {
		denial = denial_of(policy, asked->names[i], NULL, asked->service);
		verdict.quiet &= denial != DENIAL_LOUD;
		if (denial)
			verdict.reasons |= 1 << REASON_DENY_RULE;
		else
			apply_allow_rules(policy, asked->names[i], &address, asked->service,
			                  &verdict);
	}
	verdict.allowed = verdict.checks;
	if (verdict.checks & 1 << CHECK_NONE)
		verdict.checks = 0;
	verdict.reasons |= is_guarded(&address) ? 1 << REASON_PRIVATE
	                   : asked->name_count  ? 1 << REASON_NAME
	                                        : 1 << REASON_ADDRESS;
	/* A name that is denied on this service may be allowed on another. */
	if (verdict.reasons & 1 << REASON_DENY_RULE && asked->name_count > 1)
		verdict.reasons |= 1 << REASON_PORT;
	return verdict;
}

static bool allowed_on(const struct model_policy *policy, const char *name, __u32 service)
{
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct model_rule *rule = &policy->rules[i];

		if (!rule->deny && rule->until > MODEL_NOW && matches_service(rule, service) &&
		    matches_name(rule, name))
			return !denial_of(policy, name, NULL, service);
	}
	return false;
}

static bool allowed_on_port(const struct model_policy *policy, const char *name, unsigned port)
{
	return port <= 65535 && (allowed_on(policy, name, SERVICE(PROTO_TCP, port)) ||
	                         allowed_on(policy, name, SERVICE(PROTO_UDP, port)));
}

/* An allowed stretch of ports starts where a rule starts, or just after one ends. */
bool model_may_look_up(const struct model_policy *policy, const char *name)
{
	for (size_t i = 0; i < policy->rule_count; i++)
		for (size_t j = 0; j < policy->rules[i].port_count; j++)
			if (allowed_on_port(policy, name, policy->rules[i].ports[j].first) ||
			    allowed_on_port(policy, name, policy->rules[i].ports[j].last + 1))
				return true;
	return allowed_on_port(policy, name, 80) || allowed_on_port(policy, name, 443) ||
	       allowed_on(policy, name, SERVICE(PROTO_ICMP, 0));
}

static bool agrees(const struct model_verdict *wanted, const struct verdict *verdict)
{
	if (wanted->allowed)
		return verdict->until > MODEL_NOW && verdict->checks == wanted->checks;
	return !verdict->until && wanted->reasons & 1 << verdict->reason &&
	       (verdict->reason != REASON_DENY_RULE || verdict->quiet == wanted->quiet);
}

void model_assert(const struct model_policy *policy, const struct model_case *asked,
                  const struct verdict *verdict)
{
	struct model_verdict wanted = model_decide(policy, asked);

	if (agrees(&wanted, verdict))
		return;
	for (size_t i = 0; i < policy->rule_count; i++) {
		const struct model_rule *rule = &policy->rules[i];
		AUTO_FREE char *text = model_rule_text(rule);

		print_error("%s %s%s\n", rule->deny ? "deny" : "allow", text,
		            rule->until > MODEL_NOW ? "" : " (expired)");
	}
	for (size_t i = 0; i < asked->name_count; i++)
		print_error("resolved: %s\n", asked->names[i]);
	print_error("%s, protocol %u, port %u\n"
	            "the model: allowed %d, checks %#x, reasons %#x, quiet %d\n"
	            "the product: until %llu, checks %#x, reason %u, quiet %u\n",
	            address_format(&asked->address).text, SERVICE_PROTO(asked->service),
	            SERVICE_PORT(asked->service), wanted.allowed, wanted.checks, wanted.reasons,
	            wanted.quiet, verdict->until, verdict->checks, verdict->reason, verdict->quiet);
	_fail(__FILE__, __LINE__);
}
