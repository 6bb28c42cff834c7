/* What the DNS service answers, and what it tells the gate. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "support/dns_rig.h"

static struct call call;
static struct arrival arrival;

/* Asks, and returns the empty response that the test may fill in before finish(). */
static struct packet begin(const char *name, int type, int rcode)
{
	rig_ask(&call, name, type);
	arrival = rig_arrival(&rig.upstream);
	return packet_response(&arrival.query, rcode);
}

static const char *finish(const struct packet *response)
{
	rig_respond(&arrival, response);
	return rig_await(&call);
}

static void an_allowed_name_is_opened_before_each_answer(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_a, ns_r_noerror);

	packet_add_address(&response, "ok.test", 60, "192.0.2.1");
	packet_add_address(&response, "ok.test", 60, "10.0.0.1");
	assert_string_equal(finish(&response), "NOERROR 60 192.0.2.1");
	assert_non_null(strstr(rig_at_once("OK.test", ns_t_a), " 192.0.2.1"));
	assert_string_equal(rig.resolved, "ok.test=2 ok.test=2 ");
	assert_int_equal(rig.forwarded_count, 1);
	assert_int_equal(rig.forwarded_size, 36);

	rig.resolved_result = -ENOSPC;
	assert_string_equal(rig_at_once("ok.test", ns_t_a), "SERVFAIL");
	rig.listed = DNS_DENIED;
	assert_string_equal(rig_at_once("ok.test", ns_t_a), "NXDOMAIN");
}

static void nothing_of_the_client_goes_upstream(UNUSED void **state)
{
	static const char expected[] = "\1\0\0\1\0\0\0\0\0\1\2ok\4test\0\0\1\0\1"
				       "\0\0\51\4\320\0\0\0\0";
	struct packet query = packet_query("oK.TeSt", ns_t_a);
	size_t question = query.size - NS_HFIXEDSZ;

	query.bytes[3] = 0x70; /* the flags Z, AD and CD */
	packet_add_edns(&query, 4000, 0);
	rig_send(&call, &query);
	arrival = rig_arrival(&rig.upstream);
	assert_memory_equal(arrival.query.bytes + 2, expected, sizeof(expected) - 1);
	/* The options are not compared, since later versions of c-ares add a cookie of their own.
	 */
	assert_null(memmem(arrival.query.bytes, arrival.query.size, "a secret", 8));

	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
	assert_int_equal(ns_get16(call.reply.bytes), PACKET_ID);
	assert_memory_equal(call.reply.bytes + NS_HFIXEDSZ, query.bytes + NS_HFIXEDSZ, question);
	assert_int_equal(packet_record(&call.reply, ns_s_ar, 0).type, ns_t_opt);
}

static void a_denied_name_gets_a_short_lived_nxdomain_and_never_leaves(UNUSED void **state)
{
	rig_ask(&call, "Unlisted.test", ns_t_a);
	assert_string_equal(packet_summary(&call.reply), "NXDOMAIN");
	assert_int_equal(packet_record(&call.reply, ns_s_ns, 0).type, ns_t_soa);
	assert_int_equal(packet_record(&call.reply, ns_s_ns, 0).ttl, 5);
	assert_string_equal(rig.denied, "unlisted.test ");
	assert_string_equal(rig.resolved, "");
	assert_false(rig_readable(rig.upstream.datagrams));
}

static void no_data_is_not_nxdomain_and_both_are_cached(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_aaaa, ns_r_noerror);

	packet_add_soa(&response, 60, 60);
	assert_string_equal(finish(&response), "NOERROR");
	assert_string_equal(rig_at_once("ok.test", ns_t_aaaa), "NOERROR");

	response = begin("ok.test", ns_t_a, ns_r_noerror);
	packet_add_address(&response, "ok.test", 60, "10.0.0.1");
	assert_string_equal(finish(&response), "NOERROR");

	response = begin("gone.ok.test", ns_t_a, ns_r_nxdomain);
	packet_add_soa(&response, 60, 60);
	assert_string_equal(finish(&response), "NXDOMAIN");
	assert_string_equal(rig_at_once("gone.ok.test", ns_t_a), "NXDOMAIN");
}

