/* The pure parts of the DNS service: names, messages, the cache and the host's files. */
#include <errno.h>
#include <string.h>

#include "dns/cache.h"
#include "dns/files.h"
#include "dns/reply.h"
#include "support/dns_packet.h"
#include "util/net.h"

static struct dns_name name_of(const char *text)
{
	struct dns_name name;

	assert_true(dns_name_parse(text, &name));
	return name;
}

/* Both read from a copy of the exact size, so that ASan sees a read past its end. */
static int read_query(const struct packet *packet, struct dns_query *query)
{
	AUTO_FREE __u8 *copy = xmemdup(packet->bytes, packet->size);

	return dns_query_read(copy, packet->size, query);
}

static int read_answer(const struct packet *packet, int type, struct dns_answer *answer)
{
	AUTO_FREE __u8 *copy = xmemdup(packet->bytes, packet->size);
	struct dns_name name = name_of("ok.test");
	struct dns_chain chain = dns_chain_start(&name, type);

	return dns_answer_read(copy, packet->size, &chain, answer);
}

static struct packet response_to(int type, int rcode)
{
	struct packet query = packet_query("ok.test", type);

	return packet_response(&query, rcode);
}

static void odd_bytes_cannot_pass_for_another_name(UNUSED void **state)
{
	static const char *const cases[][2] = {
		{ "A-b_9.Test.", "a-b_9.test" },
		{ "evil\\.ok.test", "evil\\046ok.test" },
		{ "ok.test\\000.evil", "ok.test\\000.evil" },
		{ "*.\\\\\\255\\010", "\\042.\\092\\255\\010" },
		{ ".", "." },
	};
	char text[DNS_TEXT_SIZE];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct dns_name name = name_of(cases[i][0]);

		dns_name_format(&name, text);
		assert_string_equal(text, cases[i][1]);
	}
}

static void the_longest_name_is_spelled_and_denied_within_bounds(UNUSED void **state)
{
	struct packet packet = packet_query(".", ns_t_a), reply;
	char text[DNS_TEXT_SIZE];
	struct dns_query query;
	__u8 wire[NS_MAXCDNAME];

	memset(wire, 0xff, sizeof(wire));
	wire[0] = wire[64] = wire[128] = 63;
	wire[192] = 61;
	wire[254] = 0;
	packet.size = NS_HFIXEDSZ;
	packet_put(&packet, wire, sizeof(wire));
	packet_put(&packet, "\0\1\0\1", 4);
	packet_add_edns(&packet, 0, 0);
	assert_int_equal(read_query(&packet, &query), 0);
	dns_name_format(&query.name, text);
	assert_int_equal(strlen(text), 250 * 4 + 3);

	struct dns_writer writer = dns_reply_start(&query, reply.bytes);

	reply.size = dns_reply_finish(&writer, ns_r_nxdomain);
	assert_true(reply.size <= NS_PACKETSZ);
	assert_string_equal(packet_summary(&reply), "NXDOMAIN");
}

static void bad_queries_get_the_fitting_code(UNUSED void **state)
{
	static const struct {
		size_t at;
		__u8 byte;
		int result;
	} cases[] = {
		{ 2, 0x81, -EBADMSG },      /* a response */
		{ 2, 0x28, ns_r_notimpl },  /* an update */
		{ 5, 0, ns_r_formerr },     /* no question */
		{ 5, 2, ns_r_formerr },     /* two */
		{ 7, 1, ns_r_formerr },     /* an answer that is not there */
		{ 12, 0xc0, ns_r_formerr }, /* a pointer */
		{ 12, 64, ns_r_formerr },   /* a label that is too long */
		{ 24, ns_c_chaos, ns_r_refused },
	};
	struct packet good = packet_query("ok.test", ns_t_a), packet;
	struct dns_query query;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		packet = good;
		packet.bytes[cases[i].at] = cases[i].byte;
		assert_int_equal(read_query(&packet, &query), cases[i].result);
	}
	for (packet = good; packet.size--;)
		assert_int_equal(read_query(&packet, &query),
		                 packet.size < NS_HFIXEDSZ ? -EBADMSG : ns_r_formerr);
	packet_add_edns(&good, 1232, 1);
	assert_int_equal(read_query(&good, &query), ns_r_badvers);
	packet_add_edns(&good, 1232, 0);
	assert_int_equal(read_query(&good, &query), ns_r_formerr);
}

