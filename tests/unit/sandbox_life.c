/* A sandbox's life cycle, over the fake kernel. */
#include "support/fake_daemon.h"

#include "util/text.h"

#define OLD "203.0.113.1"
#define NEW "203.0.113.2"
#define NAMED "203.0.113.3"

static void assert_state(__u32 id, const char *state)
{
	AUTO_JSON json_t *summary = sandbox_summary(host_sandbox(id));

	assert_string_equal(json_text(summary, "state"), state);
}

static bool is_cut(const struct link_key *key)
{
	struct link_flow flow;

	assert_int_equal(fake_kernel_ops.map_get(MAP_LINK_FLOWS, key, &flow), 0);
	return flow.admission.refused;
}

static void a_sandbox_enforces_until_it_is_detached_and_leaves_nothing(void **state)
{
	__u32 id = host_attach(0, "allow: [" OLD ", a.test]");

	(void)state;
	assert_int_equal(fake.hooked_by[0], id);
	assert_true(fake_allows(id, OLD, 443));
	assert_false(fake_allows(id, NAMED, 443));
	assert_true(host_resolve(id, "a.test", NAMED));
	assert_true(fake_allows(id, NAMED, 443));
	fake_connect(0, NAMED, 443);
	fake_deny(id, NEW, 80, 3);

	host_detach(id);
	assert_int_equal(fake.hooked_by[0], 0);
	assert_null(fake_slot_of(id));
	assert_int_equal(host_footprint(), 0);
	assert_int_equal(host_count_events(id, "verdict", "deny"), 3);
	assert_int_equal(host_count_events(id, "notice", "detach"), 1);
}

static void a_failed_attach_leaves_nothing(void **state)
{
	const char *policy = "allow: [" OLD ", '" NEW ":22']";
	size_t step = 0;
	__u32 id;

	(void)state;
	assert_int_equal(host_try_attach(0, "allow: [", (struct sandbox_spec){ 0 }, &id), -EINVAL);
	fake.attach_error = -EBUSY;
	assert_int_equal(host_try_attach(0, policy, (struct sandbox_spec){ 0 }, &id), -EBUSY);
	fake.put_error = -ENOMEM;
	do {
		assert_int_equal(host_footprint() + sandbox_count(host.manager), 0);
		assert_int_equal(fake.hooked_by[0], 0);
		fake.puts_until_error = ++step;
	} while (host_try_attach(0, policy, (struct sandbox_spec){ 0 }, &id));
	assert_true(step > 4 && fake_allows(id, NEW, 22));
}

static void a_name_or_a_tap_has_one_sandbox(void **state)
{
	struct sandbox_spec named = { .name = "web" };
	__u32 id, other;

	(void)state;
	assert_int_equal(host_try_attach(0, "allow: [" OLD "]", named, &id), 0);
	assert_int_equal(host_try_attach(1, "allow: []", named, &other), -EEXIST);
	assert_int_equal(host_try_attach(0, "allow: []", (struct sandbox_spec){ 0 }, &other),
	                 -EEXIST);
	assert_contains(host.error.text, "web");
	assert_int_equal(fake.hooked_by[0], id);
	assert_true(fake_allows(id, OLD, 443));

	fake.tap_is_gone[0] = true;
	assert_int_equal(host_try_attach(1, "allow: []", named, &other), 0);
	assert_ptr_equal(sandbox_find(host.manager, "web"), host_sandbox(other));
}

static void a_sandbox_ends_with_its_last_target(void **state)
{
	__u32 id = host_attach(0, "allow: [" OLD "]"), other = host_attach(1, "allow: [" OLD "]");

	(void)state;
	fake_remove_tap(0);
	host_advance(SECOND, 2);
	assert_null(sandbox_by_id(host.manager, id));
	assert_int_equal(host_count_events(id, "notice", "detach"), 1);
	assert_true(fake_allows(other, OLD, 443));
}

static __u32 watched;

