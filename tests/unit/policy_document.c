/* One document: its formats, its settings, its errors and its limits. */
#include "support/policies.h"

#include "support/model.h"

/* A document, then its rules, each after its line and column. */
static const char *const accepted[][2] = {
	{ "allow: []", "" },
	{ "a.test\n\n  b.test:22 # ssh\n# c.test\n::1", "1:1 a.test, 3:3 b.test:22, 5:1 ::1" },
	{ "*.a.test\n[::1]:80\ndb:5432\n", "1:1 *.a.test, 2:1 [::1]:80, 3:1 db:5432" },
	{ "{to: a.test, private: true}\nb.test",
	  "1:1 {to: \"a.test\", private: true}, 2:1 b.test" },
	{ "\xef\xbb\xbf# café\r\nA.test.\r\nb.test\r\n", "2:1 a.test, 3:1 b.test" },
	{ "\xef\xbb\xbf# café\r\nallow:\r\n- a.test\r\n", "3:3 a.test" },
	{ "a.test\rb.test\xc2\xa0\r", "1:1 a.test, 2:1 b.test" },
	{ "allow: [a.test, A.TEST.]\ndeny: [a.test]", "1:9 a.test, 2:8 deny a.test" },
	{ "allow: >\n  a.test *.b.test # not c\n  d.test\ndeny: e.test",
	  "2:3 a.test, 2:10 *.b.test, 3:3 d.test, 4:7 deny e.test" },
	{ "allow: |-\n  a.test\n\n# b.test\nmode: enforce", "2:3 a.test" },
	{ "allow: >\n  a.test", "2:3 a.test" },
	{ "allow:\n  - to: a.test:22\n    private: true\n",
	  "2:5 {to: \"a.test:22\", private: true}" },
	{ "---\n- a.test\n...\n", "2:3 a.test" },
	{ "{\"allow\":[\"a.test\"]}", "1:11 a.test" },
	{ "allow: &both [a.test]\ndeny: *both", "1:15 a.test, 1:15 deny a.test" },
};

/* A document, then the start of its error, and a later part. */
static const char *const refused[][3] = {
	{ "", "p:1:1:", "allow: []" },
	{ "# nothing\n\n", "p:1:1:", "empty" },
	{ "---\n", "p:1:1:", "empty" },
	{ "allow:\n", "p:1:7:", "allow: []" },
	{ "allow: [a.test]\ndeny:\n", "p:2:6:", "deny: []" },
	{ "allow:\n  - *.example.com\n", "p:2:5:", "\"*.example.com\"" },
	{ "allow: [é.test, **.a.test]", "p:1:17:", "\"**.a.test\"" },
	{ "allow:\n  - *\n", "p:2:5:", "\"*\"" },
	{ "allow:\n  - [::1]:443\n", "p:2:5:", "\"[::1]:443\"" },
	{ "allow:\n  - [2001:db8::1]:443\n", "p:2:5:", "\"[2001:db8::1]:443\"" },
	{ "allow: [[2001:db8::1]:443]", "p:1:9:", "in quotes" },
	{ "```yaml\nallow: []\n```", "p:1:1:", "Markdown" },
	{ "allow: [::/0]\n", "p:1:9:", "\"::/0\"" },
	{ "allow:\n  - 2001:db8::\n", "p:2:5:", "\"2001:db8::\"" },
	{ "allow:\n  - a.test: 22\n", "p:2:5:", "\"a.test:22\"" },
	{ "allow: [a.test:80,443]", "p:1:19:", "in quotes" },
	{ "allow:\n  - ! a.test\n", "p:2:5:", "'deny'" },
	{ "allow:\n\t- a.test\n", "p:2:1:", "tabs" },
	{ "allow:\n  -a.test\n", "p:2:3:", "a space follows" },
	{ "allow:\n  - a.test\n  -\n", "p:3:4:", "missing" },
	{ "allow:\n  to: a.test\n", "p:2:3:", "'- '" },
	{ "allow: [a.test\n", "p:2:1:", "from line 1" },
	{ "alow: [a.test]", "p:1:1:", "did you mean 'allow'?" },
	{ "Deny: [a.test]", "p:1:1:", "did you mean 'deny'?" },
	{ "hosts: [a.test]", "p:1:1:", "secrets or proxy" },
	{ "allow: []\nallow: []", "p:2:1:", "repeated" },
	{ "allow: []\n---\nallow: []", "p:2:1:", "second document" },
	{ "version: 2", "p:1:10:", "version: 1" },
	{ "mode: audti", "p:1:7:", "did you mean 'audit'?" },
	{ "inbound: never", "p:1:10:", "allow or deny" },
	{ "max_sent: 100M", "p:1:11:", "100MiB" },
	{ "dns: {upstreams: []}", "p:1:7:", "'upstream'?" },
	{ "dns: {upstream: [dns.test]}", "p:1:18:", "ADDRESS:PORT" },
	{ "use: [nonesuch]", "p:1:7:", "no such preset" },
	{ "use: [./base.yaml]", "p:1:7:", "absolute path" },
	{ "a.test\n  10.0.5\n", "p:2:3:", "ambiguous" },
	{ "allow: >\n  a.test\n  b.test 10.0.5\n", "p:3:10:", "ambiguous" },
	{ "allow: [\"a.test\\0.b.test\"]", "p:1:9:", "NUL" },
	{ "allow:\n# hidden\xe2\x80\xa8- a.test\n", "p:2:9:", "U+2028" },
	{ "a.test\n# caf\xe9\n", "p:2:6:", "UTF-8" },
	{ "\xff\xfe"
	  "a",
	  "p:1:1:", "UTF-16" },
	{ "allow: &a [*a]", "p:1:12:", "its own anchor" },
	{ "allow: [[[[[[[[[[[[[[[[]]]]]]]]]]]]]]]]", "p:1:23:", "16 levels" },
	{ "%TAG ! x\n---\nallow: []", "p:1:1:", "%TAG" },
};

