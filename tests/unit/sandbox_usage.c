/* The periods of usage, and what becomes of meters. Over the fake kernel. */
#include "support/fake_daemon.h"

#include "sandbox/audit/usage.h"
#include "shared/meter.h"
#include "util/net.h"
#include "util/text.h"

#define ADDRESS "203.0.113.1"
#define POLICY "allow: [" ADDRESS "]"

static struct address address_of(const char *text)
{
	struct address address;

	assert_true(address_parse(text, &address));
	return address;
}

/* What a hook does for a period's first packet to a port. */
static struct meter_key send_to(__u32 id, __u16 port, __u64 size)
{
	struct meter_account *account =
		&fake_kernel_ops.meter_accounts()
			 ->slots[fake_slot_of(id) - fake_kernel_ops.slot(0)];
	struct meter_key key = { .address = address_of(ADDRESS),
		                 .sandbox = id,
		                 .label = METER_IN_PERIOD(
					 SERVICE(PROTO_TCP, port),
					 fake_kernel_ops.settings()->meter_period) };

	assert_int_equal(fake_kernel_ops.map_put(MAP_METERS, &key, &size), 0);
	account->held++;
	account->opened++;
	return key;
}

static void connect_to(__u32 id, __u16 port, __u64 count)
{
	struct tally_key key = { .address = address_of(ADDRESS),
		                 .service = SERVICE(PROTO_TCP, port),
		                 .outcome = OUTCOME_ALLOW };

	usage_note(host_sandbox(id), &key, &(struct process){ 0 }, "a.test", NULL, count);
}

static json_int_t logged(__u32 id, const char *field)
{
	const json_t *event;
	json_int_t sum = 0;
	size_t i;

	json_array_foreach(host.events, i, event)
		if (json_says(event, "sandbox_id", subject_id_text(id).text) &&
		    json_says(event, "verdict", "allow"))
			sum += json_integer_value(json_object_get(event, field));
	return sum;
}

static void pass_period(void)
{
	host_advance(USAGE_DEFAULT_INTERVAL, 3);
	host_poll();
}

static void a_meter_is_logged_once_no_hook_can_add_to_it(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	send_to(id, 443, 100);
	host_advance(USAGE_DEFAULT_INTERVAL - SECOND, 3);
	host_advance(SECOND, 1);
	assert_int_equal(logged(id, "sent"), 0);
	send_to(id, 443, 20);
	host_advance(SANDBOX_TICK, 2);
	assert_int_equal(logged(id, "sent"), 100);
	assert_int_equal(host_count_events(id, "rule", ADDRESS), 1);
	pass_period();
	assert_int_equal(logged(id, "sent"), 120);

	size_t events = json_array_size(host.events);

	pass_period();
	pass_period();
	assert_int_equal(json_array_size(host.events), events);
	assert_int_equal(fake_count(MAP_METERS), 0);
}

static void periods_go_on_when_their_number_wraps(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	fake_kernel_ops.settings()->meter_period = 255;
	connect_to(id, 443, 1);
	send_to(id, 443, 100);
	host_advance(USAGE_DEFAULT_INTERVAL, 1);
	send_to(id, 443, 20);
	host_detach(id);
	assert_int_equal(logged(id, "sent"), 120);
}

static void a_meter_frees_its_entry_in_the_cache_and_no_others(void **state)
{
	__u32 id = host_attach(0, POLICY);
	struct meter_key own = send_to(id, 443, 100), displaced = send_to(id, 80, 20);
	struct cached_meter *entry = meter_cache_entry(fake_kernel_ops.meter_accounts(), &own);
	struct cached_meter *taken =
		meter_cache_entry(fake_kernel_ops.meter_accounts(), &displaced);

	(void)state;
	assert_ptr_not_equal(entry, taken);
	*entry = (struct cached_meter){ own, 3 };
	*taken = (struct cached_meter){ displaced, 5000 };
	taken->key.sandbox++;
	host_detach(id);
	assert_int_equal(logged(id, "sent"), 123);
	assert_int_equal(entry->key.label | entry->sent, 0);
	assert_int_equal(taken->sent, 5000);
}

static void an_end_takes_all_its_own_meters_and_no_other(void **state)
{
	__u32 id = host_attach(0, POLICY), other = host_attach(1, POLICY);

	(void)state;
	connect_to(id, 443, 5);
	send_to(id, 443, 100);
	send_to(id, 80, 20);
	send_to(other, 443, 3);
	host_detach(id);
	assert_int_equal(logged(id, "sent"), 120);
	assert_int_equal(logged(id, "count"), 5);
	assert_int_equal(fake_count(MAP_METERS), 1);
	pass_period();
	assert_int_equal(logged(other, "sent"), 3);
}

static void connections_with_no_meter_are_logged_in_the_end(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	connect_to(id, 443, 5);
	pass_period();
	pass_period();
	assert_int_equal(logged(id, "count"), 5);
}

static void a_restart_loses_neither_connections_nor_bytes(void **state)
{
	__u32 id = host_attach(0, POLICY);

	(void)state;
	connect_to(id, 443, 5);
	send_to(id, 443, 100);
	host_stop();
	assert_int_equal(logged(id, "count"), 5);
	assert_int_equal(host_start(), 0);
	host_advance(SANDBOX_TICK, 3);
	assert_int_equal(logged(id, "count"), 5);
	assert_int_equal(logged(id, "sent"), 100);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		HOST_TEST(a_meter_is_logged_once_no_hook_can_add_to_it),
		HOST_TEST(periods_go_on_when_their_number_wraps),
		HOST_TEST(a_meter_frees_its_entry_in_the_cache_and_no_others),
		HOST_TEST(an_end_takes_all_its_own_meters_and_no_other),
		HOST_TEST(connections_with_no_meter_are_logged_in_the_end),
		HOST_TEST(a_restart_loses_neither_connections_nor_bytes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
