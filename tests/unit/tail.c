/* What `tail` makes of names and times. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>

#undef fail /* util/error.h has its own */

#include "events/redact.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"

static void names_are_masked_in_any_text(void **unused)
{
	static const char *const cases[][2] = {
		{ "a.b.example.co.uk", "[redacted].example.co.uk" },
		{ "allow A.Example.CO.UK.:22", "allow [redacted].Example.CO.UK.:22" },
		{ "'a.x.test', b.y.test.", "'[redacted].x.test', [redacted].y.test." },
		{ "a.user.github.io", "[redacted].user.github.io" },
		{ "1.2.3.4.5.6.7.8.9.10.example.com", "[redacted].example.com" },
		{ ".a..b.example.com", "[redacted].example.com" },
		{ "*.a.example.com", "[redacted].example.com" },
		{ "*.example.com example.com co.uk host" },
		{ "203.0.113.7:22 10.0.5.0/24 [::ffff:203.0.113.7]:22" },
	};

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		AUTO_JSON json_t *event = json_pack("{s:s}", "message", cases[i][0]);

		redact_event(event);
		assert_string_equal(json_text(event, "message"), cases[i][1] ?: cases[i][0]);
	}
}

static void no_field_keeps_the_secret(void **unused)
{
	AUTO_JSON json_t *event = json_pack(
		"{s:s, s:s, s:s, s:[s], s:s}", "name", "secret:(secret) x.example.com", "hint",
		"allow secret:(secret) x.example.com:22", "rule", "secret.example.com", "added",
		"allow secret.example.com", "host", "ci.eu.example.com");

	(void)unused;
	json_object_set_new(event, "dialled", json_string("secret,y.example.com"));
	json_object_set_new(event, "via", json_string("secret;y.example.com"));
	json_object_set_new(event, "other_names", json_pack("[s]", "secret/y.example.com"));
	redact_event(event);

	AUTO_FREE char *text = json_dumps(event, 0);

	assert_null(strstr(text, "secret"));
	assert_string_equal(json_text(event, "hint"), "allow [redacted].example.com:22");
	assert_string_equal(json_text(event, "host"), "ci.eu.example.com");
}

static void a_path_is_masked_in_the_hint_too(void **unused)
{
	AUTO_JSON json_t *event =
		json_pack("{s:s, s:s, s:s}", "method", "PUT", "path", "/secret/x.y.z", "hint",
	                  "allow {to: \"a.example.com:443\", http: [\"PUT /secret/x.y.z\"]}");

	(void)unused;
	redact_event(event);
	assert_string_equal(json_text(event, "path"), "/[redacted]");
	assert_string_equal(
		json_text(event, "hint"),
		"allow {to: \"[redacted].example.com:443\", http: [\"PUT /[redacted]\"]}");
}

static void times_are_read_as_people_write_them(void **unused)
{
	static const __u64 day = 86400 * SECOND, hour = 3600 * SECOND;
	static const char *const bad[] = {
		"", "soon", "2027-02-30", "2027-01-05T", "2027-01-05T10:00x", "9999-01-01"
	};
	const struct {
		const char *text;
		__u64 moment;
	} good[] = {
		{ "1970-01-02T00:00:01.25Z", day + 1250 * MILLISECOND },
		{ "1970-01-02T03:00+01:00", day + 2 * hour },
		{ "1970-01-02 03:00", day + hour },
		{ "1970-01-02", day - 2 * hour },
		{ "1h", 9 * day - hour },
		{ "10d", 0 },
	};
	__u64 moment;

	(void)unused;
	setenv("TZ", "EET-2", true);
	for (size_t i = 0; i < ARRAY_SIZE(good); i++) {
		assert_true(timestamp_parse_since(good[i].text, 9 * day, &moment));
		assert_int_equal(moment, good[i].moment);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(timestamp_parse_since(bad[i], 9 * day, &moment));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_are_masked_in_any_text),
		cmocka_unit_test(no_field_keeps_the_secret),
		cmocka_unit_test(a_path_is_masked_in_the_hint_too),
		cmocka_unit_test(times_are_read_as_people_write_them),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
