/* The quotas of learned addresses, over the fake kernel. */
#include "support/fake_daemon.h"

#include "sandbox/core/registry.h"
#include "util/net.h"

#define POLICY "allow: ['*.a.test']"
#define TICKS_TO_CLEAN 150

static struct address_text nth(size_t number)
{
	struct address_text address;

	snprintf(address.text, sizeof(address.text), "2001:db8:1::%zx", number);
	return address;
}

static void learn(__u32 id, size_t first, size_t count)
{
	for (size_t number = first; number < first + count; number++) {
		fake.now++;
		assert_true(host_resolve(id, "www.a.test", nth(number).text));
	}
}

static size_t count_learned(__u32 id)
{
	AUTO_JSON json_t *status = sandbox_status(host_sandbox(id), 0);

	return json_array_size(json_object_get(status, "learned"));
}

static void a_full_table_evicts_the_least_used_and_only_its_own(void **state)
{
	__u32 neighbour = host_attach(0, POLICY), hog = host_attach(1, POLICY);

	(void)state;
	learn(neighbour, 1, 1);
	learn(hog, 1, SANDBOX_MAX_BINDINGS);
	fake_connect(1, nth(1).text, 443);
	assert_true(fake_allows(hog, nth(2).text, 443));
	assert_int_equal(sandbox_statistics(host.manager)->evicted, 0);

	learn(hog, SANDBOX_MAX_BINDINGS + 1, 1);
	assert_int_equal(count_learned(hog), SANDBOX_MAX_BINDINGS - SANDBOX_MAX_BINDINGS / 8);
	assert_true(fake_allows(hog, nth(1).text, 443));
	assert_true(fake_allows(hog, nth(2).text, 443));
	assert_false(fake_allows(hog, nth(3).text, 443));
	assert_true(fake_allows(hog, nth(SANDBOX_MAX_BINDINGS + 1).text, 443));
	assert_true(fake_allows(neighbour, nth(1).text, 443));
	assert_int_equal(host_count_events(hog, "notice", "table-full"), 1);
	assert_int_equal(fake_count(MAP_LEARNED), 2 * (count_learned(hog) + 1));
}

static void a_table_that_is_all_in_use_refuses_new_addresses(void **state)
{
	__u32 id = host_attach(0, POLICY);
	struct link_key last;

	(void)state;
	learn(id, 1, SANDBOX_MAX_BINDINGS);
	for (size_t number = 1; number <= SANDBOX_MAX_BINDINGS; number++)
		last = fake_connect(0, nth(number).text, 443);
	assert_false(host_resolve(id, "www.a.test", "203.0.113.1"));
	assert_false(fake_allows(id, "203.0.113.1", 443));
	assert_int_equal(count_learned(id), SANDBOX_MAX_BINDINGS);

	fake_kernel_ops.map_delete(MAP_LINK_FLOWS, &last);
	fake.now += SECOND;
	assert_true(host_resolve(id, "www.a.test", "203.0.113.1"));
}

static void an_expired_address_goes_unless_a_connection_uses_it(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	learn(id, 1, 3);
	fake_connect(0, nth(1).text, 443);
	host_advance(FAKE_MIN_TTL, TICKS_TO_CLEAN);
	assert_int_equal(count_learned(id), 3);
	learn(id, 2, 1);
	host_advance(FAKE_MIN_TTL / 2, TICKS_TO_CLEAN);
	assert_int_equal(count_learned(id), 2);
	assert_false(fake_allows(id, nth(1).text, 443));
	assert_true(fake_allows(id, nth(2).text, 443));
}

static void a_connection_that_presented_a_short_name_keeps_its_full_one(void **state)
{
	AUTO_JSON json_t *engine = json_pack("{s:[s]}", "search", "a.test");
	struct link_flow flow;
	__u32 id;

	(void)state;
	assert_int_equal(host_try_attach(0, POLICY, (struct sandbox_spec){ .engine = engine }, &id),
	                 0);
	assert_true(host_resolve(id, "wiki.a.test", nth(1).text));
	assert_true(host_resolve(id, "mail.a.test", nth(1).text));
	assert_int_equal(fake_count(MAP_LEARNED), 5); /* both forms of each, and their union */

	struct link_key key = fake_connect(0, nth(1).text, 443);

	assert_int_equal(fake_kernel_ops.map_get(MAP_LINK_FLOWS, &key, &flow), 0);
	flow.admission.name = names_hash(&host.manager->tables, "wiki");
	assert_int_equal(fake_kernel_ops.map_put(MAP_LINK_FLOWS, &key, &flow), 0);
	host_advance(2 * FAKE_MIN_TTL, TICKS_TO_CLEAN);
	assert_int_equal(count_learned(id), 1);
	assert_int_equal(fake_count(MAP_LEARNED), 3);

	/* The short name's entry does not come back as a binding of its own. */
	host_stop();
	assert_int_equal(host_start(), 0);
	assert_int_equal(count_learned(id), 1);
	assert_int_equal(fake_count(MAP_LEARNED), 3);
	host_detach(id);
	assert_int_equal(fake_count(MAP_LEARNED) + fake_count(MAP_NAMES), 0);
}

static void a_private_address_takes_no_room_and_stays_closed(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	assert_false(host_resolve(id, "www.a.test", "10.0.5.7"));
	assert_false(fake_allows(id, "10.0.5.7", 443));
	assert_int_equal(fake_count(MAP_LEARNED), 0);
	assert_int_equal(host_count_events(id, "verdict", "deny"), 1);
}

static void whatever_could_alter_a_cached_reply_changes_the_generation(void **state)
{
	__u32 id = host_attach(0, POLICY), neighbour = host_attach(1, POLICY);

	(void)state;
	learn(id, 1, 1);

	__u64 before = host_generation(id);

	learn(id, 1, 1);
	learn(neighbour, 1, 2);
	assert_true(before && host_generation(id) == before);

	assert_true(host_resolve(id, "other.a.test", nth(1).text));
	assert_int_not_equal(host_generation(id), before);
	before = host_generation(id);
	host_advance(2 * FAKE_MIN_TTL, TICKS_TO_CLEAN);
	assert_int_not_equal(host_generation(id), before);
	before = host_generation(id);
	assert_int_equal(host_reload(id, "allow: [b.test]"), 0);
	assert_int_not_equal(host_generation(id), before);

	assert_int_equal(host_grant(id, "c.test", SECOND), 0);
	before = host_generation(id);
	assert_true(before && host_generation(id) == before);
	host_advance(SECOND, 0);
	assert_true(host_generation(id) && host_generation(id) != before);

	json_decref(sandbox_lockdown(host_sandbox(neighbour), true, NULL));
	assert_int_equal(host_generation(neighbour), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(a_full_table_evicts_the_least_used_and_only_its_own),
		HOST_TEST(a_table_that_is_all_in_use_refuses_new_addresses),
		HOST_TEST(an_expired_address_goes_unless_a_connection_uses_it),
		HOST_TEST(a_connection_that_presented_a_short_name_keeps_its_full_one),
		HOST_TEST(a_private_address_takes_no_room_and_stays_closed),
		HOST_TEST(whatever_could_alter_a_cached_reply_changes_the_generation),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
