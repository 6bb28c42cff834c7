/* A new manager adopts the sandboxes of the last one, over the fake kernel. */
#include "support/fake_daemon.h"

#include <unistd.h>

#include "sandbox/core/registry.h"
#include "util/text.h"

#define LISTED "203.0.113.1"
#define GRANTED "203.0.113.2"
#define NAMED "203.0.113.3"
#define DENIED "203.0.113.4"
#define POLICY "allow: [" LISTED ", 'a.test:1', 'b.test:2', 'c.test:3']"
#define TICKS_TO_RETRY 25

static __u32 first, second;

/* The second's class for the address is one that the first's passes through as it is rebuilt. */
static void attach_both(void)
{
	first = host_attach(0, POLICY);
	second = host_attach(1, POLICY);
	assert_true(host_resolve(first, "a.test", NAMED) && host_resolve(first, "b.test", NAMED) &&
	            host_resolve(first, "c.test", NAMED));
	assert_true(host_resolve(second, "a.test", NAMED) && host_resolve(second, "b.test", NAMED));
}

static void check_both_enforce(void)
{
	assert_true(fake_allows(first, LISTED, 443) && fake_allows(second, LISTED, 443));
	assert_true(fake_allows(first, NAMED, 3) && fake_allows(second, NAMED, 2));
	assert_false(fake_allows(first, DENIED, 443) || fake_allows(second, NAMED, 3));
}

static char *record_of(__u32 id)
{
	return xasprintf("%s/sandbox-%08x-%08x.json", host.folder, id,
	                 WORD_EPOCH(fake_slot_of(id)->word));
}

static void a_restart_keeps_everything_with_no_gap(void **state)
{
	(void)state;
	attach_both();
	assert_int_equal(host_grant(first, GRANTED, 60 * SECOND), 0);
	fake_slot_of(first)->sent = 4711;

	AUTO_JSON json_t *before = sandbox_summary(host_sandbox(first));
	size_t footprint = host_footprint();

	fake.after_change = check_both_enforce;
	host_stop();
	assert_int_equal(host_start(), 0);

	AUTO_JSON json_t *after = sandbox_summary(host_sandbox(first));

	assert_true(json_equal(before, after) && fake_allows(first, GRANTED, 443));
	assert_int_equal(host_footprint(), footprint);
	fake.after_change = NULL;
	host_detach(first);
	host_detach(second);
	assert_int_equal(host_footprint(), 0);
}

static void a_failure_at_any_step_breaks_nothing_and_leaks_nothing(void **state)
{
	size_t step = 0;

	(void)state;
	attach_both();

	size_t footprint = host_footprint(), learned = fake_count(MAP_LEARNED);

	fake.after_change = check_both_enforce;
	fake.put_error = -ENOMEM;
	for (bool struck = true; struck;) {
		host_stop();
		fake.puts_until_error = ++step;
		assert_int_equal(host_start(), 0);
		struck = !fake.puts_until_error;
		fake.puts_until_error = 0;
		assert_int_equal(sandbox_count_unadopted(host.manager), struck);
		assert_int_equal(fake_count(MAP_LEARNED), learned);

		host_stop();
		assert_int_equal(host_start(), 0);
		assert_int_equal(sandbox_count(host.manager), 2);
		assert_int_equal(host_footprint(), footprint);
	}
	assert_true(step > 20);
}

static void a_failed_read_loses_no_learned_address(void **state)
{
	size_t step = 0;

	(void)state;
	attach_both();
	for (bool struck = true; struck;) {
		host_stop();
		fake.gets_until_error = ++step;
		assert_int_equal(host_start(), 0);
		struck = !fake.gets_until_error;
		fake.gets_until_error = 0;
		check_both_enforce();
		assert_int_equal(sandbox_count_unadopted(host.manager), struck);
	}
	assert_true(step > 10);
}

static bool lookups_are_queued(void)
{
	return __atomic_load_n(&fake_kernel_ops.settings()->alive_until, __ATOMIC_RELAXED) >
	       fake.now;
}

static void stall_for_a_minute(void)
{
	fake.after_change = NULL;
	assert_true(lookups_are_queued());
	fake.now += 60 * SECOND;
	for (int tries = 0; tries < 3000 && !lookups_are_queued(); tries++)
		usleep(10000);
	assert_true(lookups_are_queued());
}

static void lookups_are_queued_throughout_a_long_adoption(void **state)
{
	(void)state;
	attach_both();
	host_stop();
	fake.now += 60 * SECOND;
	assert_false(lookups_are_queued());
	fake.after_change = stall_for_a_minute;
	assert_int_equal(host_start(), 0);
	assert_null(fake.after_change);
	assert_true(lookups_are_queued());
}

static void start_with_no_room(void)
{
	fake.put_error = -ENOSPC;
	fake.puts_until_error = 1;
	assert_int_equal(host_start(), 0);
	assert_int_equal(sandbox_count_postponed(host.manager), 1);
}

static void a_postponed_sandbox_keeps_its_denials_and_its_quota(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	host_stop();
	fake_deny(id, DENIED, 80, 5);
	start_with_no_room();
	host_advance(SECOND, 3);
	host_stop();
	start_with_no_room();
	fake_deny(id, DENIED, 81, 1);
	host_advance(SECOND, 3);
	assert_int_equal(host_count_events(id, "verdict", "deny"), 0);

	host_advance(SECOND, TICKS_TO_RETRY);
	assert_int_equal(sandbox_count_unadopted(host.manager), 0);
	assert_int_equal(host_count_events(id, "verdict", "deny"), 6);
	assert_int_equal(fake_slot_of(id)->tallies[OUTCOME_DENY], 0);
	assert_int_equal(fake_count(MAP_TALLIES), 0);
}

