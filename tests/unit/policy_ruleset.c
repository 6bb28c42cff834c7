/* Classes, the index of names, and look-ups. */
#include "support/policies.h"

#include "policy/hint.h"
#include "policy/words.h"
#include "util/net.h"

#define TCP(port) SERVICE(PROTO_TCP, port)
#define COMPILE(text)                                                                              \
	AUTO(policy_release) struct policy *policy = policy_of_text(text);                         \
	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy)

static void prefixes_share_classes_and_know_their_nesting(void **state)
{
	COMPILE("::/0\n10.0.0.0/8:22\n10.1.0.0/16:22\n2001:db8::/32:22\nlocalhost:22");
	size_t count, nested = 0, sharing = 0;
	const struct ruleset_prefix *prefixes = ruleset_prefixes(ruleset, &count);

	(void)state;
	assert_int_equal(count, 6);
	for (size_t i = 0; i < count; i++) {
		nested += prefixes[i].value.nested;
		sharing += prefixes[i].class == prefixes[0].class;
	}
	assert_int_equal(nested, 3); /* 10.1.0.0/16, 2001:db8::/32 and ::1 */
	assert_int_equal(sharing, 5);
}

/* Each port differs from the next, which makes the deepest tree that there can be. */
static void the_largest_class_is_searched_to_its_leaves(void **state)
{
	AUTO(policy_release) struct policy *policy = xalloc(sizeof(*policy));
	struct address address;
	struct error error;

	(void)state;
	for (__u32 service = 0; service < SERVICE(PROTO_ICMP, 0); service++) {
		if (!SERVICE_PORT(service))
			continue;

		AUTO_FREE char *text = xasprintf("192.0.2.1:%u/%s", SERVICE_PORT(service),
		                                 proto_word(service).text);
		struct rule *rule = APPEND(policy->rules, policy->rule_count);

		assert_int_equal(rule_parse(text, false, rule, &error), 0);
		rule->until = service;
	}

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);

	address_parse("192.0.2.1", &address);
	for (__u32 service = 0; service < SERVICE(PROTO_ICMP, 0); service += 1285) {
		struct destination destination = { .address = &address, .service = service };

		assert_int_equal(ruleset_explain(ruleset, &destination, 0).verdict.until, service);
	}
}

struct visits {
	struct table seen;
	size_t fail_at;
};

static int visit_page(__u64 id, const struct class_page *page, void *context)
{
	struct visits *visits = context;

	for (__u32 i = 0; i < page->count; i++)
		assert_true(!page->spans[i].page ||
		            table_get(&visits->seen, &page->spans[i].page, sizeof(id)));
	table_put(&visits->seen, &id, sizeof(id), visits);
	return visits->seen.count == visits->fail_at ? -ENOSPC : 0;
}

static void pages_come_children_first(void **state)
{
	struct span spans[100] = { 0 };
	struct visits all = { 0 }, some = { .fail_at = 3 };

	(void)state;
	for (__u32 i = 0; i < ARRAY_SIZE(spans); i++)
		spans[i] = (struct span){ 2 * i, 2 * i, .until = { FOREVER } };

	AUTO_FREE struct class *class = class_from_spans(spans, ARRAY_SIZE(spans));

	assert_int_equal(class_each_page(class, visit_page, &all), 0);
	assert_int_equal(all.seen.count, 13 + 2 + 1);
	assert_non_null(table_get(&all.seen, &class->id, sizeof(class->id)));
	assert_int_equal(class_each_page(class, visit_page, &some), -ENOSPC);
	assert_int_equal(some.seen.count, 3);
	table_clear(&all.seen, NULL);
	table_clear(&some.seen, NULL);
}

static void equal_meanings_have_equal_ids(void **state)
{
	const struct span pieces[] = { { 5, 9, .until = { 7 } },
		                       { 1, 4, .until = { 7 } },
		                       { 2, 6, .until = { 3 } } };
	const struct span whole = { 1, 9, .until = { 7 } },
			  denial = { 1, 9, .denial = DENIAL_LOUD };
	AUTO_FREE struct class *one = class_from_spans(pieces, ARRAY_SIZE(pieces));
	AUTO_FREE struct class *other = class_from_spans(&whole, 1);
	AUTO_FREE struct class *denied = class_from_spans(&denial, 1);
	AUTO_FREE struct class *shared = class_union(one, denied);
	AUTO_FREE struct class *combined = class_combine(one, denied);

	(void)state;
	assert_int_equal(class_id(one), class_id(other));
	assert_int_equal(class_id(shared), class_id(one));
	assert_int_equal(class_id(combined), class_id(denied));
	assert_int_not_equal(class_id(one), class_id(denied));
}