static void check_no_gap(void)
{
	assert_true(fake_allows(watched, NAMED, 443));
	assert_true(fake_allows(watched, OLD, 443) != fake_allows(watched, NEW, 443));
}

static void a_reload_is_atomic_whichever_step_fails(void **state)
{
	size_t step = 0;

	(void)state;
	watched = host_attach(0, "allow: [" OLD ", a.test]");
	assert_true(host_resolve(watched, "a.test", NAMED));

	struct link_key old = fake_connect(0, OLD, 443), kept = fake_connect(0, NAMED, 443);
	size_t footprint = host_footprint();

	fake.after_change = check_no_gap;
	fake.put_error = -ENOMEM;
	do {
		assert_true(fake_allows(watched, OLD, 443) && !is_cut(&old));
		assert_int_equal(host_footprint(), footprint);
		fake.puts_until_error = ++step;
	} while (host_reload(watched, "allow: [" NEW ", a.test]"));
	assert_true(step > 3);
	assert_true(fake_allows(watched, NEW, 443) && is_cut(&old) && !is_cut(&kept));
	assert_int_equal(fake.frames_sent, 1);
	assert_int_equal(host_footprint(), footprint);
	assert_int_equal(host_count_events(watched, "notice", "reload-failed"), step - 1);
}

static void a_grant_ends_by_the_clock(void **state)
{
	__u32 id = host_attach(0, "allow: [" OLD "]");

	(void)state;
	assert_int_equal(host_grant(id, NEW, 600 * SECOND), 0);
	assert_int_equal(host_reload(id, "allow: []"), 0);

	struct link_key granted = fake_connect(0, NEW, 443);

	host_advance(599 * SECOND, 1);
	assert_true(fake_allows(id, NEW, 443) && !is_cut(&granted));
	host_advance(SECOND, 2);
	assert_true(!fake_allows(id, NEW, 443) && is_cut(&granted));
	assert_int_equal(host_count_events(id, "notice", "grant-expired"), 1);
}

static void a_deadline_locks_down_until_it_is_lifted(void **state)
{
	__u32 id;

	(void)state;
	assert_int_equal(host_try_attach(0, "allow: [" OLD "]",
	                                 (struct sandbox_spec){ .timeout = 10 * SECOND }, &id),
	                 0);
	assert_state(id, "active");
	host_advance(10 * SECOND, 1);
	assert_state(id, "timed-out");
	assert_false(fake_allows(id, OLD, 443));
	json_decref(sandbox_lockdown(host_sandbox(id), false, NULL));
	assert_true(fake_allows(id, OLD, 443));
	json_decref(sandbox_lockdown(host_sandbox(id), true, NULL));
	assert_int_equal(host_reload(id, "allow: [" NEW "]"), 0);
	assert_state(id, "lockdown");
	assert_false(fake_allows(id, NEW, 443));
}

static void a_fork_gets_the_policy_and_addresses_but_no_grant(void **state)
{
	__u32 model = host_attach(0, "allow: [a.test]"), fork;
	struct id_text name = subject_id_text(model);

	(void)state;
	assert_true(host_resolve(model, "a.test", NAMED));
	assert_int_equal(host_grant(model, NEW, SECOND), 0);
	assert_int_equal(
		host_try_attach(1, NULL, (struct sandbox_spec){ .like = name.text }, &fork), 0);
	host_detach(model);
	assert_true(fake_allows(fork, NAMED, 443) && !fake_allows(fork, NEW, 443));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(a_sandbox_enforces_until_it_is_detached_and_leaves_nothing),
		HOST_TEST(a_failed_attach_leaves_nothing),
		HOST_TEST(a_name_or_a_tap_has_one_sandbox),
		HOST_TEST(a_sandbox_ends_with_its_last_target),
		HOST_TEST(a_reload_is_atomic_whichever_step_fails),
		HOST_TEST(a_grant_ends_by_the_clock),
		HOST_TEST(a_deadline_locks_down_until_it_is_lifted),
		HOST_TEST(a_fork_gets_the_policy_and_addresses_but_no_grant),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
