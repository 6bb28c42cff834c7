/* The life of secrets' values and placeholders, over the fake kernel. */
#include "support/fake_daemon.h"

#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/gateway/secrets.h"
#include "util/file.h"
#include "util/text.h"

#define ONE "secrets: {A: {to: a.test}}"
#define TWO "secrets: {A: {to: a.test}, B: {to: b.test}}"

static char file[64], spare[64], with_file[256];

static int setup(void **state)
{
	int result = host_setup(state);

	snprintf(file, sizeof(file), "%s/key", host.folder);
	snprintf(spare, sizeof(spare), "%s/spare", host.folder);
	snprintf(with_file, sizeof(with_file), "secrets: {A: {to: a.test, file: %s}}", file);
	return result;
}

static void write_text(const char *path, const char *text)
{
	AUTO_FCLOSE FILE *out = fopen(path, "w");

	assert_non_null(out);
	fputs(text, out);
}

/* Takes over the values. */
static int try_attach(int tap, const char *policy, json_t *values, __u32 *id)
{
	AUTO_JSON json_t *owned = values;

	return host_try_attach(tap, policy, (struct sandbox_spec){ .secrets = owned }, id);
}

static __u32 attach(int tap, const char *policy, json_t *values)
{
	__u32 id;

	assert_int_equal(try_attach(tap, policy, values, &id), 0);
	return id;
}

static struct secret_value get(__u32 id, const char *name)
{
	return secrets_get(host_sandbox(id), &(struct secret){ .name = (char *)name });
}

static const char *later_value(__u32 id)
{
	fake.now += SECRET_FILE_INTERVAL;
	return get(id, "A").value;
}

static size_t count_problems(__u32 id)
{
	AUTO_JSON json_t *status = sandbox_status(host_sandbox(id), 0);

	return json_array_size(json_object_get(status, "problems"));
}

static void restart(void)
{
	host_stop();
	assert_int_equal(host_start(), 0);
}

static char *record_of(__u32 id)
{
	return xasprintf("%s/sandbox-%08x-%08x.json", host.folder, id,
	                 WORD_EPOCH(fake_slot_of(id)->word));
}

static void values_and_placeholders_last_as_long_as_their_secrets(void **state)
{
	__u32 id = attach(0, TWO, json_pack("{ssss}", "A", "first", "B", "second"));
	AUTO_FREE char *placeholder =
		xstrdup(json_text(json_object_get(host.reply, "placeholders"), "A"));

	(void)state;
	assert_true(text_starts_with(placeholder, "postern_"));
	assert_string_not_equal(get(id, "B").placeholder, placeholder);
	assert_int_equal(host_grant(id, "c.test", SECOND), 0);
	assert_int_equal(host_reload(id, NULL), 0);
	restart();
	assert_string_equal(get(id, "A").value, "first");
	assert_int_equal(host_reload_secrets(id, ONE, json_pack("{ss}", "A", "third")), 0);
	assert_int_equal(fake_count(MAP_SECRETS), 1);
	assert_null(get(id, "B").value);
	restart();
	assert_string_equal(get(id, "A").value, "third");
	assert_string_equal(get(id, "A").placeholder, placeholder);
	assert_int_equal(host_reload(id, TWO), -EINVAL);
	host_detach(id);
	assert_int_equal(host_footprint(), 0);
}

static void a_copy_has_the_values_and_its_own_placeholders(void **state)
{
	__u32 model = attach(0, TWO, json_pack("{ssss}", "A", "first", "B", "second")), id;
	AUTO_JSON json_t *values = json_pack("{ss}", "B", "own");
	struct sandbox_spec spec = { .like = host_sandbox(model)->subject.name, .secrets = values };

	(void)state;
	assert_int_equal(host_try_attach(1, NULL, spec, &id), 0);
	assert_string_not_equal(get(id, "A").placeholder, get(model, "A").placeholder);
	host_detach(model);
	assert_string_equal(get(id, "A").value, "first");
	assert_string_equal(get(id, "B").value, "own");
}