static void an_unfinished_chain_is_chased_and_flattened(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_a, ns_r_noerror);

	packet_add_alias(&response, "ok.test", 300, "one.test");
	packet_add_alias(&response, "one.test", 30, "two.test");
	rig_respond(&arrival, &response);
	arrival = rig_arrival(&rig.upstream);
	assert_string_equal(packet_record(&arrival.query, ns_s_qd, 0).name, "two.test");
	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 30 192.0.2.1");
	assert_string_equal(rig.resolved, "ok.test=1 ");
}

static void an_endless_chain_fails(UNUSED void **state)
{
	rig_ask(&call, "ok.test", ns_t_a);
	for (int i = 0; i <= 16; i++) {
		arrival = rig_arrival(&rig.upstream);

		struct packet response = packet_response(&arrival.query, ns_r_noerror);
		ns_rr question = packet_record(&response, ns_s_qd, 0);
		AUTO_FREE char *next = xasprintf("n%d.test", i);

		packet_add_alias(&response, question.name, 60, next);
		rig_respond(&arrival, &response);
	}
	assert_string_equal(rig_await(&call), "SERVFAIL");
	assert_int_equal(rig.forwarded_count, 17);
}

static void some_types_never_go_upstream(UNUSED void **state)
{
	assert_string_equal(rig_at_once("ok.test", 64), "NOERROR");
	assert_string_equal(rig_at_once("ok.test", 65), "NOERROR");
	assert_string_equal(rig_at_once("_a._tcp.ok.test", ns_t_a), "NOERROR");
	assert_string_equal(rig_at_once("ok.test", ns_t_any), "NOTIMP");
	assert_string_equal(rig_at_once("ok.test", ns_t_axfr), "REFUSED");
	assert_string_equal(rig_at_once("no.test", 65), "NXDOMAIN");
	assert_false(rig_readable(rig.upstream.datagrams));
}

static void other_types_work_with_their_names_expanded(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_mx, ns_r_noerror);

	packet_add(&response, ns_s_an, "ok.test", ns_t_mx, 60, "\0\12\4mail\300\17", 9);
	assert_string_equal(finish(&response), "NOERROR 60 mail.test");

	response = begin("ok.test", ns_t_txt, ns_r_noerror);
	packet_add(&response, ns_s_an, "ok.test", ns_t_txt, 60, "\3\300\14!", 4);
	assert_string_equal(finish(&response), "NOERROR 60 (4 bytes)");
	assert_memory_equal(packet_record(&call.reply, ns_s_an, 0).rdata, "\3\300\14!", 4);

	response = begin("ok.test", ns_t_cname, ns_r_noerror);
	packet_add_alias(&response, "ok.test", 60, "cdn.test");
	assert_string_equal(finish(&response), "NOERROR 60 cdn.test");
	assert_string_equal(rig.resolved, "");
}

static void a_service_keeps_only_allowed_targets(UNUSED void **state)
{
	struct packet response = begin("_http._tcp.ok.test", ns_t_srv, ns_r_noerror);

	packet_add_service(&response, "_http._tcp.ok.test", "mirror.test");
	packet_add_service(&response, "_http._tcp.ok.test", "www.ok.test");
	assert_string_equal(finish(&response), "NOERROR 60 www.ok.test");
	rig.unlisted = DNS_AUDITED;
	assert_non_null(strstr(rig_at_once("_http._tcp.ok.test", ns_t_srv), "mirror.test"));
	assert_string_equal(rig.denied, "");
	rig_forget(1);
	assert_string_equal(rig.withheld, "mirror.test:0/tcp mirror.test:0/tcp www.ok.test:0/tcp ");
}

