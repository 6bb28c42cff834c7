/* The daemon's checks on the resolver process. This program is also a stand-in for that process,
 * which does whatever a query tells it to, and replies with what came of it. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "dns/process.h"
#include "support/dns_rig.h"
#include "util/jail.h"

enum trick {
	OPEN,
	OPEN_TWICE,
	CONNECT,
	HOLD, /* takes the query, and leaves it open until the next RELEASE */
	RELEASE,
	DIE,
	GARBLE,
};

/* Both the query and the reply. */
struct order {
	__u8 header[NS_HFIXEDSZ];
	__u32 trick;
	int ticket_offset; /* from the query's own */
	int result;
	__u32 served; /* how many queries this process has had */
	__u32 kind, number, size, pad;
	struct dns_endpoint server;
	char name[32];
};

/* The stand-in */

static int ask_to_open(struct dns_call *call, const struct order *order)
{
	struct dns_decision decision;
	struct dns_opened opened;

	call->kind = DNS_CALL_DECIDE;
	jail_ask(call, DNS_CALL_HEADER, &decision, sizeof(decision), NULL);
	call->kind = DNS_CALL_OPEN;
	call->number = order->number;
	call->data.addresses[0] = order->server.address;
	jail_ask(call, DNS_CALL_HEADER + sizeof(struct address), &opened, sizeof(opened), NULL);
	return opened.result ?: (int)opened.count;
}

static int obey(const struct order *order, __u64 ticket)
{
	struct dns_call call = { .ticket = ticket + order->ticket_offset };
	int result = 0, fd;

	memcpy(call.name, order->name, sizeof(order->name));
	if (order->trick == OPEN_TWICE)
		ask_to_open(&call, order);
	if (order->trick == OPEN || order->trick == OPEN_TWICE)
		return ask_to_open(&call, order);
	if (order->trick == DIE)
		_exit(3);
	if (order->trick == CONNECT) {
		call.kind = DNS_CALL_CONNECT;
		call.number = SOCK_DGRAM;
		call.data.server = order->server;
		jail_ask(&call, DNS_CALL_HEADER + sizeof(order->server), &result, sizeof(result),
		         &fd);
		return result ?: fd >= 0;
	}
	if (order->trick == GARBLE) {
		static char message[2 * JAIL_MAX_MESSAGE];

		call.kind = order->kind;
		call.number = order->number;
		if (!strcmp(call.name, "endless"))
			memset(call.name, 'a', sizeof(call.name));
		jail_tell(memcpy(message, &call, sizeof(call)), order->size);
	}
	return 0;
}

static void tell_done(__u64 ticket, const struct order *order)
{
	struct dns_call call = { .ticket = ticket, .kind = DNS_CALL_DONE };

	memcpy(call.data.reply, order, sizeof(*order));
	jail_tell(&call, DNS_CALL_HEADER + sizeof(*order));
}

static _Noreturn void stand_in(void)
{
	struct order order;
	struct dns_job job;
	__u64 held = 0;
	int fd;

	jail_tell("", 1);
	for (__u32 served = 1;; served++) {
		jail_receive(&job, sizeof(job), &fd);
		memcpy(&order, job.query, sizeof(order));
		order.served = served;
		if (job.kind == DNS_JOB_QUERY && order.trick == HOLD) {
			held = job.ticket;
		} else if (job.kind == DNS_JOB_QUERY) {
			order.result = obey(&order, job.ticket);
			if (order.trick == RELEASE)
				tell_done(held, &order);
			tell_done(job.ticket, &order);
		}
		jail_tell(&(struct dns_call){ .ticket = job.ticket, .kind = DNS_CALL_TAKEN },
		          DNS_CALL_HEADER);
	}
}

/* The daemon's side. Sandbox 1 may look up one.test, and sandbox 2 two.test. */

static struct {
	struct dns_service *service;
	struct upstream upstream;
	bool revoked;
	__u64 generation;
	char opened[256]; /* SANDBOX:NAME and a space, for each address */
	int restarts, dropped;
	char why[256];
} host;

static struct dns_name_policy terms(UNUSED void *context, __u32 sandbox, const char *name)
{
	bool listed = !host.revoked && !strcmp(name, sandbox == 1 ? "one.test" : "two.test");

	return (struct dns_name_policy){ .access = listed ? DNS_ALLOWED : DNS_DENIED,
		                         .upstreams = &host.upstream,
		                         .upstream_count = 1 };
}

static int resolved(UNUSED void *context, const struct dns_asker *asker, const char *name,
                    struct address *addresses, size_t *count, UNUSED __u32 ttl)
{
	size_t used = strlen(host.opened);

	if (addresses->bytes[12] == 10)
		*count = 0;
	else
		snprintf(host.opened + used, sizeof(host.opened) - used, "%u:%s ", asker->sandbox,
		         name);
	return 0;
}

static __u64 generation(UNUSED void *context, UNUSED __u32 sandbox)
{
	return host.generation;
}

static void dropped(UNUSED void *context, UNUSED const struct dns_asker *asker)
{
	host.dropped++;
}

