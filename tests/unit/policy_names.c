/* Short names, local names and trusted ranges. */
#include "support/policies.h"

#include "policy/diff.h"
#include "policy/query.h"
#include "policy/warnings.h"
#include "util/net.h"
#include "util/text.h"

#define TRUSTING(ranges) "dns: {trusted_ranges: [" ranges "]}\n"

static void only_what_cannot_be_a_public_name_is_short(void **state)
{
	static const char *const yes[] = { "wiki", "dev", "db.staging", "web.team-a.svc" };
	static const char *const no[] = { "example.com", "a.co.za",   "a.test",      "a.xn--p1ai",
		                          "10.0.0.1",    "localhost", "a.localhost", "" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(yes); i++)
		assert_true(name_is_short(yes[i]));
	for (size_t i = 0; i < ARRAY_SIZE(no); i++)
		assert_false(name_is_short(no[i]));
}

static void a_search_list_is_canonical_and_bounded(void **state)
{
	static const char *const given[] = { "Corp.Test.", "corp.test", "", ".", "*.test", "a b" };
	AUTO(search_clear) struct search_list search = { 0 };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(given); i++)
		search_add(&search, given[i]);
	assert_int_equal(search.count, 1);
	assert_string_equal(search.domains[0], "corp.test");
	for (int i = 0; i < 2 * SEARCH_MAX_DOMAINS; i++) {
		AUTO_FREE char *domain = xasprintf("d%d.test", i);

		search_add(&search, domain);
	}
	assert_int_equal(search.count, SEARCH_MAX_DOMAINS);
}

/* The deciding rule if it allows, or else the reason. The search list is a.test and b.test. */
static void check_answer(const char *text, const char *asked, const char *address,
                         const char *expected)
{
	AUTO(policy_release) struct policy *policy = policy_of_text(text);
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	AUTO(search_clear) struct search_list search = { 0 };
	struct query query;
	struct error error;

	search_add(&search, "a.test");
	search_add(&search, "b.test");
	assert_int_equal(query_parse(asked, &query, &error), 0);
	query.search = &search;
	if (address)
		query.has_address = address_parse(address, &query.address);

	AUTO_JSON json_t *answer = query_answer(&query, policy, ruleset, 0);

	assert_string_equal(json_text(answer, "reason") ?: json_text(answer, "rule"), expected);
}

static void both_forms_of_a_name_have_one_verdict(void **state)
{
	(void)state;
	check_answer("wiki", "wiki.b.test", "10.0.5.7", "wiki");
	check_answer("wiki", "wiki.c.test", NULL, "name-not-allowed");
	check_answer("wiki", "www.wiki.a.test", NULL, "name-not-allowed");
	check_answer("wiki:22", "wiki.a.test", NULL, "port-not-allowed");
	check_answer("wiki.b.test", "wiki", NULL, "wiki.b.test");
	check_answer("wiki.b.test", "wiki", "10.0.5.7", "private-address");
	check_answer("*.staging", "db.staging.a.test", NULL, "*.staging");
	check_answer("example.com", "example.com.a.test", NULL, "name-not-allowed");
	check_answer("**.a.test", "example.com", NULL, "name-not-allowed");
	check_answer("{allow: ['**.a.test'], deny: [wiki]}", "wiki.a.test", NULL, "deny-rule");
	check_answer("{allow: [wiki], deny: [wiki.a.test]}", "wiki.a.test", NULL, "deny-rule");
	check_answer("{allow: [wiki], deny: [wiki.a.test]}", "wiki", NULL, "wiki");
	check_answer("{allow: [wiki], deny: ['wiki.*.test']}", "wiki", NULL, "deny-rule");
}

static void a_short_name_by_itself_is_denied_by_an_exact_full_name(void **state)
{
	AUTO(policy_release)
	struct policy *policy =
		policy_of_text("{allow: [wiki, db], deny: [wiki.a.test, '**.a.test']}");
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);
	AUTO(search_clear) struct search_list search = { 0 };

	(void)state;
	search_add(&search, "a.test");

	struct explanation said = ruleset_explain_searched(ruleset, "wiki", &search, 0);

	assert_int_equal(said.verdict.until, 0);
	assert_string_equal(said.rule->text, "wiki.a.test");
	assert_int_equal(ruleset_explain_searched(ruleset, "db", &search, 0).verdict.until,
	                 FOREVER);
}