static void only_records_on_the_chain_count(UNUSED void **state)
{
	struct packet response = response_to(ns_t_a, ns_r_noerror);
	struct dns_answer answer;

	packet_add_address(&response, "End.test", 300, "192.0.2.1");
	packet_add_address(&response, "stranger.test", 1, "192.0.2.66");
	packet_add_address(&response, "middle.test", 1, "192.0.2.66");
	packet_add_address(&response, "end.test", 1, "2001:db8::66");
	packet_add_alias(&response, "middle.test", 20, "END.test");
	packet_add_alias(&response, "ok.test", 100, "middle.test");
	packet_add(&response, ns_s_ar, "end.test", ns_t_a, 1, "\300\0\2\102", 4);
	assert_int_equal(read_answer(&response, ns_t_a, &answer), 0);
	assert_int_equal(answer.count, 1);
	assert_int_equal(answer.ttl, 20);
	assert_memory_equal(answer.records[0].data, "\300\0\2\1", 4);
	dns_answer_clear(&answer);
}

static void bad_responses_are_failures(UNUSED void **state)
{
	struct packet response = response_to(ns_t_a, ns_r_noerror);
	struct dns_answer answer;

	assert_int_equal(read_answer(&response, ns_t_aaaa, &answer), -EBADMSG);
	packet_add_address(&response, "ok.test", 60, "192.0.2.1");
	packet_add(&response, ns_s_an, "ok.test", ns_t_a, 60, "12345", 5);
	assert_int_equal(read_answer(&response, ns_t_a, &answer), -EBADMSG);
	packet_add_alias(&response, "ok.test", 60, "ok.test");
	assert_int_equal(read_answer(&response, ns_t_a, &answer), -ELOOP);
	response = response_to(ns_t_a, ns_r_refused);
	assert_int_equal(read_answer(&response, ns_t_a, &answer), -EREMOTEIO);
}

static void ttls_are_bounded(UNUSED void **state)
{
	static const __u32 positive[][2] = { { 7, 7 }, { 1U << 30, DNS_MAX_TTL }, { 1U << 31, 0 } };
	static const __u32 negative[][3] = { { 9, 30, 9 }, { 30, 8, 8 }, { 9999, 9999, 60 } };
	struct dns_answer answer;

	for (size_t i = 0; i < ARRAY_SIZE(positive); i++) {
		struct packet response = response_to(ns_t_a, ns_r_noerror);

		packet_add_address(&response, "ok.test", positive[i][0], "192.0.2.1");
		assert_int_equal(read_answer(&response, ns_t_a, &answer), 0);
		assert_int_equal(answer.ttl, positive[i][1]);
		dns_answer_clear(&answer);
	}
	for (size_t i = 0; i < ARRAY_SIZE(negative); i++) {
		struct packet response = response_to(ns_t_a, ns_r_nxdomain);

		packet_add_soa(&response, negative[i][0], negative[i][1]);
		assert_int_equal(read_answer(&response, ns_t_a, &answer), 0);
		assert_int_equal(answer.ttl, negative[i][2]);
	}
}

static void check_records(int type, const struct dns_answer *answer)
{
	struct dns_name target;

	for (size_t i = 0; i < answer->count; i++)
		if (type == ns_t_a)
			assert_int_equal(answer->records[i].size, 4);
		else
			assert_true(dns_record_target(type, &answer->records[i], &target));
}

static void mutated_responses_give_sound_records_or_fail(UNUSED void **state)
{
	static const int types[] = { ns_t_a, ns_t_mx, ns_t_naptr, ns_t_srv };
	unsigned seed = 1, with_records = 0, failed = 0;

	for (int round = 0; round < 20000; round++) {
		int type = types[round % ARRAY_SIZE(types)];
		struct packet response = response_to(type, ns_r_noerror);
		struct dns_answer answer;

		packet_add_alias(&response, "ok.test", 60, "b");
		packet_add_address(&response, "b", 60, "192.0.2.1");
		packet_add(&response, ns_s_an, "b", ns_t_mx, 60, "\0\1\1m\300\14", 6);
		packet_add(&response, ns_s_an, "b", ns_t_naptr, 60, "1234\1s\0\2re\300\14", 12);
		packet_add_service(&response, "b", "c");
		packet_add_soa(&response, 60, 60);
		packet_mutate(&response, &seed);
		if (read_answer(&response, type, &answer) < 0) {
			failed++;
			continue;
		}
		with_records += answer.count > 0;
		check_records(type, &answer);
		dns_answer_clear(&answer);
	}
	assert_true(with_records > 1000 && failed > 1000);
}

