/* Removing every rule that `check` calls dead or shadowed must change no verdict. */
#include "support/policies.h"

#include "policy/overlap.h"
#include "util/net.h"

#define ROUNDS 200
#define RULES 12
#define PICK(array, seed) (array)[rand_r(seed) % ARRAY_SIZE(array)]

static const char *const hosts[] = {
	"*",        "a.test",         "x.a.test",  "*.a.test",  "x*.a.test",      "**.a.test",
	".a.test",  ".*.a.test",      "x.*.test",  "0.0.0.0/0", "10.0.0.0/7",     "10.0.0.0/8",
	"10.0.5.7", "203.0.113.0/24", "localhost", "127.0.0.1", "169.254.0.0/16", "169.254.169.254",
};
static const char *const ports[] = { "", "", ":443", ":80-443", ":22,443", ":*", ":443/udp" };
static const char *const options[] = {
	"", "", "", ", private: true", ", check: none", ", check: tls", ", quiet: true"
};

static const char *const names[] = { NULL,       "a.test",     "x.a.test", "xy.a.test",
	                             "y.a.test", "y.x.a.test", "x.b.test" };
static const char *const addresses[] = { "203.0.113.7", "11.0.0.1", "10.0.5.7",       "10.1.1.1",
	                                 "127.0.0.1",   "::1",      "169.254.169.254" };
static const __u32 services[] = { SERVICE(PROTO_TCP, 22), SERVICE(PROTO_TCP, 80),
	                          SERVICE(PROTO_TCP, 81), SERVICE(PROTO_TCP, 443),
	                          SERVICE(PROTO_UDP, 443) };

static struct policy *invent_policy(unsigned *seed)
{
	struct policy *policy = xalloc(sizeof(*policy));

	while (policy->rule_count < RULES) {
		const char *host = PICK(hosts, seed), *port = PICK(ports, seed);
		AUTO_FREE char *text =
			xasprintf("{to: \"%s%s\"%s}", host, port, PICK(options, seed));
		struct error error;
		struct rule rule;

		if (!rule_parse(text, rand_r(seed) % 4 == 0, &rule, &error))
			*APPEND(policy->rules, policy->rule_count) = rule;
	}
	return policy;
}

static void assert_same_verdict(const struct ruleset *one, const struct ruleset *other,
                                const struct destination *destination)
{
	struct verdict before = ruleset_explain(one, destination, 0).verdict;
	struct verdict after = ruleset_explain(other, destination, 0).verdict;

	assert_int_equal(before.until, after.until);
	assert_int_equal(before.checks, after.checks);
	if (!before.until && before.reason == REASON_DENY_RULE) {
		assert_int_equal(after.reason, REASON_DENY_RULE);
		assert_int_equal(before.quiet, after.quiet);
	}
}

static void assert_same_verdicts(const struct ruleset *one, const struct ruleset *other)
{
	for (size_t i = 0; i < ARRAY_SIZE(addresses); i++) {
		struct address address;

		assert_true(address_parse(addresses[i], &address));
		for (size_t j = 0; j < ARRAY_SIZE(names); j++)
			for (size_t k = 0; k < ARRAY_SIZE(services); k++)
				assert_same_verdict(one, other,
				                    &(struct destination){ names[j], &address,
				                                           false, services[k],
				                                           NULL });
	}
}

static void needless_rules_can_all_go(void **state)
{
	unsigned seed = 1;
	size_t removed = 0;

	(void)state;
	for (int round = 0; round < ROUNDS; round++) {
		AUTO(policy_release) struct policy *policy = invent_policy(&seed);
		AUTO(ruleset_release) struct ruleset *whole = ruleset_compile(policy);
		AUTO_FREE struct overlap *overlap = overlap_index(policy, whole);
		struct rule kept[RULES];
		struct policy rest = { .rules = kept };

		for (const struct rule *rule = policy->rules; rule < policy->rules + RULES; rule++)
			if (!overlap_overrider(overlap, rule) && !overlap_shadower(overlap, rule))
				kept[rest.rule_count++] = *rule;
		removed += RULES - rest.rule_count;

		AUTO(ruleset_release) struct ruleset *trimmed = ruleset_compile(&rest);

		assert_same_verdicts(whole, trimmed);
	}
	assert_true(removed > ROUNDS);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(needless_rules_can_all_go) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
