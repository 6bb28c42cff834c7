/* Where the DNS service gets its answers: upstream servers, resolv.conf and the hosts file. */
#include <string.h>
#include <unistd.h>

#include "dns/share.h"
#include "support/dns_rig.h"
#include "util/file.h"

#define OPEN_EACH 256
#define WAITING_EACH 4096

static struct call call, calls[WAITING_EACH];

static void ask_numbered(int number)
{
	AUTO_FREE char *name = xasprintf("n%d.ok.test", number);

	rig_ask(&calls[number], name, ns_t_a);
}

static void answer_next(const struct fake_upstream *upstream, const char *address)
{
	struct arrival arrival = rig_arrival(upstream);

	rig_respond_address(&arrival, address);
}

static void resolves_through(const struct fake_upstream *upstream, const char *name)
{
	rig_ask(&call, name, ns_t_a);
	answer_next(upstream, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
}

static void equal_questions_are_joined_and_outlive_the_first_asker(UNUSED void **state)
{
	rig_ask(&calls[0], "ok.test", ns_t_a);
	rig.asker.sandbox = 2;
	rig_ask(&calls[1], "OK.test", ns_t_a);
	rig_ask(&calls[2], "ok.test", ns_t_a);
	rig_forget(1);
	assert_string_equal(rig_await(&calls[0]), "silence");
	answer_next(&rig.upstream, "192.0.2.1");
	assert_string_equal(rig_await(&calls[1]), "NOERROR 60 192.0.2.1");
	assert_string_equal(rig_await(&calls[2]), "NOERROR 60 192.0.2.1");
	assert_int_equal(rig.forwarded_count, 1);
}

static void each_set_of_servers_has_its_own_cache(UNUSED void **state)
{
	resolves_through(&rig.upstream, "ok.test");
	rig.policy_upstream = &rig.other.server;
	rig_ask(&call, "ok.test", ns_t_a);
	answer_next(&rig.other, "192.0.2.2");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.2");
	rig.policy_upstream = NULL;
	assert_non_null(strstr(rig_at_once("ok.test", ns_t_a), "192.0.2.1"));
}

static void an_answer_from_servers_that_were_replaced_is_not_used(UNUSED void **state)
{
	rig_ask(&call, "ok.test", ns_t_a);
	rig.policy_upstream = &rig.other.server;
	answer_next(&rig.upstream, "192.0.2.1");
	answer_next(&rig.other, "192.0.2.2");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.2");
}

static void open_queries_have_their_own_ports_and_ids(UNUSED void **state)
{
	struct table ports = { 0 }, ids = { 0 };

	for (int i = 0; i < 16; i++) {
		ask_numbered(i);

		struct arrival arrival = rig_arrival(&rig.upstream);

		table_put(&ports, &arrival.from.ipv4.sin_port, 2, &rig);
		table_put(&ids, arrival.query.bytes, 2, &rig);
	}
	assert_int_equal(ports.count, 16);
	assert_true(ids.count > 8);
	table_clear(&ports, NULL);
	table_clear(&ids, NULL);
}

static void a_flood_is_capped_and_starves_no_neighbour(UNUSED void **state)
{
	for (int i = 0; i < WAITING_EACH; i++)
		ask_numbered(i);
	assert_int_equal(rig.forwarded_count, OPEN_EACH);
	assert_string_equal(rig_at_once("more.ok.test", ns_t_a), "SERVFAIL");
	assert_int_equal(rig.shed_count, 1);

	rig.asker.sandbox = 2;
	rig_ask(&call, "n1000.ok.test", ns_t_a);
	assert_int_equal(rig.forwarded_count, OPEN_EACH + 1);
	rig_forget(1);
	for (int i = 0; i < WAITING_EACH; i++)
		assert_string_equal(rig_await(&calls[i]), "silence");
	for (int i = 0; i <= OPEN_EACH; i++)
		answer_next(&rig.upstream, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
}

static void a_burst_waits_its_turn(UNUSED void **state)
{
	for (int i = 0; i < 2 * OPEN_EACH; i++)
		ask_numbered(i);
	for (int i = 0; i < 2 * OPEN_EACH; i++)
		answer_next(&rig.upstream, "192.0.2.1");
	for (int i = 0; i < 2 * OPEN_EACH; i++)
		assert_string_equal(rig_await(&calls[i]), "NOERROR 60 192.0.2.1");
}

static void a_name_that_is_denied_while_it_queues_never_leaves(UNUSED void **state)
{
	for (int i = 0; i <= OPEN_EACH; i++)
		ask_numbered(i);
	rig.listed = DNS_DENIED;
	answer_next(&rig.upstream, "192.0.2.1");
	assert_string_equal(rig_await(&calls[OPEN_EACH]), "NXDOMAIN");
	assert_int_equal(rig.forwarded_count, OPEN_EACH);
}

static void many_greedy_sandboxes_leave_room_for_a_modest_one(UNUSED void **state)
{
	struct dns_share share = { .limits = { .each = 8, .total = 40, .reserved = 2 } };
	static const size_t expected[] = { 8, 8, 4, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 0 };

	for (__u32 sandbox = 0; sandbox < ARRAY_SIZE(expected); sandbox++) {
		size_t taken = 0;

		while (taken < 100 && dns_share_take(&share, sandbox))
			taken++;
		assert_int_equal(taken, expected[sandbox]);
	}
	for (__u32 sandbox = 0; sandbox < ARRAY_SIZE(expected); sandbox++)
		for (size_t i = 0; i < expected[sandbox]; i++)
			dns_share_return(&share, sandbox);
	assert_int_equal(share.held.count, 0);
}

static void a_silent_server_is_asked_again_and_then_gives_servfail(UNUSED void **state)
{
	rig_ask(&call, "ok.test", ns_t_a);
	rig_arrival(&rig.upstream);
	rig_arrival(&rig.upstream);
	assert_string_equal(rig_await(&call), "SERVFAIL");
}

/* Keeps the port, so that nothing else can take it, but makes the kernel refuse datagrams. */
static void refuse_datagrams(const struct fake_upstream *upstream)
{
	union socket_address self;
	socklen_t size = address_to_socket(&upstream->server.address, upstream->server.port, &self);

	assert_int_equal(connect(upstream->datagrams, &self.any, size), 0);
}

static void a_closed_port_gives_servfail_without_a_time_out(UNUSED void **state)
{
	refuse_datagrams(&rig.upstream);
	rig_ask(&calls[0], "ok.test", ns_t_a);
	rig_ask(&calls[1], "ok.test", ns_t_aaaa);
	for (int steps = 0; !calls[0].replies || !calls[1].replies; steps++) {
		assert_true(steps < 500);
		rig_step();
	}
	assert_string_equal(rig_await(&calls[0]), "SERVFAIL");
	assert_string_equal(rig_await(&calls[1]), "SERVFAIL");
}

/* Gives every query that arrives the code, until the client has its reply. */
static const char *respond_always(int rcode)
{
	for (int steps = 0; !call.replies; steps++) {
		assert_true(steps < 500);
		if (rig_readable(rig.upstream.datagrams)) {
			struct arrival arrival = rig_arrival(&rig.upstream);
			struct packet response = packet_response(&arrival.query, rcode);

			rig_respond(&arrival, &response);
		}
		rig_step();
	}
	return rig_await(&call);
}

static void an_upstream_error_is_servfail_and_is_not_cached(UNUSED void **state)
{
	static const int codes[] = { ns_r_servfail, ns_r_refused, ns_r_formerr, ns_r_notzone };

	for (size_t i = 0; i < ARRAY_SIZE(codes); i++) {
		rig_ask(&call, "ok.test", ns_t_a);
		assert_string_equal(respond_always(codes[i]), "SERVFAIL");
	}
	resolves_through(&rig.upstream, "ok.test");
}

static void a_server_without_edns_is_asked_without(UNUSED void **state)
{
	rig_ask(&call, "ok.test", ns_t_a);

	struct arrival arrival = rig_arrival(&rig.upstream);
	struct packet response = packet_response(&arrival.query, ns_r_formerr);

	rig_respond(&arrival, &response);
	arrival = rig_arrival(&rig.upstream);
	assert_int_equal(packet_count(&arrival.query, ns_s_ar), 0);
	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
}

static void a_response_with_the_wrong_id_or_question_is_ignored(UNUSED void **state)
{
	rig_ask(&call, "ok.test", ns_t_a);

	struct arrival arrival = rig_arrival(&rig.upstream), wrong = arrival;

	wrong.query.bytes[0] ^= 1;
	rig_respond_address(&wrong, "192.0.2.66");
	wrong = arrival;
	wrong.query.bytes[NS_HFIXEDSZ + 1] = 'n';
	rig_respond_address(&wrong, "192.0.2.66");
	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.1");
}

/* A mutant may be ignored, retried or chased, so each round ends by dropping the sandbox. */
static void mutated_responses_harm_nothing(UNUSED void **state)
{
	unsigned seed = 3, answered = 0, failed = 0;

	for (int round = 0; round < 1000; round++) {
		AUTO_FREE char *name = xasprintf("n%d.ok.test", round);

		rig_ask(&call, name, ns_t_a);

		struct arrival arrival = rig_arrival(&rig.upstream);
		struct packet response = packet_response(&arrival.query, ns_r_noerror);

		packet_add_alias(&response, name, 60, "b.test");
		packet_add_address(&response, "b.test", 60, "192.0.2.1");
		packet_mutate(&response, &seed);
		rig_respond(&arrival, &response);
		rig_step();
		rig_forget(1);
		answered += strstr(rig_await(&call), "NOERROR ") != NULL;
		failed += !strcmp(rig_await(&call), "SERVFAIL");
		while (rig_readable(rig.upstream.datagrams))
			rig_arrival(&rig.upstream);
	}
	assert_true(answered > 10 && failed > 10);
	resolves_through(&rig.upstream, "ok.test");
}

static void list_host(const char *name, const struct address *addresses, size_t count, void *out)
{
	fprintf(out, "%s=%s/%zu ", name, address_format(addresses).text, count);
}

/* This also makes the service look at both files. */
static const char *list_hosts(void)
{
	static char text[256];
	AUTO_FCLOSE FILE *out = fmemopen(text, sizeof(text), "w");

	*text = '\0';
	dns_decider_each_host(&rig.decider, list_host, out);
	return text;
}

static void replace(const char *path, const char *text)
{
	assert_int_equal(file_replace(path, text, strlen(text)), 0);
}

static void the_next_server_stands_in_for_a_dead_one(UNUSED void **state)
{
	AUTO_FREE char *first = xstrdup(rig_resolv_conf(&rig.upstream));
	AUTO_FREE char *both = xasprintf("%s%s", first, rig_resolv_conf(&rig.other));

	refuse_datagrams(&rig.upstream);
	replace(rig.resolv_conf, both);
	list_hosts();
	resolves_through(&rig.other, "ok.test");
}

static void with_no_server_nothing_is_asked_until_the_file_is_mended(UNUSED void **state)
{
	unlink(rig.resolv_conf);
	list_hosts();
	assert_string_equal(rig_at_once("ok.test", ns_t_a), "SERVFAIL");
	replace(rig.resolv_conf, "nameserver junk\n");
	list_hosts();
	assert_string_equal(rig_at_once("ok.test", ns_t_a), "SERVFAIL");
	assert_int_equal(rig.forwarded_count, 0);

	replace(rig.resolv_conf, rig_resolv_conf(&rig.other));
	RIG_UNTIL((rig_ask(&call, "ok.test", ns_t_a), !call.replies));
	answer_next(&rig.other, "192.0.2.2");
	assert_string_equal(rig_await(&call), "NOERROR 60 192.0.2.2");
}

static void the_hosts_file_answers_for_allowed_names(UNUSED void **state)
{
	assert_string_equal(rig_at_once("Host.ok.test", ns_t_a), "NOERROR 5 192.0.2.9");
	assert_string_equal(rig_at_once("host.ok.test", ns_t_aaaa), "NOERROR");
	assert_string_equal(rig_at_once("unlisted.test", ns_t_a), "NXDOMAIN");
	assert_string_equal(rig.resolved, "host.ok.test=1 ");
	assert_int_equal(rig.forwarded_count, 0);
}

static void expect_change(size_t number, const char *summary)
{
	RIG_UNTIL(rig.hosts_changes == number);
	assert_string_equal(rig_at_once("ok.test", ns_t_a), summary);
}

static void the_hosts_file_is_followed_however_it_changes(UNUSED void **state)
{
	AUTO_FREE char *target = xasprintf("%s/target", rig.directory);
	AUTO_FREE char *link = xasprintf("%s/link", rig.directory);

	rig_write(rig.hosts, "192.0.2.1 ok.test");
	expect_change(1, "NOERROR 5 192.0.2.1");
	rig_write(rig.hosts, "192.0.2.2 ok.test");
	expect_change(2, "NOERROR 5 192.0.2.2");
	replace(rig.hosts, "192.0.2.3 ok.test");
	expect_change(3, "NOERROR 5 192.0.2.3");
	rig_write(target, "192.0.2.4 ok.test");
	assert_int_equal(symlink(target, link), 0);
	assert_int_equal(rename(link, rig.hosts), 0);
	expect_change(4, "NOERROR 5 192.0.2.4");
	rig_write(target, "192.0.2.5 ok.test\n2001:db8::5 ok.test");
	assert_string_equal(list_hosts(), "ok.test=192.0.2.5/2 ");
	expect_change(5, "NOERROR 5 192.0.2.5");
	unlink(target);
	RIG_UNTIL(rig.hosts_changes == 6);
	assert_string_equal(list_hosts(), "");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(equal_questions_are_joined_and_outlive_the_first_asker),
		RIG_TEST(each_set_of_servers_has_its_own_cache),
		RIG_TEST(an_answer_from_servers_that_were_replaced_is_not_used),
		RIG_TEST(open_queries_have_their_own_ports_and_ids),
		RIG_TEST(a_flood_is_capped_and_starves_no_neighbour),
		RIG_TEST(a_burst_waits_its_turn),
		RIG_TEST(a_name_that_is_denied_while_it_queues_never_leaves),
		RIG_TEST(many_greedy_sandboxes_leave_room_for_a_modest_one),
		RIG_TEST(a_silent_server_is_asked_again_and_then_gives_servfail),
		RIG_TEST(a_closed_port_gives_servfail_without_a_time_out),
		RIG_TEST(an_upstream_error_is_servfail_and_is_not_cached),
		RIG_TEST(a_server_without_edns_is_asked_without),
		RIG_TEST(a_response_with_the_wrong_id_or_question_is_ignored),
		RIG_TEST(mutated_responses_harm_nothing),
		RIG_TEST(the_next_server_stands_in_for_a_dead_one),
		RIG_TEST(with_no_server_nothing_is_asked_until_the_file_is_mended),
		RIG_TEST(the_hosts_file_answers_for_allowed_names),
		RIG_TEST(the_hosts_file_is_followed_however_it_changes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