static void assert_refused(const char *text, const char *start, const char *cause)
{
	AUTO(policy_release) struct policy *policy = NULL;
	struct error error;
	const char *said = policy_try_text(text, &policy, &error) ? error.text : text;

	assert_contains(said, start);
	assert_contains(said, cause);
	assert_null(policy);
}

static void documents_give_their_rules(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(accepted); i++) {
		AUTO(policy_release) struct policy *policy = policy_of_text(accepted[i][0]);
		char rules[256] = "", *end = rules;

		for (size_t j = 0; j < policy->rule_count; j++)
			end += sprintf(end, "%s%s %s%s", j ? ", " : "",
			               policy->rules[j].origin + strlen("p:"),
			               policy->rules[j].deny ? "deny " : "", policy->rules[j].text);
		assert_string_equal(rules, accepted[i][1]);
	}
}

static void errors_give_place_and_cause(void **state)
{
	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		assert_refused(refused[i][0], refused[i][1], refused[i][2]);
}

static void spliced_documents_load_or_give_a_place(void **state)
{
	__u64 seed = 4;

	(void)state;
	for (int i = 0; i < 5000; i++) {
		const char *head = accepted[model_random(&seed, ARRAY_SIZE(accepted))][0];
		const char *tail = refused[model_random(&seed, ARRAY_SIZE(refused))][0];
		int kept = model_random(&seed, strlen(head) + 1);
		AUTO_FREE char *text = xasprintf("%.*s%s", kept, head,
		                                 tail + model_random(&seed, strlen(tail) + 1));
		AUTO(policy_release) struct policy *policy = NULL;
		struct error error;

		if (policy_try_text(text, &policy, &error))
			assert_memory_equal(error.text, "p:", 2);
		else
			assert_non_null(policy);
	}
}

static void settings_survive_json(void **state)
{
	AUTO(policy_release)
	struct policy *policy = policy_of_text(
		"version: 1\nmode: audit\nmax_sent: 1KiB\ninbound: deny\n"
		"dns: {upstream: [192.0.2.53, '192.0.2.54:5353', '2001:db8::53', '[::1]:54']}");
	AUTO(policy_release) struct policy *again = NULL;
	AUTO_JSON json_t *json = policy_to_json(policy);
	AUTO_FREE char *upstreams = json_dumps(json_object_get(json, "upstreams"), 0);
	struct error error;

	(void)state;
	assert_string_equal(upstreams, "[\"192.0.2.53:53\", \"192.0.2.54:5353\", "
	                               "\"[2001:db8::53]:53\", \"[::1]:54\"]");
	assert_int_equal(policy_from_json(json, &again, &error), 0);
	assert_true(again->audit && again->no_inbound);
	assert_int_equal(again->max_sent, 1024);
	assert_int_equal(again->upstream_count, 4);
	assert_int_equal(again->upstreams[3].port, 54);

	json_object_del(json, "rules");
	assert_int_equal(policy_from_json(json, &again, &error), -EINVAL);
	assert_contains(error.text, "damaged");
}

static void the_stricter_setting_wins(void **state)
{
	static const char *const texts[] = { "max_sent: 1kB\ninbound: deny",
		                             "max_sent: 1GB\ninbound: allow" };

	(void)state;
	for (int first = 0; first < 2; first++) {
		AUTO_JSON json_t *source = json_pack("{s:[{s:s}, {s:s}]}", "documents", "text",
		                                     texts[first], "text", texts[!first]);
		AUTO(policy_release) struct policy *policy = NULL;
		struct error error;

		assert_int_equal(policy_load(source, &policy, &error), 0);
		assert_int_equal(policy->max_sent, 1000);
		assert_true(policy->no_inbound);
	}
}