static void a_local_name_is_judged_as_loopback(void **state)
{
	(void)state;
	check_answer("*", "app.localhost", NULL, "private-address");
	check_answer("localhost:443", "app.localhost", NULL, "localhost:443");
}

static void a_trusted_range_opens_by_name_only(void **state)
{
	static const char policy[] = TRUSTING(
		"198.18.0.0/15, 169.254.0.0/16, 'fd00::/8'") "allow: [x.test]\ndeny: [198.18.0.9]";

	(void)state;
	check_answer(policy, "x.test", "198.19.255.255", "x.test");
	check_answer(policy, "x.test", "64:ff9b::198.18.0.1", "x.test");
	check_answer(policy, "x.test", "fd00:5::7", "x.test");
	check_answer(policy, "x.test:22", "198.18.0.1", "port-not-allowed");
	check_answer(policy, "x.test", "198.18.0.9", "deny-rule");
	check_answer(policy, "y.test", "198.18.0.1", "name-not-allowed");
	check_answer(policy, "198.18.0.1", NULL, "private-address");
	check_answer(policy, "x.test", "10.0.0.1", "private-address");
	check_answer(policy, "x.test", "169.254.169.254", "private-address");
	check_answer(policy, "x.test", "fd00:ec2::254", "private-address");
}

static void some_ranges_cannot_be_trusted(void **state)
{
	static const char *const rows[][2] = {
		{ "127.0.0.0/8", "loopback" },
		{ "127.0.1.1", "loopback" },
		{ "'::1'", "loopback" },
		{ "'::'", "loopback" },
		{ "0.0.0.0/8", "loopback" },
		{ "'::ffff:127.0.0.1'", "loopback" },
		{ "169.254.169.254", "metadata" },
		{ "0.0.0.0/0", "one private range" },
		{ "172.0.0.0/8", "one private range" },
		{ "203.0.113.0/24", "one private range" },
		{ "localhost", "is a prefix" },
		{ "vpn.test", "is a prefix" },
		{ "10.0.0.5/8", "ambiguous" },
		{ "[10.0.0.0/8]", "lists prefixes" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *text = xasprintf(TRUSTING("%s"), rows[i][0]);
		struct policy *policy;
		struct error error;

		assert_int_equal(policy_try_text(text, &policy, &error), -EINVAL);
		assert_contains(error.text, "p:1:24: ");
		assert_contains(error.text, rows[i][1]);
	}
}

static void trusted_ranges_are_stored_compared_and_warned_of(void **state)
{
	AUTO(policy_release) struct policy *plain = policy_of_text("*"), *again = NULL;
	AUTO(policy_release)
	struct policy *policy = policy_of_text(TRUSTING("10.0.0.0/8, 10.0.0.0/8") "allow: ['*']");
	AUTO_JSON json_t *old = policy_to_json(plain), *stored = policy_to_json(policy);
	struct error error;

	(void)state;
	assert_null(json_object_get(old, "trusted_ranges"));
	assert_int_equal(policy_from_json(stored, &again, &error), 0);
	assert_int_equal(again->trusted_count, 1);

	AUTO_JSON json_t *changes = policy_difference(plain, again),
			 *warnings = policy_warnings(again);

	assert_string_equal(json_string_value(json_array_get(json_object_get(changes, "added"), 0)),
	                    "trusted range: 10.0.0.0/8");
	assert_contains(json_text(json_array_get(warnings, 1), "message"), "dns.trusted_ranges");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_what_cannot_be_a_public_name_is_short),
		cmocka_unit_test(a_search_list_is_canonical_and_bounded),
		cmocka_unit_test(both_forms_of_a_name_have_one_verdict),
		cmocka_unit_test(a_short_name_by_itself_is_denied_by_an_exact_full_name),
		cmocka_unit_test(a_local_name_is_judged_as_loopback),
		cmocka_unit_test(a_trusted_range_opens_by_name_only),
		cmocka_unit_test(some_ranges_cannot_be_trusted),
		cmocka_unit_test(trusted_ranges_are_stored_compared_and_warned_of),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
