/* Random policies and destinations for model.h. They are drawn from small pools, so that rules
 * overlap and destinations fall on their edges. */
#include <string.h>

#include "support/model.h"
#include "util/net.h"

#define PICK(seed, pool) ((pool)[model_random(seed, ARRAY_SIZE(pool))])

/* clang-format off */
static const char *const addresses[] = {
	"192.0.2.1", "198.51.100.77", "203.0.113.7", "2001:db8::1", "2001:db8:1::77", "10.0.5.7",
	/* The first and last of each guarded range. Their neighbours are drawn too. */
	"0.0.0.0", "0.255.255.255", "10.0.0.0", "10.255.255.255", "100.64.0.0", "100.127.255.255",
	"127.0.0.1", "127.255.255.255", "169.254.0.0", "169.254.255.255", "172.16.0.0",
	"172.31.255.255", "192.0.0.0", "192.0.0.255", "192.168.0.0", "192.168.255.255",
	"198.18.0.0", "198.19.255.255", "224.0.0.0", "255.255.255.254",
	"::", "::1", "fc00::", "fdff:ffff:ffff:ffff:ffff:ffff:ffff:ffff", "fe80::", "fec0::",
	"ff00::", "2001::", "2001:0:ffff:ffff:ffff:ffff:ffff:ffff", "64:ff9b:1::",
	/* Metadata. */
	"169.254.169.254", "169.254.170.2", "168.63.129.16", "100.100.100.200", "fd00:ec2::254",
	"169.254.169.252", "169.254.170.23", "169.254.0.23", "169.254.42.42", "100.96.0.96",
	"192.0.0.192", "fd00:ec2::23", "fd20:ce::254", "fd00:c1::a9fe:a9fe", "fd00:42::42",
	"fd00:a9fe:a9fe::1", "fd00:100::100:200", "fe80::a9fe:a9fe",
	"fd00:ec2::", "fd00:ec2:ffff:ffff:ffff:ffff:ffff:ffff",
};

static const char *const names[] = {
	"a.test", "b.test", "api.a.test", "api-1.a.test", "api-.a.test", "x.api.a.test",
	"s3.eu.b.test", "s3.eu.x.b.test", "xa.test", "a.test.b.test", "abab.b.test", "db", "test",
};

static const char *const patterns[] = {
	"*", "*.test", "*.a.test", "**.a.test", ".a.test", ".b.test", "**.b.test", "api-*.a.test",
	"api*.a.test", "s3.*.b.test", "*.*.a.test", "*a.test", "a*b*b.b.test", "ab*bab.b.test",
	"**.a*.a.test", ".*.b.test", ".test",
};
/* clang-format on */

static const unsigned ports[] = { 1, 22, 79, 80, 81, 123, 442, 443, 444, 5432, 8000, 8100, 65535 };
static const unsigned ipv4_lengths[] = { 0, 2, 3, 7, 8, 9, 10, 11, 12, 14, 15, 16, 23, 24, 31, 32 };
static const unsigned ipv6_lengths[] = { 0, 3, 6, 7, 8, 9, 10, 31, 32, 47, 48, 64, 127, 128 };

unsigned model_random(__u64 *seed, unsigned below)
{
	*seed = *seed * 6364136223846793005ULL + 1442695040888963407ULL;
	return (*seed >> 33) % below;
}

static bool one_in(__u64 *seed, unsigned chances)
{
	return !model_random(seed, chances);
}

/* Now and then, steps to the next address up or down. */
static struct address nudge(__u64 *seed, struct address address)
{
	int step = one_in(seed, 2) ? 1 : -1;

	for (int i = one_in(seed, 4) ? 15 : -1; i >= 0; i--) {
		address.bytes[i] += step;
		if (address.bytes[i] != (step > 0 ? 0 : 0xff))
			break;
	}
	return address;
}

static struct address random_address(__u64 *seed)
{
	struct address address;

	address_parse(addresses[model_random(seed, one_in(seed, 3) ? 6 : ARRAY_SIZE(addresses))],
	              &address);
	return address;
}

static void choose_prefix(__u64 *seed, const struct model_policy *policy, struct model_rule *rule)
{
	const struct model_rule *earlier =
		&policy->rules[model_random(seed, policy->rule_count + 1)];
	bool nest = earlier != rule && !earlier->pattern && one_in(seed, 2);

	rule->address = nest ? earlier->address : random_address(seed);
	rule->length = address_is_ipv4(&rule->address) ? 96 + PICK(seed, ipv4_lengths)
	                                               : PICK(seed, ipv6_lengths);
	if (one_in(seed, 4))
		rule->length = 128;
	for (unsigned bit = rule->length; bit < 128; bit++)
		rule->address.bytes[bit / 8] &= ~(0x80 >> bit % 8);
}

static void choose_ports(__u64 *seed, struct model_rule *rule)
{
	static const enum proto protos[] = { PROTO_TCP, PROTO_TCP, PROTO_TCP, PROTO_UDP,
		                             PROTO_ICMP };
	bool many = one_in(seed, 5); /* enough for a class of several pages */

	rule->portless = one_in(seed, 3);
	rule->proto = rule->portless ? PROTO_TCP : PICK(seed, protos);
	if (rule->portless || rule->proto == PROTO_ICMP)
		return;
	rule->port_count = many ? MODEL_MAX_RANGES : 1 + model_random(seed, 2);
	for (size_t i = 0; i < rule->port_count; i++) {
		unsigned one = many ? 1 + model_random(seed, 500) : PICK(seed, ports);
		unsigned other = !many && one_in(seed, 3) ? PICK(seed, ports) : one;

		rule->ports[i].first = one < other ? one : other;
		rule->ports[i].last = one < other ? other : one;
	}
	if (one_in(seed, 6)) {
		rule->port_count = 1;
		rule->ports[0].first = 0;
		rule->ports[0].last = 65535;
	}
}