static void a_damaged_record_leaves_its_sandbox_enforcing(void **state)
{
	(void)state;
	attach_both();
	host_stop();

	AUTO_FREE char *record = record_of(second);

	assert_int_equal(truncate(record, 10), 0);
	assert_int_equal(host_start(), 0);
	check_both_enforce();

	assert_int_equal(sandbox_count_orphans(host.manager), 1);
	host_detach(first);
	assert_true(fake_allows(second, LISTED, 443) && fake_allows(second, NAMED, 2));
}

static void check_no_tap_is_open(void)
{
	for (int tap = 0; tap < 2; tap++) {
		const struct slot *slot = fake_slot_of(fake.hooked_by[tap]);

		assert_true(fake.hooked_by[tap] && slot && !(slot->word & WORD_BYPASS));
		assert_false(fake_allows(slot->sandbox, DENIED, 443));
	}
}

static void orphan_the_second(void)
{
	attach_both();
	host_stop();

	AUTO_FREE char *record = record_of(second);

	assert_int_equal(unlink(record), 0);
	assert_int_equal(host_start(), 0);
	assert_int_equal(sandbox_count_orphans(host.manager), 1);
}

static void an_attach_that_fails_leaves_an_orphan_closed(void **state)
{
	__u32 id;

	(void)state;
	orphan_the_second();
	fake.after_change = check_no_tap_is_open;
	fake.attach_error = -ENOMEM;
	assert_int_equal(host_try_attach(1, POLICY, (struct sandbox_spec){ 0 }, &id), -EIO);
	assert_contains(host.error.text, "stay closed");
	assert_int_equal(fake.hooked_by[1], second);
	assert_int_equal(sandbox_count_orphans(host.manager), 1);
	assert_int_equal(host_try_attach(0, POLICY, (struct sandbox_spec){ 0 }, &id), -EEXIST);

	id = host_attach(1, "allow: [" GRANTED "]");
	assert_true(fake.hooked_by[1] == id && fake_allows(id, GRANTED, 443));
	assert_int_equal(sandbox_count_orphans(host.manager), 0);
	assert_null(fake_slot_of(second));
}

static void an_orphan_that_was_half_attached_is_closed(void **state)
{
	(void)state;
	orphan_the_second();
	host_stop();
	fake_slot_of(second)->word |= WORD_BYPASS;
	assert_int_equal(host_start(), 0);
	assert_int_equal(sandbox_count_orphans(host.manager), 1);
	check_no_tap_is_open();
	assert_false(fake_allows(second, LISTED, 443));
}

static void an_orphan_ends_with_its_last_target(void **state)
{
	(void)state;
	orphan_the_second();
	host_detach(first);
	fake.tap_is_gone[1] = true;
	assert_int_equal(sandbox_count_orphans(host.manager), 0);
	host_advance(SECOND, 2);
	assert_int_equal(host_footprint(), 0);
}

/* Also takes out what version 1 did not have. */
static void set_record_version(__u32 id, int version)
{
	AUTO_FREE char *path = record_of(id);
	AUTO_JSON json_t *file = json_load_file(path, 0, NULL);
	json_t *links = json_object_get(json_object_get(file, "content"), "links");

	assert_int_equal(json_object_del(json_array_get(links, 0), "preexisting"), 0);
	json_object_set_new(file, "layout", json_integer(version));
	assert_int_equal(json_dump_file(file, path, 0), 0);
}

static void a_newer_record_is_refused_and_left_enforcing(void **state)
{
	(void)state;
	attach_both();
	host_stop();
	set_record_version(second, 99);
	assert_int_equal(host_start(), -EPROTO);
	assert_contains(host.error.text, "layout 99");
	check_both_enforce();
}

static void a_link_remembers_whether_its_guest_was_running(void **state)
{
	(void)state;
	attach_both();
	host_stop();
	set_record_version(first, 1);
	for (int restarts = 0; restarts < 2; restarts++) {
		assert_int_equal(host_start(), 0);
		assert_true(host_sandbox(first)->links[0].preexisting);
		assert_false(host_sandbox(second)->links[0].preexisting);
		host_stop();
	}
}

static void what_ended_or_was_half_attached_is_cleared_away(void **state)
{
	(void)state;
	attach_both();
	host_stop();
	fake.tap_is_gone[0] = true;
	fake_slot_of(second)->word |= WORD_BYPASS;
	assert_int_equal(host_start(), 0);
	assert_int_equal(sandbox_count(host.manager) + host_footprint(), 0);
	assert_int_equal(fake.hooked_by[1], 0);
	assert_int_equal(host_count_events(first, "notice", "detach"), 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(a_restart_keeps_everything_with_no_gap),
		HOST_TEST(a_failure_at_any_step_breaks_nothing_and_leaks_nothing),
		HOST_TEST(a_failed_read_loses_no_learned_address),
		HOST_TEST(lookups_are_queued_throughout_a_long_adoption),
		HOST_TEST(a_postponed_sandbox_keeps_its_denials_and_its_quota),
		HOST_TEST(a_damaged_record_leaves_its_sandbox_enforcing),
		HOST_TEST(an_attach_that_fails_leaves_an_orphan_closed),
		HOST_TEST(an_orphan_that_was_half_attached_is_closed),
		HOST_TEST(an_orphan_ends_with_its_last_target),
		HOST_TEST(a_newer_record_is_refused_and_left_enforcing),
		HOST_TEST(a_link_remembers_whether_its_guest_was_running),
		HOST_TEST(what_ended_or_was_half_attached_is_cleared_away),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