static struct dns_key key_of(int number)
{
	AUTO_FREE char *text = xasprintf("n%d.test", number);

	return (struct dns_key){ .type = ns_t_a, .name = name_of(text) };
}

static void remember(struct dns_cache *cache, int number, __u32 ttl)
{
	struct dns_key key = key_of(number);
	struct dns_answer answer = { .ttl = ttl };

	*APPEND(answer.records, answer.count) = (struct dns_record){ xalloc(4), 4 };
	dns_cache_put(cache, &key, &answer, 0);
}

static int ttl_left(struct dns_cache *cache, int number, __u64 seconds)
{
	struct dns_key key = key_of(number);
	const struct dns_answer *answer = dns_cache_get(cache, &key, seconds * SECOND);

	return answer ? (int)answer->ttl : -1;
}

static void the_cache_counts_down_and_keeps_what_is_used(UNUSED void **state)
{
	struct dns_cache cache;

	dns_cache_init(&cache, 10000);
	remember(&cache, 0, 0);
	assert_int_equal(ttl_left(&cache, 0, 0), -1);
	remember(&cache, 0, 5);
	remember(&cache, 0, 60);
	assert_int_equal(ttl_left(&cache, 0, 60), -1);
	for (int i = 1; i <= 1000; i++) {
		remember(&cache, i, 60);
		assert_int_equal(ttl_left(&cache, 0, 20), 40);
		assert_true(cache.size <= cache.budget);
	}
	assert_int_equal(ttl_left(&cache, 1, 0), -1);
	assert_int_equal(ttl_left(&cache, 1000, 0), 60);
	dns_cache_clear(&cache);
	assert_int_equal(cache.size, 0);
}

static void resolv_conf_is_read_as_libc_does(UNUSED void **state)
{
	char text[] = "# nameserver 192.0.2.66\nnameserver\nnameserver junk\n\ndomain old.test\n"
		      "nameserver\t192.0.2.1 ; first\r\nnameserver [2001:db8::1]:5353\n"
		      "nameserver [192.0.2.66]:65536\nnameserver 192.0.2.3\nnameserver 192.0.2.66\n"
		      "options ndots:5\nsearch A.test. . a..b b.test";
	struct dns_config config = { 0 };

	dns_config_parse(&config, text, "box.corp.test");
	assert_int_equal(config.server_count, 3);
	assert_string_equal(address_format(&config.servers[0].address).text, "192.0.2.1");
	assert_int_equal(config.servers[0].port, 53);
	assert_string_equal(address_format(&config.servers[1].address).text, "2001:db8::1");
	assert_int_equal(config.servers[1].port, 5353);
	assert_string_equal(address_format(&config.servers[2].address).text, "192.0.2.3");
	assert_int_equal(config.search_count, 2);
	assert_string_equal(config.search[0], "a.test");
	assert_string_equal(config.search[1], "b.test");

	dns_config_parse(&config, (char[]){ "" }, "box.corp.test");
	assert_int_equal(config.server_count, 0);
	assert_int_equal(config.search_count, 1);
	assert_string_equal(config.search[0], "corp.test");
	dns_config_clear(&config);
}

static void hosts_lines_add_up_by_name(UNUSED void **state)
{
	char text[] = "192.0.2.1 One.test two # three\r\njunk four\n192.0.2.9\n"
		      "2001:db8::1\tone.test.\n192.0.2.1 one.test";
	struct table hosts = { 0 };

	dns_hosts_parse(&hosts, text);
	assert_int_equal(hosts.count, 2);

	const struct dns_host *one = table_get(&hosts, "one.test", strlen("one.test"));

	assert_int_equal(one->count, 2);
	assert_string_equal(address_format(&one->addresses[1]).text, "2001:db8::1");
	dns_hosts_clear(&hosts);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(odd_bytes_cannot_pass_for_another_name),
		cmocka_unit_test(the_longest_name_is_spelled_and_denied_within_bounds),
		cmocka_unit_test(bad_queries_get_the_fitting_code),
		cmocka_unit_test(only_records_on_the_chain_count),
		cmocka_unit_test(bad_responses_are_failures),
		cmocka_unit_test(ttls_are_bounded),
		cmocka_unit_test(mutated_responses_give_sound_records_or_fail),
		cmocka_unit_test(the_cache_counts_down_and_keeps_what_is_used),
		cmocka_unit_test(resolv_conf_is_read_as_libc_does),
		cmocka_unit_test(hosts_lines_add_up_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