static void choose_options(__u64 *seed, struct model_rule *rule)
{
	static const char *const checks[] = { "none", "tls", "http" };

	rule->deny = one_in(seed, 5);
	rule->quiet = rule->deny && one_in(seed, 2);
	rule->until = FOREVER;
	if (rule->deny)
		return;
	if (one_in(seed, 5))
		rule->until = MODEL_NOW - SECOND + model_random(seed, 4) * SECOND;
	rule->private = rule->pattern && one_in(seed, 3);
	if (rule->pattern && rule->proto == PROTO_TCP && one_in(seed, 4))
		rule->check = PICK(seed, checks);
}

struct model_policy model_random_policy(__u64 *seed)
{
	struct model_policy policy = { 0 };

	for (size_t count = model_random(seed, MODEL_MAX_RULES + 1); policy.rule_count < count;
	     policy.rule_count++) {
		struct model_rule *rule = &policy.rules[policy.rule_count];

		if (one_in(seed, 2))
			rule->pattern = one_in(seed, 2) ? PICK(seed, names) : PICK(seed, patterns);
		else
			choose_prefix(seed, &policy, rule);
		choose_ports(seed, rule);
		choose_options(seed, rule);
	}
	return policy;
}

static struct address disguise(__u64 *seed, struct address address)
{
	struct address nat64 = { .bytes = { 0, 0x64, 0xff, 0x9b } };
	struct address six_to_four = { .bytes = { 0x20, 0x02, [15] = 1 } };

	if (!address_is_ipv4(&address) || !one_in(seed, 4))
		return address;
	memcpy(nat64.bytes + 12, address.bytes + 12, 4);
	memcpy(six_to_four.bytes + 2, address.bytes + 12, 4);
	return one_in(seed, 2) ? nat64 : six_to_four;
}

static __u32 random_service(__u64 *seed, const struct model_rule *rule)
{
	if (one_in(seed, 40))
		return SERVICE(PROTO_OTHER, IPPROTO_SCTP);
	if (one_in(seed, 12))
		return SERVICE(PROTO_ICMP, 0);
	if (!rule->port_count || one_in(seed, 3)) {
		enum proto proto = one_in(seed, 5) ? PROTO_UDP : PROTO_TCP;

		return SERVICE(proto, one_in(seed, 3) ? 443 : PICK(seed, ports));
	}

	size_t range = model_random(seed, rule->port_count);
	unsigned edge = one_in(seed, 2) ? rule->ports[range].first : rule->ports[range].last;

	return SERVICE(rule->proto,
	               (edge + (one_in(seed, 2) ? model_random(seed, 3) - 1 : 0)) % 65536);
}

struct model_case model_random_case(__u64 *seed, const struct model_policy *policy)
{
	const struct model_rule *rule = &policy->rules[model_random(seed, policy->rule_count ?: 1)];
	bool at_rule = policy->rule_count && !rule->pattern && one_in(seed, 2);
	struct model_case asked = { .address = at_rule ? rule->address : random_address(seed) };

	asked.address = disguise(seed, nudge(seed, asked.address));
	asked.service = random_service(seed, rule);
	asked.name_count = one_in(seed, 2) ? 1 : model_random(seed, MODEL_MAX_NAMES + 1);
	for (size_t i = 0; i < asked.name_count; i++)
		asked.names[i] = PICK(seed, names);
	return asked;
}

static void print_host(FILE *out, const struct model_rule *rule)
{
	struct address_text address = address_format(&rule->address);

	if (rule->pattern)
		fputs(rule->pattern, out);
	else if (strchr(address.text, ':'))
		fprintf(out, "[%s]/%u", address.text, rule->length);
	else
		fprintf(out, "%s/%u", address.text, rule->length - 96);
}

char *model_rule_text(const struct model_rule *rule)
{
	static const char *const suffixes[] = { "", "/udp", "/icmp" };
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	fputs("{to: \"", out);
	print_host(out, rule);
	for (size_t i = 0; i < rule->port_count; i++)
		fprintf(out, rule->ports[i].first ? "%c%u-%u" : "%c*", i ? ',' : ':',
		        rule->ports[i].first, rule->ports[i].last);
	fprintf(out, "%s\"%s%s%s%s}", suffixes[rule->proto], rule->private ? ", private: true" : "",
	        rule->quiet ? ", quiet: true" : "", rule->check ? ", check: " : "",
	        rule->check ?: "");
	fclose(out);
	return text;
}

struct policy *model_to_policy(const struct model_policy *model)
{
	struct policy *policy = xalloc(sizeof(*policy));

	policy->max_sent = FOREVER;
	for (size_t i = 0; i < model->rule_count; i++) {
		AUTO_FREE char *text = model_rule_text(&model->rules[i]);
		struct rule *rule = APPEND(policy->rules, policy->rule_count);
		struct error error;

		if (rule_parse(text, model->rules[i].deny, rule, &error)) {
			complain("the generator wrote a bad entry: %s", error.text);
			abort();
		}
		rule->origin = xasprintf("rule %zu", i);
		rule->until = model->rules[i].until;
	}
	return policy;
}
