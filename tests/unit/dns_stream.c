/* The DNS service over TCP. */
#include <string.h>
#include <unistd.h>

#include "dns/stream.h"
#include "support/dns_rig.h"

#define STREAMS_EACH 128

static int connect_client(void)
{
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	dns_streams_add(&rig.responder.streams, &rig.asker, ends[1]);
	return ends[0];
}

static void ask(int client, const char *name)
{
	struct packet query = packet_query(name, ns_t_a);

	rig_stream_write(client, &query);
}

static const char *next_reply(int client)
{
	struct packet reply = rig_stream_read(client);

	return packet_summary(&reply);
}

static struct packet framed_query(void)
{
	struct packet query = packet_query("host.ok.test", ns_t_a);
	struct packet frame = { NS_INT16SZ, { 0, query.size } };

	packet_put(&frame, query.bytes, query.size);
	return frame;
}

static void a_slow_answer_holds_up_no_later_one_and_survives_a_half_close(UNUSED void **state)
{
	AUTO_CLOSE int client = connect_client();

	ask(client, "ok.test");
	ask(client, "no.test");
	shutdown(client, SHUT_WR);
	assert_string_equal(next_reply(client), "NXDOMAIN");

	struct arrival arrival = rig_arrival(&rig.upstream);

	rig_respond_address(&arrival, "192.0.2.1");
	assert_string_equal(next_reply(client), "NOERROR 60 192.0.2.1");
	assert_string_equal(next_reply(client), "silence");
}

static void a_query_may_be_split_anywhere(UNUSED void **state)
{
	AUTO_CLOSE int client = connect_client();
	struct packet frame = framed_query();

	for (size_t cut = 1; cut < frame.size; cut++) {
		assert_int_equal(write(client, frame.bytes, cut), cut);
		rig_step();
		assert_int_equal(write(client, frame.bytes + cut, frame.size - cut),
		                 frame.size - cut);
		assert_string_equal(next_reply(client), "NOERROR 5 192.0.2.9");
	}
}

static void a_client_that_does_not_read_is_not_read_either(UNUSED void **state)
{
	AUTO_CLOSE int client = connect_client();
	struct packet frame = framed_query();
	int sent = 0;

	for (int refusals = 0; refusals < 10; rig_step()) {
		int before = sent;

		while (write(client, frame.bytes, frame.size) > 0)
			sent++;
		refusals = sent == before ? refusals + 1 : 0;
		assert_true(sent < 200000);
	}
	while (sent--)
		assert_string_equal(next_reply(client), "NOERROR 5 192.0.2.9");
}

static void what_is_not_a_query_ends_the_stream(UNUSED void **state)
{
	static const char starts[][14] = { "\0\0", "\0\5", "GET /", "\0\14\0\0\200" };

	for (size_t i = 0; i < ARRAY_SIZE(starts); i++) {
		AUTO_CLOSE int client = connect_client();

		assert_int_equal(write(client, starts[i], sizeof(*starts)), sizeof(*starts));
		assert_string_equal(next_reply(client), "silence");
	}
}

static void a_client_may_leave_before_its_answer(UNUSED void **state)
{
	int client = connect_client();

	ask(client, "ok.test");
	ask(client, "no.test");
	close(client);

	struct arrival arrival = rig_arrival(&rig.upstream);

	rig_respond_address(&arrival, "192.0.2.1");
	RIG_UNTIL(*rig.resolved);
	assert_string_equal(rig.resolved, "ok.test=1 ");
}

static void streams_are_capped_for_each_sandbox_and_end_with_it(UNUSED void **state)
{
	int clients[STREAMS_EACH];

	for (int i = 0; i < STREAMS_EACH; i++)
		clients[i] = connect_client();

	AUTO_CLOSE int excess = connect_client();

	assert_true(rig_readable(excess));
	assert_false(rig_readable(clients[STREAMS_EACH - 1]));
	ask(clients[0], "ok.test");
	rig_arrival(&rig.upstream);
	rig.asker.sandbox = 2;

	AUTO_CLOSE int neighbour = connect_client();

	rig_forget(1);
	for (int i = 0; i < STREAMS_EACH; i++) {
		assert_string_equal(next_reply(clients[i]), "silence");
		close(clients[i]);
	}
	ask(neighbour, "host.ok.test");
	assert_string_equal(next_reply(neighbour), "NOERROR 5 192.0.2.9");
}

static void a_trickle_of_bytes_does_not_keep_a_stream_open(UNUSED void **state)
{
	struct dns_streams streams = { .loop = rig.loop,
		                       .idle.tv_usec = 20000,
		                       .share.limits = { .each = 1, .total = 2 } };
	int ends[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
	dns_streams_add(&streams, &rig.asker, ends[1]);
	/* The first two bytes announce 3,855 more, and each step takes at least 0.1 ms. */
	for (int sent = 0; write(ends[0], "\17", 1) == 1; rig_step())
		assert_true(++sent < 3000);
	assert_int_equal(streams.share.total, 0);
	close(ends[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_slow_answer_holds_up_no_later_one_and_survives_a_half_close),
		RIG_TEST(a_query_may_be_split_anywhere),
		RIG_TEST(a_client_that_does_not_read_is_not_read_either),
		RIG_TEST(what_is_not_a_query_ends_the_stream),
		RIG_TEST(a_client_may_leave_before_its_answer),
		RIG_TEST(streams_are_capped_for_each_sandbox_and_end_with_it),
		RIG_TEST(a_trickle_of_bytes_does_not_keep_a_stream_open),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
