/* Durations and sizes. */
#include "support/policies.h"

#include "util/clock.h"
#include "util/units.h"

struct row {
	const char *typed;
	__u64 value;
	const char *shown;
};

static void durations(void **state)
{
	static const struct row rows[] = {
		{ "0", 0, "0s" },
		{ "45", 45 * SECOND, "45s" },
		{ "90s", 90 * SECOND, "1m30s" },
		{ "10m", 600 * SECOND, "10m" },
		{ "1h30m", 5400 * SECOND, "1h30m" },
		{ "1h 30m", 5400 * SECOND, "1h30m" },
		{ "1.5h", 5400 * SECOND, "1h30m" },
		{ "500ms", 500 * MILLISECOND, "500ms" },
		{ "0.25", 250 * MILLISECOND, "250ms" },
		{ "2d", 172800 * SECOND, "2d" },
	};
	static const char *const bad[] = { "",
		                           "s",
		                           "-1s",
		                           "1h30",
		                           "1m1h",
		                           "1s1s",
		                           "1x",
		                           "1.s",
		                           "1e3",
		                           "200000d",
		                           "99999999999999999999" };
	__u64 value;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_true(duration_parse(rows[i].typed, &value));
		assert_int_equal(value, rows[i].value);

		struct units_text shown = duration_format(value);

		assert_string_equal(shown.text, rows[i].shown);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(duration_parse(bad[i], &value));
}

static void sizes(void **state)
{
	static const struct row rows[] = {
		{ "0", 0, "0B" },
		{ "1023", 1023, "1023B" },
		{ "1024", 1024, "1KiB" },
		{ "1234567", 1234567, "1.2MiB" },
		{ "100MiB", 100 << 20, "100MiB" },
		{ "100 mib", 100 << 20, "100MiB" },
		{ "1GB", 1000000000, "1GB" },
		{ "1.5GiB", 3ULL << 29, "1.5GiB" },
		{ "2KB", 2000, "2kB" },
	};
	static const char *const bad[] = { "",   "MiB",   "100M", "1.5",
		                           "-1", "1,000", "1GB1", "9000000TiB" };
	__u64 value;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		assert_true(size_parse(rows[i].typed, &value));
		assert_int_equal(value, rows[i].value);

		struct units_text shown = size_format(value);

		assert_string_equal(shown.text, rows[i].shown);
	}
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(size_parse(bad[i], &value));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(durations), cmocka_unit_test(sizes) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