static void a_bad_value_is_refused_without_being_quoted(void **state)
{
	char longest[SECRET_VALUE_SIZE + 1] = "";
	const struct {
		json_t *value;
		const char *fault;
	} cases[] = {
		{ NULL, "has no value" },
		{ json_string(""), "is empty" },
		{ json_string("zzz\r\nHost: b"), "line break" },
		{ json_string("zzz\t"), "not printable" },
		{ json_string("zzz\xc3\xa9"), "not printable" },
		{ json_pack("[s]", "zzz"), "must be a string" },
		{ json_string(memset(longest, 'z', SECRET_VALUE_SIZE)), "longer than" },
	};
	__u32 id;

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(try_attach(0, TWO,
		                            json_pack("{ssso*}", "A", "zzz", "B", cases[i].value),
		                            &id),
		                 -EINVAL);
		assert_true(text_starts_with(host.error.text, "p:1:"));
		assert_contains(host.error.text, cases[i].fault);
		assert_null(strstr(host.error.text, "zzz"));
		assert_int_equal(host_footprint() + fake.hooked_by[0], 0);
	}
	assert_int_equal(try_attach(0, ONE, json_pack("{ssss}", "A", "zzz", "a", "zzz"), &id),
	                 -EINVAL);
	assert_contains(host.error.text, "no secret 'a'");
	id = attach(0, ONE, json_pack("{ss}", "A", longest + 1));
	restart();
	assert_string_equal(get(id, "A").value, longest + 1);
}

static void a_failed_create_leaves_no_value(void **state)
{
	size_t step = 0;
	__u32 id;

	(void)state;
	fake.attach_error = -EBUSY;
	assert_int_equal(try_attach(0, ONE, json_pack("{ss}", "A", "1"), &id), -EBUSY);
	fake.put_error = -ENOMEM;
	do {
		assert_int_equal(host_footprint(), 0);
		fake.puts_until_error = ++step;
	} while (try_attach(0, TWO, json_pack("{ssss}", "A", "1", "B", "2"), &id));
	assert_true(step > 2);
}

static void a_failed_reload_changes_no_value(void **state)
{
	__u32 id = attach(0, "{allow: [a.test], " ONE "}", json_pack("{ss}", "A", "old"));
	size_t step = 0;

	(void)state;
	assert_true(host_resolve(id, "a.test", "203.0.113.1"));
	assert_int_equal(host_reload_secrets(id, TWO, json_pack("{ss}", "A", "new")), -EINVAL);
	fake.put_error = -ENOMEM;
	do {
		fake.puts_until_error = 0;
		assert_string_equal(get(id, "A").value, "old");
		assert_int_equal(fake_count(MAP_SECRETS), 1);
		restart();
		assert_string_equal(get(id, "A").value, "old");
		fake.puts_until_error = ++step;
	} while (host_reload_secrets(id, "{allow: [a.test], " TWO "}",
	                             json_pack("{ssss}", "A", "new", "B", "2")));
	assert_true(step > 3);
	assert_string_equal(get(id, "A").value, "new");
}

static void a_new_daemon_sweeps_leftovers_and_an_orphan_takes_its_own(void **state)
{
	__u32 id = attach(0, ONE, json_pack("{ss}", "A", "kept"));
	__u32 orphan = attach(1, ONE, json_pack("{ss}", "A", "orphaned"));
	AUTO_FREE char *record = record_of(orphan);
	static const struct secret_entry entry = { "postern_0", "uncommitted" };

	(void)state;
	host_stop();
	fake_kernel_ops.map_put(MAP_SECRETS, &(struct secret_key){ id, 999, "A" }, &entry);
	fake_kernel_ops.map_put(MAP_SECRETS, &(struct secret_key){ 0, 1, "A" }, &entry);
	assert_int_equal(unlink(record), 0);
	assert_int_equal(host_start(), 0);
	assert_int_equal(fake_count(MAP_SECRETS), 2);
	fake.tap_is_gone[1] = true;
	assert_int_equal(sandbox_count_orphans(host.manager), 0);
	assert_int_equal(fake_count(MAP_SECRETS), 1);
	assert_string_equal(get(id, "A").value, "kept");
}

static void a_lost_value_is_a_problem_until_a_reload_brings_it(void **state)
{
	__u32 id = attach(0, ONE, json_pack("{ss}", "A", "1"));

	(void)state;
	secrets_erase(host_sandbox(id));
	restart();
	assert_null(get(id, "A").value);
	assert_int_equal(count_problems(id), 1);
	assert_int_equal(host_reload_secrets(id, NULL, json_pack("{ss}", "A", "2")), 0);
	assert_int_equal(count_problems(id), 0);
}

static void a_file_is_read_again_however_it_changes(void **state)
{
	(void)state;
	write_text(file, "\xef\xbb\xbf first key \r\n");

	__u32 id = attach(0, with_file, NULL);

	write_text(file, "rewritten");
	assert_string_equal(get(id, "A").value, "first key");
	assert_string_equal(later_value(id), "rewritten");
	assert_int_equal(file_replace(file, "renamed\n", 8), 0);
	assert_string_equal(later_value(id), "renamed");
	write_text(spare, "linked");
	assert_int_equal(unlink(file) ?: symlink(spare, file), 0);
	assert_string_equal(later_value(id), "linked");
	assert_string_equal(later_value(id), "linked");
	assert_int_equal(host_count_events(id, "notice", "secret-rotated"), 3);

	/* A secret that no longer has a file does not keep what was in it. */
	assert_int_equal(host_reload(id, ONE), -EINVAL);
}