static void a_withheld_target_is_logged_each_time_with_its_port(UNUSED void **state)
{
	struct packet response = begin("_sip._udp.ok.test", ns_t_srv, ns_r_noerror);

	packet_add(&response, ns_s_an, "_sip._udp.ok.test", ns_t_srv, 60,
	           "\0\0\0\0\23\304\2no\4test", 15);
	assert_string_equal(finish(&response), "NOERROR");
	assert_string_equal(rig_at_once("_sip._udp.ok.test", ns_t_srv), "NOERROR");
	assert_string_equal(rig.withheld, "no.test:5060/udp no.test:5060/udp ");

	/* The daemon does not take the resolver process's word for it. */
	dns_decider_withheld(&rig.decider, &rig.asker, "_sip._udp.ok.test", "ok.test", 1);
	assert_null(strstr(rig.withheld, "ok.test"));
}

static void check_datagram_limit(int offered, size_t limit, int records)
{
	struct packet query = packet_query("ok.test", ns_t_aaaa);

	if (offered)
		packet_add_edns(&query, offered, 0);
	rig_send(&call, &query);
	assert_true(packet_flag(&call.reply, ns_f_tc));
	assert_true(call.reply.size <= limit);
	assert_int_equal(packet_count(&call.reply, ns_s_an), records);
	assert_int_equal(packet_count(&call.reply, ns_s_ar), offered != 0);
}

static void a_long_answer_comes_by_tcp_and_fills_each_datagram(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_aaaa, ns_r_noerror);

	response.bytes[2] |= 2; /* truncated */
	rig_respond(&arrival, &response);
	RIG_UNTIL(rig_readable(rig.upstream.listener));

	AUTO_CLOSE int stream = accept(rig.upstream.listener, NULL, NULL);
	struct packet query = rig_stream_read(stream);

	response = packet_response(&query, ns_r_noerror);
	for (int i = 0; i < 60; i++) {
		AUTO_FREE char *address = xasprintf("2001:db8::%d", i);

		packet_add_address(&response, "ok.test", 60, address);
	}
	rig_stream_write(stream, &response);
	rig_await(&call);
	assert_string_equal(rig.resolved, "ok.test=60 ");
	check_datagram_limit(0, 512, 17);
	check_datagram_limit(100, 512, 17);
	check_datagram_limit(800, 800, 27);
	check_datagram_limit(4096, 1232, 42);
}

static void the_policy_is_asked_again_when_the_answer_comes(UNUSED void **state)
{
	struct packet response = begin("ok.test", ns_t_a, ns_r_noerror);

	packet_add_address(&response, "ok.test", 0, "192.0.2.1");
	rig.listed = DNS_DENIED;
	assert_string_equal(finish(&response), "NXDOMAIN");
	assert_string_equal(rig.denied, "ok.test ");

	rig.listed = DNS_ALLOWED;
	response = begin("ok.test", ns_t_a, ns_r_noerror);
	packet_add_address(&response, "ok.test", 0, "192.0.2.1");
	rig.listed = DNS_GONE;
	assert_string_equal(finish(&response), "silence");
	assert_string_equal(rig.resolved, "");
}

static void an_audited_name_resolves_and_is_reported_once(UNUSED void **state)
{
	rig.unlisted = DNS_AUDITED;

	struct packet response = begin("no.test", ns_t_a, ns_r_noerror);

	packet_add_address(&response, "no.test", 60, "192.0.2.1");
	assert_string_equal(finish(&response), "NOERROR 60 192.0.2.1");
	assert_string_equal(rig.denied, "no.test ");
}

static void deny(const char *name)
{
	assert_string_equal(rig_at_once(name, ns_t_srv), "NXDOMAIN");
}

static void expansions_and_reverse_names_are_noise(UNUSED void **state)
{
	deny("ok.test.a.test");
	deny("1.2.0.192.in-addr.arpa");
	deny("no.test");
	deny("no.test.b.test");
	assert_string_equal(rig.denied, "(ok.test.a.test) (1.2.0.192.in-addr.arpa) no.test "
	                                "(no.test.b.test) ");
}

