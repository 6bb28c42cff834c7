/* Work follows events, and touches only the sandboxes that they concern. Over the fake kernel. */
#include "support/fake_daemon.h"

#include "sandbox/core/worklist.h"
#include "util/text.h"

#define ADDRESS "203.0.113.1"
#define TICKS_PER_SWEEP 25

static void tick(int count)
{
	while (count--)
		host_advance(SANDBOX_TICK, 1);
}

static void assert_problem(__u32 id, const char *words)
{
	AUTO_JSON json_t *summary = sandbox_summary(host_sandbox(id));
	const json_t *problems = json_object_get(summary, "problems");

	assert_int_equal(json_array_size(problems), words != NULL);
	if (words)
		assert_contains(json_string_value(json_array_get(problems, 0)), words);
}

static void a_removed_tap_ends_its_sandbox_without_a_tick(void **state)
{
	__u32 id = host_attach(0, "allow: [" ADDRESS "]"), other = host_attach(1, "allow: []");

	(void)state;
	tick(1);
	fake_connect(0, ADDRESS, 443);
	fake_remove_tap(0);
	host_poll();
	assert_null(sandbox_by_id(host.manager, id));
	assert_non_null(sandbox_by_id(host.manager, other));
	assert_int_equal(fake_count(MAP_LINK_FLOWS), 0);
}

static void an_idle_sandbox_is_visited_once_in_a_sweep(void **state)
{
	(void)state;
	for (int tap = 0; tap < FAKE_TAPS; tap++)
		host_attach(tap, "allow: []");
	tick(TICKS_PER_SWEEP);
	fake.link_checks = 0;
	tick(TICKS_PER_SWEEP);
	assert_in_range(fake.link_checks, FAKE_TAPS, 3 * FAKE_TAPS);

	/* The sweep finds what no notification has told. */
	fake.tap_is_gone[3] = true;
	tick(TICKS_PER_SWEEP);
	assert_int_equal(sandbox_count(host.manager), FAKE_TAPS - 1);
}

static void a_change_of_the_hosts_file_commits_only_whom_it_concerns(void **state)
{
	__u32 id = host_attach(0, "allow: [a.test]"), other = host_attach(1, "allow: [b.test]");
	__u64 word = fake_slot_of(other)->word;

	(void)state;
	host_write_hosts("a.test", ADDRESS);
	host_poll();
	assert_true(fake_allows(id, ADDRESS, 443));
	assert_int_equal(fake_slot_of(other)->word, word);

	host_write_hosts("c.test", ADDRESS);
	host_poll();
	assert_false(fake_allows(id, ADDRESS, 443));
	assert_int_equal(fake_slot_of(other)->word, word);
}

static void shed_load_is_logged_and_stays_in_the_status_for_a_minute(void **state)
{
	__u32 flows = host_attach(0, "allow: []"), lookups = host_attach(1, "allow: []");

	(void)state;
	tick(1);
	fake_slot_of(flows)->flows_refused = 2;
	fake_slot_of(lookups)->lookups_lost = 3;
	fake_kernel_ops.dirty_slots()->flags[host_sandbox(flows)->index] = true;
	fake_kernel_ops.dirty_slots()->flags[host_sandbox(lookups)->index] = true;
	tick(1);
	assert_int_equal(host_count_events(flows, "notice", "table-full"), 1);
	assert_int_equal(host_count_events(lookups, "notice", "lookups-dropped"), 1);
	assert_int_equal(sandbox_statistics(host.manager)->lookups_dropped, 3);
	assert_problem(flows, "table of flows is full");
	assert_problem(lookups, "came too fast");

	host_advance(60 * SECOND, 1);
	assert_problem(flows, NULL);
	assert_problem(lookups, NULL);
	assert_int_equal(host_count_events(flows, "notice", "table-full"), 1);
}

static void a_full_table_of_flows_is_not_logged_again_after_a_restart(void **state)
{
	__u32 id = host_attach(0, "allow: []");

	(void)state;
	fake_slot_of(id)->flows_refused = 2;
	fake_slot_of(id)->datagram_untracked = true;
	tick(1);
	assert_int_equal(host_count_events(id, "notice", "table-full"), 2);
	host_stop();
	assert_int_equal(host_start(), 0);
	tick(TICKS_PER_SWEEP);
	assert_int_equal(host_count_events(id, "notice", "table-full"), 2);
	assert_problem(id, NULL);
}

static void a_stop_finishes_the_reloads_of_a_sighup(void **state)
{
	__u32 id = host_attach(0, "allow: []");

	(void)state;
	sandbox_reload_all(host.manager);
	host_stop();
	assert_int_equal(host_count_events(id, "notice", "reload"), 1);
	assert_int_equal(host_start(), 0);
}

static void the_newest_sandboxes_overtake_a_search_that_is_under_way(void **state)
{
	__u32 ids[4];

	(void)state;
	ids[0] = host_attach(0, "allow: []");
	ids[1] = host_attach(1, "allow: []");
	ids[2] = host_attach(2, "allow: []");
	ids[3] = host_attach(3, "allow: []");
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++)
		worklist_add(host_sandbox(ids[i]), DUE_TAP_SEARCH);
	worklist_put_newest_first(host.manager, DUE_TAP_SEARCH, 2);
	for (const char *next = "3201"; *next; next++)
		assert_ptr_equal(worklist_take(host.manager, DUE_TAP_SEARCH),
		                 host_sandbox(ids[*next - '0']));
	assert_null(worklist_take(host.manager, DUE_TAP_SEARCH));
}

static void the_hooks_are_told_while_the_tallies_are_crowded(void **state)
{
	__u32 id = host_attach(0, "allow: []");

	(void)state;
	for (int port = 0; port <= MAX_ALL_TALLIES / 2; port++)
		fake_deny(id, ADDRESS, port, 1);
	tick(1);
	assert_true(fake_kernel_ops.settings()->tallies_crowded);
	tick(1);
	assert_false(fake_kernel_ops.settings()->tallies_crowded);
	assert_int_equal(fake_count(MAP_TALLIES), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(a_removed_tap_ends_its_sandbox_without_a_tick),
		HOST_TEST(an_idle_sandbox_is_visited_once_in_a_sweep),
		HOST_TEST(a_change_of_the_hosts_file_commits_only_whom_it_concerns),
		HOST_TEST(shed_load_is_logged_and_stays_in_the_status_for_a_minute),
		HOST_TEST(a_full_table_of_flows_is_not_logged_again_after_a_restart),
		HOST_TEST(a_stop_finishes_the_reloads_of_a_sighup),
		HOST_TEST(the_newest_sandboxes_overtake_a_search_that_is_under_way),
		HOST_TEST(the_hooks_are_told_while_the_tallies_are_crowded),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
