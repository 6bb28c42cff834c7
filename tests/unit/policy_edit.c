/* Adding a rule to a policy file, in each form that such a file can have. */
#include "support/policies.h"

#include <string.h>

#include "policy/edit.h"

/* NULL if it finds no place. */
static char *edited(const char *text, const char *entry)
{
	AUTO(rule_clear) struct rule rule = { 0 };
	struct insertion insertion;
	struct error error;

	assert_int_equal(rule_parse(entry, false, &rule, &error), 0);
	if (edit_add_rule("/policy.yaml", text, &rule, &insertion, &error))
		return NULL;

	AUTO_FREE char *added = insertion.text;

	return added ? edit_apply(text, &insertion) : xstrdup(text);
}

static void only_the_rule_is_added(void **state)
{
	static const char *const cases[][2] = {
		{ "a.test # why\n", "a.test # why\nn.test\n" },
		{ "a.test", "a.test\nn.test\n" },
		{ "- a.test\n", "- a.test\n- n.test\n" },
		{ "allow:\n- a.test\n# next\ndeny: [b.test]",
		  "allow:\n- a.test\n- n.test\n# next\ndeny: [b.test]" },
		{ "allow:\r\n    - a.test", "allow:\r\n    - a.test\r\n    - n.test\r\n" },
		{ "allow:\n  - to: a.test\n    private: true\n",
		  "allow:\n  - to: a.test\n    private: true\n  - n.test\n" },
		{ "allow: []\n", "allow: [\"n.test\"]\n" },
		{ "\xef\xbb\xbf{deny: [b\xc3\xbc.test], allow: [a.test]}",
		  "\xef\xbb\xbf{deny: [b\xc3\xbc.test], allow: [\"n.test\", a.test]}" },
		{ "{\"allow\": [\n  \"a.test\"\n]}",
		  "{\"allow\": [\n  \"n.test\",\n  \"a.test\"\n]}" },
		{ "{\"mode\": \"ask\"}", "{\"allow\": [\"n.test\"], \"mode\": \"ask\"}" },
		{ "mode: ask # why", "mode: ask # why\nallow:\n  - n.test\n" },
		{ "---\nmode: ask\n...\n", "---\nallow:\n  - n.test\nmode: ask\n...\n" },
		{ "allow: a.test b.test\n", "allow: n.test a.test b.test\n" },
		{ "allow: >\n\n  a.test\n", "allow: >\n\n  n.test\n  a.test\n" },
		{ "allow: [n.test]\n", "allow: [n.test]\n" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_FREE char *text = edited(cases[i][0], "n.test");

		assert_string_equal(text ?: "no place", cases[i][1]);
	}
}

static void patterns_and_options_stay_valid_yaml(void **state)
{
	AUTO_FREE char *pattern = edited("allow:\n  - a.test\n", "*.n.test");
	AUTO_FREE char *options = edited("allow: [a.test]\n", "{to: n.test, private: true}");

	(void)state;
	assert_non_null(strstr(pattern, "  - \"*.n.test\"\n"));
	assert_non_null(strstr(options, "private: true}, a.test]"));
}

static void an_edit_that_would_change_more_is_refused(void **state)
{
	AUTO_FREE char *shared = edited("allow: &all [a.test]\ndeny: *all\n", "n.test");
	AUTO_FREE char *broken = edited("allow: [a.test\n", "n.test");

	(void)state;
	assert_null(shared);
	assert_null(broken);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(only_the_rule_is_added),
		cmocka_unit_test(patterns_and_options_stay_valid_yaml),
		cmocka_unit_test(an_edit_that_would_change_more_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