static void restarted(UNUSED void *context, const char *why)
{
	host.restarts++;
	snprintf(host.why, sizeof(host.why), "%s", why);
}

static int start(UNUSED void **state)
{
	static const struct dns_gate gate = { .terms = terms,
		                              .resolved = resolved,
		                              .generation = generation,
		                              .dropped = dropped,
		                              .restarted = restarted };
	struct error error;

	memset(&host, 0, sizeof(host));
	host.upstream.port = DNS_PORT;
	assert_true(address_parse("127.0.0.1", &host.upstream.address));
	rig.loop = event_base_new();
	return dns_jailed.start(rig.loop, &gate, &(struct dns_files){ "/dev/null", "/dev/null" },
	                        &host.service, &error);
}

static int stop(UNUSED void **state)
{
	dns_jailed.stop(host.service);
	event_base_free(rig.loop);
	return 0;
}

struct exchange {
	int replies;
	size_t size;
	struct order reply;
};

static void on_reply(const __u8 *message, size_t size, void *context)
{
	struct exchange *exchange = context;

	assert_int_equal(++exchange->replies, 1);
	exchange->size = size;
	if (size)
		memcpy(&exchange->reply, message, sizeof(exchange->reply));
}

static void send_order(struct exchange *exchange, __u32 sandbox, struct order order)
{
	*exchange = (struct exchange){ 0 };
	dns_jailed.datagram(host.service, &(struct dns_asker){ .sandbox = sandbox }, (__u8 *)&order,
	                    sizeof(order), on_reply, exchange);
}

static struct order run_order(__u32 sandbox, struct order order)
{
	static struct exchange exchange;

	send_order(&exchange, sandbox, order);
	RIG_UNTIL(exchange.replies);
	assert_int_equal(exchange.size, sizeof(order));
	return exchange.reply;
}

static bool is_servfail(struct order reply)
{
	return reply.header[2] & 0x80 && (reply.header[3] & DNS_RCODE) == ns_r_servfail;
}

static struct order opening(const char *name, const char *address)
{
	struct order order = { .trick = OPEN };

	snprintf(order.name, sizeof(order.name), "%s", name);
	assert_true(address_parse(address, &order.server.address));
	return order;
}

static void only_an_allowed_name_and_a_public_address_open(UNUSED void **state)
{
	assert_int_equal(run_order(1, opening("two.test", "192.0.2.1")).result, -EPERM);
	assert_int_equal(run_order(1, opening("one.test", "10.0.0.1")).result, 0);
	assert_string_equal(host.opened, "");
	assert_int_equal(run_order(1, opening("one.test", "192.0.2.1")).result, 1);
	host.revoked = true;
	assert_int_equal(run_order(1, opening("one.test", "192.0.2.2")).result, -EPERM);
	assert_string_equal(host.opened, "1:one.test ");
}

static void nothing_opens_for_a_sandbox_that_is_not_asking(UNUSED void **state)
{
	struct order order = opening("two.test", "192.0.2.1");

	run_order(2, (struct order){ .trick = RELEASE });
	for (order.ticket_offset = -1; order.ticket_offset <= 1; order.ticket_offset++)
		assert_int_equal(run_order(1, order).result, -EPERM);
	assert_string_equal(host.opened, "");
	order.ticket_offset = 0;
	order.trick = OPEN_TWICE;
	assert_int_equal(run_order(2, order).result, -EPERM);
	assert_string_equal(host.opened, "2:two.test ");
}

static void a_ticket_does_not_lend_one_sandbox_the_names_of_another(UNUSED void **state)
{
	struct order order = opening("one.test", "192.0.2.1");
	struct exchange held;

	send_order(&held, 2, (struct order){ .trick = HOLD });
	order.ticket_offset = -1;
	assert_int_equal(run_order(1, order).result, -EPERM);
	assert_string_equal(host.opened, "");
	dns_jailed.forget(host.service, 2);
	assert_true(held.replies && !held.size);
}

static void a_socket_leads_only_to_a_server_that_was_named(UNUSED void **state)
{
	struct order order = { .trick = CONNECT, .server = { host.upstream.address, 0, DNS_PORT } };

	assert_int_equal(run_order(1, order).result, -EPERM);
	run_order(1, opening("one.test", "192.0.2.1"));
	assert_int_equal(run_order(1, order).result, 1);
	order.server.port++;
	assert_int_equal(run_order(1, order).result, -EPERM);
	order.server.port--;
	order.server.engine++;
	assert_int_equal(run_order(1, order).result, -EPERM);
}

/* The cache is emptied once a second, which may fall between two queries, but not in each pair. */
static struct order repeat_until_cached(struct order order)
{
	__u32 served = 0;

	for (int i = 0; i < 100; i++) {
		order.header[0] = i;

		struct order reply = run_order(1, order);

		assert_int_equal(reply.header[0], i);
		if (reply.served == served)
			return reply;
		served = reply.served;
	}
	fail_msg("no reply came from the cache");
	return order;
}

