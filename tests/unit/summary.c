/* The summary that `run` prints. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "cli/output/summary.h"

static void add(struct summary *summary, json_t *event)
{
	assert_non_null(event);
	summary_add(summary, event);
	json_decref(event);
}

static json_t *denial(const char *name, const char *comm, const char *hint, int count)
{
	return json_pack("{s:s, s:s, s:s, s:s, s:i, s:s, s:s*, s:i}", "verdict", "deny", "reason",
	                 "port-not-allowed", "proto", "tcp", "name", name, "port", 22, "comm", comm,
	                 "hint", hint, "count", count);
}

static char *printed(const struct summary *summary)
{
	char *text;
	size_t size;
	FILE *out = open_memstream(&text, &size);

	summary_print(summary, out);
	fclose(out);
	return text;
}

static void expected_events_print_nothing(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, json_pack("{s:s}", "verdict", "quiet"));
	add(&summary, json_pack("{s:s}", "verdict", "allow"));
	add(&summary, json_pack("{s:s, s:s}", "verdict", "notice", "notice", "attach"));

	AUTO_FREE char *text = printed(&summary);

	assert_string_equal(text, "");
	assert_false(summary_has_denials(&summary));
}

static void shed_load_is_named_once_and_is_no_denial(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	for (int i = 0; i < 2; i++) {
		add(&summary, json_pack("{s:s, s:i}", "notice", "lookups-dropped", "lookups", 6));
		add(&summary,
		    json_pack("{s:s, s:s}", "notice", "table-full", "message", "full\33"));
	}

	AUTO_FREE char *text = printed(&summary);

	assert_non_null(strstr(text, "postern: 12 look-ups failed"));
	assert_non_null(strstr(text, "under load: full"));
	assert_null(strstr(strstr(text, "under load") + 1, "under load"));
	assert_null(strchr(text, '\33'));
	assert_false(summary_has_denials(&summary));
}

static void lost_events_count_as_denials(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary,
	    json_pack("{s:s, s:s, s:i}", "verdict", "notice", "notice", "lost", "count", 12));

	AUTO_FREE char *text = printed(&summary);

	assert_non_null(strstr(text, " 12 "));
	assert_true(summary_has_denials(&summary));
}

static void a_sandboxs_text_stays_text(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, denial("a\033[2J.test", "x\npostern: %n", "allow $(id)", 1));
	add(&summary, denial("db.test", "psql", "allow {to: db.test, private: true}", 1));

	AUTO_FREE char *text = printed(&summary);

	assert_null(strchr(text, '\033'));
	assert_non_null(strstr(text, "by x\\x0apostern: %n\n"));
	assert_non_null(strstr(text, " --allow '$(id)' --allow '{to: db.test, private: true}'\n"));
}

static void a_flood_of_names_is_short_and_adds_up(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	for (int i = 0; i < 1000; i++) {
		AUTO_FREE char *name = xasprintf("n%d.test", i);

		add(&summary, denial(name, "ssh", NULL, 2));
	}

	AUTO_FREE char *text = printed(&summary);

	assert_non_null(strstr(text, "denied 2000 attempts"));
	assert_non_null(strstr(text, "1950  to other destinations"));
	assert_in_range(strlen(text), 1, 4000);
}

static json_t *lookup(const char *verdict, const char *name, int pid, int count)
{
	return json_pack("{s:s, s:s, s:s, s:s, s:i, s:o, s:i}", "verdict", verdict, "reason",
	                 "name-not-allowed", "proto", "dns", "name", name, "pid", pid, "hint",
	                 json_sprintf("allow %s", name), "count", count);
}

static json_t *notice(const char *word, const char *rule)
{
	return json_pack("{s:s, s:s, s:s*}", "verdict", "notice", "notice", word, "rule", rule);
}

static json_t *with(json_t *event, const char *key, const char *value)
{
	json_object_set_new(event, key, json_string(value));
	return event;
}

static bool says(const struct summary *summary, const char *words)
{
	AUTO_FREE char *text = printed(summary);

	return strstr(text, words);
}

static void queries_are_paired_within_each_process(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, lookup("deny", "a.test", 1, 1));
	add(&summary, lookup("deny", "a.test", 2, 1));
	assert_true(says(&summary, "denied 2 attempts"));
	add(&summary, lookup("deny", "a.test", 1, 1));
	assert_true(says(&summary, "denied 2 attempts"));
	add(&summary, lookup("deny", "a.test", 2, 19));
	assert_true(says(&summary, "denied 11 attempts"));
}

static void an_audited_look_up_stands_only_without_a_connection(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, lookup("would-deny", "a.test", 1, 1));
	add(&summary, with(denial("a.test", "ssh", "allow a.test:22", 1), "verdict", "would-deny"));
	add(&summary, lookup("would-deny", "a.test", 1, 1));
	add(&summary, lookup("would-deny", "b.test", 1, 2));
	assert_true(says(&summary, "would have denied 2 attempts"));
	assert_true(says(&summary, "add: --allow a.test:22 --allow b.test\n"));
}

static void a_grant_stands_for_the_hints_that_it_covers(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, denial("a.cdn.test", "ssh", "allow a.cdn.test:22", 1));
	add(&summary, denial("b.test", "ssh", "allow b.test:22", 1));
	add(&summary, with(with(lookup("deny", "db.test", 1, 1), "reason", "private-address"),
	                   "hint", "allow {to: db.test, private: true}"));
	add(&summary, notice("grant", "*.cdn.test:20-30"));
	add(&summary, notice("grant", "b.test:23"));
	add(&summary, notice("grant", "db.test:5432"));
	assert_true(says(&summary, "granted later: *.cdn.test:20-30\n"));
	assert_true(
		says(&summary, "add: --allow b.test:22 --allow '{to: db.test, private: true}'\n"));
	add(&summary, notice("grant", "{to: \"db.test:5432\", private: true}"));
	assert_true(says(&summary, "add: --allow b.test:22\n"));
}

static void a_denial_after_the_grant_has_ended_brings_the_hint_back(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, denial("a.test", "ssh", "allow a.test:22", 1));
	add(&summary, notice("grant", "a.test:22"));
	add(&summary, denial("a.test", "ssh", "allow a.test:22", 5)); /* late repeats */
	add(&summary, notice("grant-expired", "a.test:22"));
	assert_true(says(&summary, "granted later") && !says(&summary, "--allow"));
	add(&summary, denial("a.test", "ssh", "allow a.test:22", 1));
	assert_true(!says(&summary, "granted later") && says(&summary, "--allow a.test:22"));
}