static void assert_lookup(const struct ruleset *ruleset, const char *name, const char *outcome)
{
	struct explanation said = ruleset_explain_lookup(ruleset, name, SECOND);
	AUTO_FREE char *text =
		xasprintf("%s%s %s", said.verdict.quiet ? "quiet " : "",
	                  said.verdict.until ? "allow" : reason_word(said.verdict.reason),
	                  said.rule ? said.rule->host.text : "-");

	assert_string_equal(text, outcome);
}

static void lookups_give_reason_and_rule(void **state)
{
	AUTO(policy_release)
	struct policy *policy = policy_of_text("allow: [old.test, .a.test, ssh.test:22]\n"
	                                       "deny: [x.a.test, y.a.test:80, ssh.test:22, "
	                                       "z.test:25, {to: .q.a.test, quiet: true}]");

	(void)state;
	policy->rules[0].until = SECOND;

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);

	assert_lookup(ruleset, "y.a.test", "allow .a.test");
	assert_lookup(ruleset, "old.test", "expired old.test");
	assert_lookup(ruleset, "x.a.test", "deny-rule x.a.test");
	assert_lookup(ruleset, "ssh.test", "deny-rule ssh.test");
	assert_lookup(ruleset, "z.test", "name-not-allowed -");
	assert_lookup(ruleset, "q.a.test", "quiet deny-rule .q.a.test");
	assert_lookup(ruleset, "\\000.q.a.test", "quiet deny-rule .q.a.test");
}

static void odd_names_match_no_allow_rule(void **state)
{
	static const char *const names[] = {
		"",        ".",       "*",       "*.a.test",   "x\\046y.a.test",
		".a.test", "a..test", "a.test.", "x y.a.test", "\xff.a.test"
	};
	COMPILE("*\n.a.test\n*.a.test\nx*y.a.test");
	char overlong[1024] = "";

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		assert_lookup(ruleset, names[i], "name-not-allowed -");
		assert_null(hint_for(ruleset,
		                     &(struct denied_use){ .to.name = names[i],
		                                           .reason = REASON_NAME,
		                                           .lookup = true },
		                     0));
	}
	stpcpy((char *)memset(overlong, 'x', 1000) + 1000, "y.a.test");
	assert_lookup(ruleset, overlong, "name-not-allowed -");
	assert_lookup(ruleset, "_x-1.b.test", "allow *");
}

/* With backtracking, this would not end. */
static void many_stars_match_in_one_pass(void **state)
{
	COMPILE("*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b*.test");
	char name[] = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa.test";

	(void)state;
	assert_int_equal(ruleset_explain_lookup(ruleset, name, 0).verdict.until, 0);
	name[60] = 'b';
	assert_int_equal(ruleset_explain_lookup(ruleset, name, 0).verdict.until, FOREVER);
}

static void append_name(const char *name, void *context)
{
	stpcpy(strchr(context, '\0'), name);
}

static void exact_names_are_the_allowed_ones(void **state)
{
	COMPILE("allow: [a.test, a.test:22, .b.test, c.test, localhost]\ndeny: [.c.test, "
	        "x.b.test:1]");
	char names[64] = "";

	(void)state;
	ruleset_each_exact_name(ruleset, append_name, names);
	assert_string_equal(names, "a.test");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(prefixes_share_classes_and_know_their_nesting),
		cmocka_unit_test(the_largest_class_is_searched_to_its_leaves),
		cmocka_unit_test(pages_come_children_first),
		cmocka_unit_test(equal_meanings_have_equal_ids),
		cmocka_unit_test(lookups_give_reason_and_rule),
		cmocka_unit_test(odd_names_match_no_allow_rule),
		cmocka_unit_test(many_stars_match_in_one_pass),
		cmocka_unit_test(exact_names_are_the_allowed_ones),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
