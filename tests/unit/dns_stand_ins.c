/* When the DNS service gives the stand-in address that the gate offers. */
#include <string.h>

#include "support/dns_rig.h"

#define STAND_IN "NOERROR 30 198.18.0.1"

static struct call call;

static void offer_stand_in(bool offered)
{
	assert_true(address_parse(offered ? "198.18.0.1" : "::", &rig.stand_in));
}

static const char *ask_and_get_code(const char *name, int type, int rcode)
{
	rig_ask(&call, name, type);
	while (!call.replies) {
		RIG_UNTIL(call.replies || rig_readable(rig.upstream.datagrams));
		if (call.replies)
			break;

		struct arrival arrival = rig_arrival(&rig.upstream);
		struct packet response = packet_response(&arrival.query, rcode);

		rig_respond(&arrival, &response);
	}
	return rig_await(&call);
}

static void real_addresses_are_kept(UNUSED void **state)
{
	offer_stand_in(true);
	rig.responder.requests.patience.tv_sec = 60;
	rig_ask(&call, "ok.test", ns_t_a);

	struct arrival arrival = rig_arrival(&rig.upstream);

	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
	assert_string_equal(rig_at_once("host.ok.test", ns_t_a), "NOERROR 5 192.0.2.9");
}

static void any_answer_without_an_address_gives_the_stand_in(UNUSED void **state)
{
	static const int codes[] = { ns_r_nxdomain, ns_r_servfail, ns_r_refused, ns_r_noerror };

	offer_stand_in(true);
	for (size_t i = 0; i < ARRAY_SIZE(codes); i++) {
		AUTO_FREE char *name = xasprintf("n%zu.ok.test", i);

		assert_string_equal(ask_and_get_code(name, ns_t_a, codes[i]), STAND_IN);
		assert_string_equal(ask_and_get_code(name, ns_t_aaaa, codes[i]), "NOERROR");
	}
	assert_string_equal(rig.resolved, "n0.ok.test=1 n1.ok.test=1 n2.ok.test=1 n3.ok.test=1 ");
	assert_string_equal(ask_and_get_code("ok.test", ns_t_txt, ns_r_nxdomain), "NXDOMAIN");
	assert_string_equal(rig_at_once("denied.test", ns_t_a), "NXDOMAIN");
}

static void the_shared_cache_holds_no_stand_in(UNUSED void **state)
{
	offer_stand_in(true);
	rig.responder.requests.patience.tv_sec = 60;
	assert_string_equal(ask_and_get_code("ok.test", ns_t_a, ns_r_nxdomain), STAND_IN);
	offer_stand_in(false);
	rig.asker.sandbox = 2;
	assert_string_equal(ask_and_get_code("ok.test", ns_t_a, ns_r_nxdomain), "NXDOMAIN");
}

static void no_server_is_needed(UNUSED void **state)
{
	offer_stand_in(true);
	rig_write(rig.resolv_conf, "");
	RIG_UNTIL(!rig.decider.config.server_count);
	assert_string_equal(rig_at_once("ok.test", ns_t_a), STAND_IN);
	assert_string_equal(rig_at_once("ok.test", ns_t_aaaa), "NOERROR");
}

static void silence_is_waited_for_once_and_a_late_answer_counts(UNUSED void **state)
{
	offer_stand_in(true);
	rig.responder.requests.patience = (struct timeval){ .tv_usec = 1000 };
	rig_ask(&call, "ok.test", ns_t_a);

	struct arrival arrival = rig_arrival(&rig.upstream);

	assert_string_equal(rig_await(&call), STAND_IN);
	assert_string_equal(rig_at_once("ok.test", ns_t_a), STAND_IN);
	assert_string_equal(rig_at_once("ok.test", ns_t_aaaa), "NOERROR");
	assert_int_equal(rig.forwarded_count, 1);

	rig_respond_address(&arrival, "192.0.2.1");
	RIG_UNTIL(LIST_EMPTY(&rig.responder.requests.waiting));
	assert_non_null(strstr(rig_at_once("ok.test", ns_t_a), "192.0.2.1"));
}

static void a_query_that_got_its_stand_in_gets_no_second_reply(UNUSED void **state)
{
	offer_stand_in(true);
	rig.responder.requests.patience = (struct timeval){ 0 };
	rig.responder.requests.deadline = (struct timeval){ .tv_usec = 20000 };
	rig_ask(&call, "ok.test", ns_t_a);
	RIG_UNTIL(LIST_EMPTY(&rig.responder.requests.waiting));
	assert_string_equal(rig_await(&call), STAND_IN);

	rig_ask(&call, "other.ok.test", ns_t_a);
	assert_string_equal(rig_await(&call), STAND_IN);
	rig_forget(rig.asker.sandbox);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(real_addresses_are_kept),
		RIG_TEST(any_answer_without_an_address_gives_the_stand_in),
		RIG_TEST(the_shared_cache_holds_no_stand_in),
		RIG_TEST(no_server_is_needed),
		RIG_TEST(silence_is_waited_for_once_and_a_late_answer_counts),
		RIG_TEST(a_query_that_got_its_stand_in_gets_no_second_reply),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