static void what_a_reload_allowed_is_not_one_to_add(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, lookup("deny", "a.test", 1, 2));
	add(&summary, lookup("deny", "b.test", 1, 2));
	add(&summary, notice("reload", NULL));
	add(&summary,
	    with(with(denial("a.test", "ssh", NULL, 1), "verdict", "allow"), "rule", "a.test:22"));
	assert_true(says(&summary, "allowed later: a.test:22\n"));
	assert_true(says(&summary, "add: --allow b.test\n"));
}

static json_t *request(const char *method, const char *path)
{
	AUTO_FREE char *hint =
		xasprintf("allow {to: \"a.test:22\", http: [\"%s %s\"]}", method, path);
	json_t *event = with(denial("a.test", "curl", hint, 1), "reason", "request-not-allowed");

	return with(with(event, "method", method), "path", path);
}

static void a_thousand_paths_make_one_entry_and_one_rule(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	for (int i = 0; i < 1000; i++) {
		AUTO_FREE char *path = xasprintf("/issues/%d/notes", i);

		add(&summary, request("POST", path));
	}
	add(&summary, request("PUT", "/one"));
	assert_true(summary_has_denials(&summary));
	assert_true(says(&summary, "POST /issues/2/notes\n         and 998 more\n"));
	assert_true(says(&summary, "http: [\"POST /issues/*/notes\", \"PUT /one\"]}'\n"));
	assert_true(says(&summary, "not too wide"));
}

static void a_grant_stands_only_for_the_requests_that_it_allows(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, request("PUT", "/a"));
	add(&summary, request("PUT", "/b"));
	add(&summary, notice("grant", "{to: \"a.test:22\", http: [\"PUT /a\"]}"));
	assert_false(says(&summary, "granted later"));
	add(&summary, notice("grant", "{to: \"a.test:22\", http: [PUT]}"));
	assert_false(says(&summary, "--allow"));
	add(&summary, request("POST", "/c"));
	assert_true(says(&summary, "POST /c\"") && !says(&summary, "granted later"));
}

static void what_no_rule_removes_gets_a_sentence(void **state)
{
	AUTO(summary_release) struct summary summary = { 0 };

	(void)state;
	add(&summary, with(request("GET", "/\33[2J"), "reason", "foreign-credential"));
	add(&summary, with(denial("b.test", "curl", NULL, 1), "reason", "bad-certificate"));
	add(&summary, with(denial("c.test", "curl", NULL, 1), "reason", "gateway-required"));
	add(&summary, with(notice("gateway-untrusted", NULL), "message", "refused"));
	add(&summary, with(notice("gateway-error", NULL), "message", "unreachable"));
	assert_true(says(&summary, "GET /\\x1b[2J\n") && says(&summary, "exclusive: false"));
	assert_true(says(&summary, "trust store") && says(&summary, "only the gateway"));
	assert_true(says(&summary, "gateway: refused\npostern: gateway: unreachable\n"));
	assert_false(says(&summary, "--allow"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(expected_events_print_nothing),
		cmocka_unit_test(shed_load_is_named_once_and_is_no_denial),
		cmocka_unit_test(lost_events_count_as_denials),
		cmocka_unit_test(a_sandboxs_text_stays_text),
		cmocka_unit_test(a_flood_of_names_is_short_and_adds_up),
		cmocka_unit_test(queries_are_paired_within_each_process),
		cmocka_unit_test(an_audited_look_up_stands_only_without_a_connection),
		cmocka_unit_test(a_grant_stands_for_the_hints_that_it_covers),
		cmocka_unit_test(a_denial_after_the_grant_has_ended_brings_the_hint_back),
		cmocka_unit_test(what_a_reload_allowed_is_not_one_to_add),
		cmocka_unit_test(a_thousand_paths_make_one_entry_and_one_rule),
		cmocka_unit_test(a_grant_stands_only_for_the_requests_that_it_allows),
		cmocka_unit_test(what_no_rule_removes_gets_a_sentence),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