static char *repeat_text(const char *head, const char *item, size_t count, const char *tail)
{
	char *text = xalloc(strlen(head) + count * strlen(item) + strlen(tail) + 1);
	char *end = stpcpy(text, head);

	while (count--)
		end = stpcpy(end, item);
	stpcpy(end, tail);
	return text;
}

static void limits_are_exact(void **state)
{
	AUTO_FREE char *most = repeat_text("", "a\n", POLICY_MAX_ENTRIES, "");
	AUTO_FREE char *more = repeat_text(most, "", 0, "a\n");
	AUTO_FREE char *more_yaml = repeat_text("allow:\n", "- a\n", POLICY_MAX_ENTRIES + 1, "");
	AUTO_FREE char *large = repeat_text("a\n", "# 45678\n", POLICY_MAX_BYTES / 8, "");

	(void)state;
	policy_free(policy_of_text(most));
	assert_refused(more, "p:200001:1:", "more than 200000 entries");
	assert_refused(more_yaml, "p:200002:3:", "more than 200000 entries");
	assert_refused(large, "p:", "16 MiB");
	large[POLICY_MAX_BYTES] = '\0';
	policy_free(policy_of_text(large));
}

/* One line for each number below `count`. */
static char *numbered(const char *format, int count)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	for (int i = 0; i < count; i++)
		fprintf(out, format, i);
	fclose(out);
	return text;
}

static void wildcards_that_compete_for_one_name_are_bounded(void **state)
{
	static const char *const competing[] = { "*x%dy*.a.test\n", "*x%dy*.b.a.test:22\n" };
	static const char *const apart[] = { "*.site%d.test\n", "*x*y*.site%d.test\n",
		                             "api-%d-*.a.test\n", "host%d.*.a.test\n" };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(competing); i++) {
		AUTO_FREE char *most = numbered(competing[i], POLICY_MAX_WILDCARDS);
		AUTO_FREE char *more = numbered(competing[i], 100000);

		policy_free(policy_of_text(most));
		assert_refused(more, "p:1001:1:", "more than 1000 wildcards");
	}
	for (size_t i = 0; i < ARRAY_SIZE(apart); i++) {
		AUTO_FREE char *many = numbered(apart[i], 3 * POLICY_MAX_WILDCARDS);

		policy_free(policy_of_text(many));
	}
}

/* All of these match a.a.a.a.a.a.a.a.a.a.test, though no label has more than two candidates. */
static void wildcards_count_across_labels(void **state)
{
	AUTO_FREE char *text = xalloc(1024 * 64UL);
	char *end = text;

	(void)state;
	for (int bits = 0; bits < 1024; bits++) {
		for (int label = 0; label < 10; label++)
			end = stpcpy(end, bits >> label & 1 ? "a*." : "*a.");
		end = stpcpy(end, "test\n");
	}
	assert_refused(text, "p:", "more than 1000 wildcards");
}

static void alias_bombs_are_refused(void **state)
{
	AUTO_FREE char *anchor = repeat_text("allow: [&a ", "a", 4000, "");
	AUTO_FREE char *wide = repeat_text(anchor, ", *a", 5000, "]");
	char deep[2048] = "allow:\n- &n0 []\n", *end = strchr(deep, '\0');

	(void)state;
	for (int i = 0; i < 40; i++)
		end += sprintf(end, "- &n%d [*n%d, *n%d]\n", i + 1, i, i);
	assert_refused(deep, "p:", "aliases expanded");
	assert_refused(wide, "p:", "aliases expanded");
}

static void malformed_sources_are_refused(void **state)
{
	static const char *const sources[] = {
		"[]",
		"{\"denny\": []}",
		"{\"deny\": \"a.test\"}",
		"{\"allow\": [1]}",
		"{\"audit\": 1}",
		"{\"documents\": [{}]}",
		"{\"allow\": [\"a.test\\u0000x\"]}",
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		AUTO_JSON json_t *source = json_loads(sources[i], JSON_ALLOW_NUL, NULL);
		struct policy *policy;
		struct error error;

		assert_int_equal(policy_load(source, &policy, &error), -EINVAL);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(documents_give_their_rules),
		cmocka_unit_test(errors_give_place_and_cause),
		cmocka_unit_test(spliced_documents_load_or_give_a_place),
		cmocka_unit_test(settings_survive_json),
		cmocka_unit_test(the_stricter_setting_wins),
		cmocka_unit_test(limits_are_exact),
		cmocka_unit_test(wildcards_that_compete_for_one_name_are_bounded),
		cmocka_unit_test(wildcards_count_across_labels),
		cmocka_unit_test(alias_bombs_are_refused),
		cmocka_unit_test(malformed_sources_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
