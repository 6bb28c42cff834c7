/* What the name check makes of TCP itself, and of the server's answer to an upgrade. */
#include "support/streams.h"

#define HEAD "GET / HTTP/1.1\r\nHost: a.test\r\n"
#define PLAIN HEAD "\r\n"
#define SIZED HEAD "Content-Length: 10\r\n\r\n"
#define UPGRADE HEAD "Upgrade: websocket\r\n\r\n"
#define NEXT "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
#define FRAME "\x81\x82mask.."
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n\r\n"

static void open_with(struct conversation *talk, const char *stream, size_t sent)
{
	conversation_whole(talk, stream, sent);
	assert_int_equal(talk->latest, INSPECT_OK);
}

static enum inspect_result send_rest(struct conversation *talk)
{
	return conversation_send(talk, 0, strlen((const char *)talk->stream), TCP_ACK);
}

static void gaps(void **state)
{
	struct conversation talk;

	(void)state;
	open_with(&talk, PLAIN, 5);
	assert_int_equal(conversation_send(&talk, 6, strlen(PLAIN), TCP_ACK), INSPECT_GAP);
	assert_int_equal(conversation_send(&talk, 9, 9, TCP_ACK), INSPECT_OK);
	assert_string_equal(talk.names, "");
	assert_int_equal(send_rest(&talk), INSPECT_OK);
	assert_string_equal(talk.names, "a.test ");
}

static void a_body_may_come_in_any_order(void **state)
{
	static const char stream[] = SIZED "0123456789" NEXT;
	const size_t body = strlen(SIZED), next = body + 10, end = strlen(stream);
	struct conversation talk;

	(void)state;
	open_with(&talk, stream, body);
	assert_int_equal(conversation_send(&talk, body + 4, body + 6, TCP_ACK), INSPECT_OK);
	assert_int_equal(conversation_send(&talk, next + 1, end, TCP_ACK), INSPECT_GAP);
	assert_int_equal(conversation_send(&talk, next, end, TCP_ACK), INSPECT_OK);
	assert_int_equal(conversation_send(&talk, body, next, TCP_ACK), INSPECT_OK);
	assert_string_equal(talk.names, "a.test b.test ");
}

static void missed_handshake(void **state)
{
	struct conversation talk;

	(void)state;
	conversation_start(&talk, PLAIN, 0);
	assert_int_equal(send_rest(&talk), INSPECT_INVALID);
}

static void urgent_data(void **state)
{
	struct conversation talk;

	(void)state;
	open_with(&talk, PLAIN, 5);
	assert_int_equal(conversation_send(&talk, 5, 6, TCP_ACK | TCP_URG), INSPECT_INVALID);
	assert_int_equal(send_rest(&talk), INSPECT_INVALID);

	open_with(&talk, UPGRADE FRAME, strlen(UPGRADE));
	conversation_reply(&talk, 0, SWITCHING, TCP_ACK);
	assert_int_equal(conversation_send(&talk, 0, strlen(UPGRADE FRAME), TCP_ACK | TCP_URG),
	                 INSPECT_DONE);
}

static void body_longer_than_the_sequence_space(void **state)
{
	static const char head[] = HEAD "Content-Length: 5368709120\r\n\r\n";
	const size_t gibibyte = 1 << 30;
	struct conversation talk;

	(void)state;
	open_with(&talk, head, strlen(head));
	talk.syn += strlen(head);
	/* A body is never read, so it need not exist. */
	for (int i = 0; i < 5; i++) {
		assert_int_equal(conversation_send(&talk, 0, gibibyte, TCP_ACK), INSPECT_OK);
		talk.syn += gibibyte;
	}
	talk.stream = (const __u8 *)NEXT;
	assert_int_equal(send_rest(&talk), INSPECT_OK);
	assert_string_equal(talk.names, "a.test b.test ");
}