static void a_cached_reply_is_checked_like_a_new_one(UNUSED void **state)
{
	struct order order = opening("one.test", "192.0.2.1");

	order.number = 60;

	__u32 served = repeat_until_cached(order).served;

	assert_non_null(strstr(host.opened, "1:one.test 1:one.test "));
	assert_int_equal(run_order(2, order).result, -EPERM);
	host.upstream.port++;
	assert_int_equal(run_order(1, order).served, served + 2);
	host.generation = 1;
	repeat_until_cached(order);
	host.revoked = true;
	host.generation++;
	assert_int_equal(run_order(1, order).result, -EPERM);
}

static void a_reply_with_no_ttl_or_a_withheld_address_is_not_cached(UNUSED void **state)
{
	struct order orders[] = { opening("one.test", "192.0.2.1"),
		                  opening("one.test", "10.0.0.1") };

	orders[1].number = 60;
	for (__u32 i = 0; i < 4; i++)
		assert_int_equal(run_order(1, orders[i / 2]).served, i + 1);
}

static void a_query_that_kills_it_fails_and_the_others_are_replayed(UNUSED void **state)
{
	struct exchange held;

	send_order(&held, 2, (struct order){ .trick = HOLD });
	assert_true(is_servfail(run_order(1, (struct order){ .trick = DIE })));
	assert_int_equal(host.restarts, 2);
	assert_string_equal(host.why, "it exited with status 3");
	assert_int_equal(held.replies, 0);
	run_order(2, (struct order){ .trick = RELEASE });
	assert_true(held.replies && held.reply.trick == RELEASE);
	assert_int_equal(host.restarts, 2);
}

static void an_invalid_message_kills_it(void **state)
{
	static const struct order garbled[] = {
		{ .size = 1 },
		{ .size = JAIL_MAX_MESSAGE + 1 },
		{ .kind = 99, .size = DNS_CALL_HEADER },
		{ .kind = DNS_CALL_DECIDE, .size = DNS_CALL_HEADER, .name = "" },
		{ .kind = DNS_CALL_DECIDE, .size = DNS_CALL_HEADER, .name = "endless" },
		{ .kind = DNS_CALL_DECIDE, .size = DNS_CALL_HEADER, .name = "a\n.test" },
		{ .kind = DNS_CALL_DECIDE, .size = DNS_CALL_HEADER, .name = "a..test" },
		{ .kind = DNS_CALL_OPEN, .size = DNS_CALL_HEADER + 17, .name = "one.test" },
		{ .kind = DNS_CALL_OPEN, .size = DNS_CALL_HEADER + 257 * 16, .name = "one.test" },
		{ .kind = DNS_CALL_OPEN,
		  .number = ~0U,
		  .size = DNS_CALL_HEADER + 16,
		  .name = "one.test" },
		{ .kind = DNS_CALL_CONNECT, .number = SOCK_RAW, .size = DNS_CALL_HEADER + 32 },
		{ .kind = DNS_CALL_FORWARDED, .number = ~0U, .size = DNS_CALL_HEADER + 4 },
		{ .kind = DNS_CALL_WITHHELD, .size = DNS_CALL_HEADER + 1, .name = "one.test" },
		{ .kind = DNS_CALL_WITHHELD,
		  .size = DNS_CALL_HEADER + DNS_TEXT_SIZE,
		  .name = "one.test" },
		{ .kind = DNS_CALL_SHORTENED, .size = DNS_CALL_HEADER, .name = "a\n.test" },
		{ .kind = DNS_CALL_DONE, .size = DNS_CALL_HEADER + DNS_DATAGRAM_MAX + 1 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(garbled); i++) {
		struct order order = garbled[i];

		order.trick = GARBLE;
		assert_true(is_servfail(run_order(1, order)));
		assert_string_equal(host.why, "it was killed because it sent an invalid message");
		assert_string_equal(host.opened, "");
		stop(state);
		start(state);
	}
}

static void a_flood_is_bounded_and_delays_no_neighbour(UNUSED void **state)
{
	static struct exchange flood[4200];

	for (size_t i = 0; i < ARRAY_SIZE(flood); i++)
		send_order(&flood[i], 1, (struct order){ .trick = RELEASE });
	assert_int_equal(host.dropped, 4200 - 4096);
	assert_true(dns_jailed.is_reading(host.service, 1));
	assert_int_equal(run_order(2, (struct order){ .trick = RELEASE }).served, 2);
	RIG_UNTIL(!dns_jailed.is_reading(host.service, 1));
}

#define TEST(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(only_an_allowed_name_and_a_public_address_open),
		TEST(nothing_opens_for_a_sandbox_that_is_not_asking),
		TEST(a_ticket_does_not_lend_one_sandbox_the_names_of_another),
		TEST(a_socket_leads_only_to_a_server_that_was_named),
		TEST(a_cached_reply_is_checked_like_a_new_one),
		TEST(a_reply_with_no_ttl_or_a_withheld_address_is_not_cached),
		TEST(a_query_that_kills_it_fails_and_the_others_are_replayed),
		TEST(an_invalid_message_kills_it),
		TEST(a_flood_is_bounded_and_delays_no_neighbour),
	};

	if (argc && !strcmp(argv[0], DNS_PROCESS_NAME))
		stand_in();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