static void a_real_name_under_a_search_domain_stays_visible(UNUSED void **state)
{
	deny("wiki.a.test.a.test");
	deny("wiki.a.test.b.test");
	assert_string_equal(rig.denied, "");
	deny("wiki.a.test");
	RIG_UNTIL(rig.denied_count == 3);
	assert_string_equal(rig.denied, "(wiki.a.test.a.test) (wiki.a.test.b.test) wiki.a.test ");
}

static void one_sandbox_cannot_make_noise_of_anothers_denial(UNUSED void **state)
{
	deny("wiki.a.test");
	rig.asker.sandbox = 2;
	deny("wiki");
	rig_forget(1);
	assert_string_equal(rig.denied, "wiki wiki.a.test ");
}

static void a_denied_service_is_reported_as_its_name_once(UNUSED void **state)
{
	deny("_http._tcp.one.test");
	deny("one.test");
	deny("_http._tcp.two.test");
	RIG_UNTIL(rig.denied_count == 3);
	assert_string_equal(rig.denied, "(one.test) one.test two.test ");
}

static void no_held_report_is_lost(UNUSED void **state)
{
	for (int i = 0; i < 500; i++) {
		AUTO_FREE char *name = xasprintf("n%d.a.test", i);

		deny(name);
	}
	assert_true(rig.denied_count >= 400);
	rig_forget(1);
	assert_int_equal(rig.denied_count, 500);
	assert_null(strchr(rig.denied, '('));
}

static void garbage_gets_a_sound_reply_or_none(UNUSED void **state)
{
	unsigned seed = 2, silent = 0, denied = 0;

	rig.listed = DNS_DENIED;
	for (int round = 0; round < 20000; round++) {
		struct packet query = packet_query("_x._tcp.no.a.test", ns_t_a);

		packet_add_edns(&query, 1232, 0);
		for (int i = round % 10 ? 1 : 30; i; i--)
			packet_mutate(&query, &seed);
		rig_send(&call, &query);
		assert_int_equal(call.replies, 1);
		if (query.size < NS_HFIXEDSZ || query.bytes[2] & 0x80) {
			assert_int_equal(call.reply.size, 0);
			silent++;
			continue;
		}
		denied += !strcmp(packet_summary(&call.reply), "NXDOMAIN");
		assert_memory_equal(call.reply.bytes, query.bytes, 2);
		assert_int_equal(packet_count(&call.reply, ns_s_an), 0);
	}
	rig_forget(1);
	assert_true(silent > 500 && denied > 5000);
	assert_int_equal(rig.denied_count, denied);
	assert_false(rig_readable(rig.upstream.datagrams));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(an_allowed_name_is_opened_before_each_answer),
		RIG_TEST(nothing_of_the_client_goes_upstream),
		RIG_TEST(a_denied_name_gets_a_short_lived_nxdomain_and_never_leaves),
		RIG_TEST(no_data_is_not_nxdomain_and_both_are_cached),
		RIG_TEST(an_unfinished_chain_is_chased_and_flattened),
		RIG_TEST(an_endless_chain_fails),
		RIG_TEST(some_types_never_go_upstream),
		RIG_TEST(other_types_work_with_their_names_expanded),
		RIG_TEST(a_service_keeps_only_allowed_targets),
		RIG_TEST(a_withheld_target_is_logged_each_time_with_its_port),
		RIG_TEST(a_long_answer_comes_by_tcp_and_fills_each_datagram),
		RIG_TEST(the_policy_is_asked_again_when_the_answer_comes),
		RIG_TEST(an_audited_name_resolves_and_is_reported_once),
		RIG_TEST(expansions_and_reverse_names_are_noise),
		RIG_TEST(a_real_name_under_a_search_domain_stays_visible),
		RIG_TEST(one_sandbox_cannot_make_noise_of_anothers_denial),
		RIG_TEST(a_denied_service_is_reported_as_its_name_once),
		RIG_TEST(no_held_report_is_lost),
		RIG_TEST(garbage_gets_a_sound_reply_or_none),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