static void upgrades(void **state)
{
	static const struct {
		const char *before, *reply, *after;
		enum inspect_result result;
	} rows[] = {
		{ UPGRADE, SWITCHING, FRAME, INSPECT_DONE },
		{ UPGRADE, "HTTP/1.1 101\r\n\r\n", "any protocol\n", INSPECT_DONE },
		{ UPGRADE, "", FRAME, INSPECT_INVALID },
		{ UPGRADE, "HTTP/1.1 10", FRAME, INSPECT_INVALID },
		{ UPGRADE, "HTTP/1.1 200 OK\r\n\r\n" SWITCHING, FRAME, INSPECT_INVALID },
		{ UPGRADE, "HTTP/1.1 400 No\r\n\r\n", NEXT, INSPECT_OK },
		{ PLAIN, SWITCHING, FRAME, INSPECT_INVALID },
		{ UPGRADE PLAIN, SWITCHING, FRAME, INSPECT_INVALID },
		{ HEAD "Transfer-Encoding: chunked\r\n\r\n0\r\nUpgrade: x\r\n\r\n", SWITCHING,
		  FRAME, INSPECT_INVALID },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		AUTO_FREE char *stream = xasprintf("%s%s", rows[i].before, rows[i].after);

		for (size_t cut = 0; cut <= strlen(rows[i].reply); cut++) {
			AUTO_FREE char *start = xstrndup(rows[i].reply, cut);
			struct conversation talk;

			/* The second part overtakes the first, and then both come again. */
			open_with(&talk, stream, strlen(rows[i].before));
			conversation_reply(&talk, cut, rows[i].reply + cut, TCP_ACK);
			conversation_reply(&talk, 0, start, TCP_ACK);
			conversation_reply(&talk, 0, start, TCP_ACK);
			conversation_reply(&talk, cut, rows[i].reply + cut, TCP_ACK);
			assert_int_equal(send_rest(&talk), rows[i].result);
		}
	}
}

static void upgrade_in_the_syn(void **state)
{
	struct conversation talk;

	(void)state;
	conversation_start(&talk, UPGRADE FRAME, 0);
	assert_int_equal(conversation_send(&talk, 0, strlen(UPGRADE), TCP_SYN), INSPECT_OK);
	conversation_reply(&talk, 0, "", TCP_SYN | TCP_ACK);
	conversation_reply(&talk, 0, SWITCHING, TCP_ACK);
	assert_int_equal(send_rest(&talk), INSPECT_DONE);
}

/* The client has heard 100 bytes. What comes next may be an agreement, or the first response's
 * body. */
static void upgrade_second(struct conversation *talk, const char *stream, size_t agreement_at)
{
	open_with(talk, stream, strlen(PLAIN));
	talk->heard = 100;
	conversation_send(talk, 0, strlen(PLAIN UPGRADE), TCP_ACK);
	conversation_reply(talk, agreement_at, SWITCHING, TCP_ACK);
}

static void upgrade_of_a_reused_connection(void **state)
{
	struct conversation talk;

	(void)state;
	upgrade_second(&talk, PLAIN UPGRADE FRAME, 100);
	assert_int_equal(send_rest(&talk), INSPECT_DONE);

	upgrade_second(&talk, PLAIN UPGRADE FRAME, 0);
	assert_int_equal(send_rest(&talk), INSPECT_INVALID);

	upgrade_second(&talk, PLAIN UPGRADE NEXT, 100);
	assert_int_equal(send_rest(&talk), INSPECT_OK);
	assert_string_equal(talk.names, "a.test b.test ");

	upgrade_second(&talk, PLAIN UPGRADE NEXT FRAME, 100);
	assert_int_equal(send_rest(&talk), INSPECT_INVALID);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(gaps),
		cmocka_unit_test(a_body_may_come_in_any_order),
		cmocka_unit_test(missed_handshake),
		cmocka_unit_test(urgent_data),
		cmocka_unit_test(body_longer_than_the_sequence_space),
		cmocka_unit_test(upgrades),
		cmocka_unit_test(upgrade_in_the_syn),
		cmocka_unit_test(upgrade_of_a_reused_connection),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