static void the_last_good_value_outlasts_its_file_and_the_daemon(void **state)
{
	(void)state;
	write_text(file, "first");

	__u32 id = attach(0, with_file, NULL);

	write_text(file, "second");
	assert_string_equal(later_value(id), "second");
	write_text(file, "\n");
	assert_string_equal(later_value(id), "second");
	assert_int_equal(unlink(file), 0);
	assert_string_equal(later_value(id), "second");
	assert_int_equal(host_count_events(id, "notice", "secret-unreadable"), 1);
	assert_int_equal(host_reload(id, NULL), -EINVAL);
	restart();
	assert_string_equal(later_value(id), "second");
	assert_int_equal(count_problems(id), 1);
	write_text(file, "second");
	fake.now += SECRET_FILE_INTERVAL;
	assert_int_equal(count_problems(id), 0);
}

static void check_file_is_refused(const char *fault)
{
	__u32 id;

	assert_int_equal(try_attach(0, with_file, NULL, &id), -EINVAL);
	assert_contains(host.error.text, file);
	assert_contains(host.error.text, fault);
	remove(file);
	assert_int_equal(host_footprint(), 0);
}

static void a_bad_file_is_refused(void **state)
{
	(void)state;
	check_file_is_refused("No such file");
	assert_int_equal(mkfifo(file, 0600), 0);
	check_file_is_refused("not a regular file");
	assert_int_equal(mkdir(file, 0700), 0);
	check_file_is_refused("not a regular file");
	write_text(file, "one\ntwo\n");
	check_file_is_refused("line break");
	assert_int_equal(file_replace(file, "a\0b", 3), 0);
	check_file_is_refused("not printable");
	write_text(file, "a");
	assert_int_equal(truncate(file, 1 << 20), 0);
	check_file_is_refused("longer than");
}

static void the_default_proxy_is_the_current_daemons(void **state)
{
	(void)state;
	host_stop();
	host.default_proxy = json_pack("{ssss}", "url", "http://192.0.2.1:3128", "auth_file", file);
	assert_int_equal(host_start(), 0);
	write_text(file, "no colon");

	__u32 id;

	assert_int_equal(try_attach(0, "allow: []", NULL, &id), -EINVAL);
	assert_contains(host.error.text, "USER:PASSWORD");
	write_text(file, "me:pass\n");
	id = attach(0, "allow: []", NULL);
	assert_string_equal(
		json_string_value(json_array_get(json_object_get(host.reply, "hidden"), 0)), file);
	assert_int_equal(host_reload(id, NULL), 0);
	assert_string_equal(secrets_proxy_auth(host_sandbox(id)), "me:pass");

	host_stop();
	json_decref(TAKE(host.default_proxy));
	assert_int_equal(host_start(), 0);
	assert_string_equal(secrets_proxy_auth(host_sandbox(id)), "me:pass");
	assert_int_equal(host_reload(id, NULL), 0);
	assert_null(secrets_proxy_auth(host_sandbox(id)));
}

static void a_reload_says_what_the_workload_lacks(void **state)
{
	__u32 id = host_attach(0, "allow: [a.test]");

	(void)state;
	assert_null(json_object_get(host.reply, "decrypts"));
	assert_int_equal(host_reload_secrets(id, ONE, json_pack("{ss}", "A", "1")), 0);
	assert_int_equal(json_array_size(json_object_get(host.reply, "warnings")), 2);
	assert_int_equal(host_reload_secrets(id, TWO, json_pack("{ss}", "B", "2")), 0);
	assert_int_equal(json_array_size(json_object_get(host.reply, "warnings")), 1);
	assert_int_equal(host_reload(id, ONE), 0);
	assert_null(json_object_get(host.reply, "warnings"));
	assert_int_equal(host_count_events(id, "notice", "reload-warning"), 3);
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, setup, host_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(values_and_placeholders_last_as_long_as_their_secrets),
		TEST(a_copy_has_the_values_and_its_own_placeholders),
		TEST(a_bad_value_is_refused_without_being_quoted),
		TEST(a_failed_create_leaves_no_value),
		TEST(a_failed_reload_changes_no_value),
		TEST(a_new_daemon_sweeps_leftovers_and_an_orphan_takes_its_own),
		TEST(a_lost_value_is_a_problem_until_a_reload_brings_it),
		TEST(a_file_is_read_again_however_it_changes),
		TEST(the_last_good_value_outlasts_its_file_and_the_daemon),
		TEST(a_bad_file_is_refused),
		TEST(the_default_proxy_is_the_current_daemons),
		TEST(a_reload_says_what_the_workload_lacks),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
