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

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(expected_events_print_nothing),
		cmocka_unit_test(lost_events_count_as_denials),
		cmocka_unit_test(a_sandboxs_text_stays_text),
		cmocka_unit_test(a_flood_of_names_is_short_and_adds_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
