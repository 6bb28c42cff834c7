/* The HTTP/1 parser. */
#include "support/streams.h"

#define LINE "POST / HTTP/1.1\r\n"
#define HEAD LINE "Host: a.test\r\n"
#define CHUNKED HEAD "Transfer-Encoding: chunked\r\n\r\n"
#define NEXT "GET / HTTP/1.1\r\nHost: b.test\r\n\r\n"
#define DECOY "GET / HTTP/1.1\r\nHost: x.test\r\n\r\n" /* 32 bytes */

static void assert_each(const char *const *streams, size_t count, const char *names,
                        enum inspect_result result)
{
	for (size_t i = 0; i < count; i++)
		assert_stream(streams[i], streams[i], strlen(streams[i]), names, result);
}

/* Finding the next request's host shows that the parser knew where this one ends. */
static void valid_requests(void **state)
{
	static const char *const streams[] = {
		HEAD "\r\n" NEXT,
		HEAD "\r\n" HEAD "\r\n" NEXT NEXT,
		"\r\n" HEAD "\r\n\r\n" NEXT,
		"GET /caf\xc3\xa9?u=http://x.test/ HTTP/1.0\r\nHost: a.test\r\n\r\n" NEXT,
		"OPTIONS * HTTP/1.1\r\nHost: a.test\r\n\r\n" NEXT,
		"M-SEARCH //x.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n" NEXT,
		LINE "hOsT:A.Test.\r\n\r\n" NEXT,
		LINE "Host: \t a.test:8080 \t\r\n\r\n" NEXT,
		LINE "X-Host: x.test\r\nHosts: x.test\r\nA: Host: x\r\nHost: a.test\r\n\r\n" NEXT,
		HEAD "Empty:\r\nText: \xff\t\"\r\n\r\n" NEXT,
		HEAD "Content-Length-And-Then-Some-More-Words: 9\r\n\r\n" NEXT,
		HEAD "Upgrade: h2c\r\nUpgrade: websocket\r\n\r\n" NEXT,
		"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n" NEXT,
		"GET HTTP://A.test:80?q HTTP/1.1\r\nHost: a.test.\r\n\r\n" NEXT,
		"GET http://a.test HTTP/1.0\r\n\r\n" NEXT,
		HEAD "Content-Length: 0\r\n\r\n" NEXT,
		HEAD "Content-Length: 1\r\nExpect: 100-continue\r\n\r\nx" NEXT,
		HEAD "content-length:96 \r\n\r\n" DECOY DECOY DECOY NEXT,
		CHUNKED "0\r\n\r\n" NEXT,
		CHUNKED "20\r\n" DECOY "\r\n005\r\n0\r\n\r\n\r\n0\r\n\r\n" NEXT,
		CHUNKED "a\r\n0123456789\r\nB\r\n0123456789x\r\n000\r\n\r\n" NEXT,
		CHUNKED "1;a=b;c=\"d;\\\"\\\\\"\r\nx\r\n0;last\r\n\r\n" NEXT,
		CHUNKED "0\r\nChecksum: 1\r\nOther: 2\r\n\r\n" NEXT,
		CHUNKED "0\r\n\r\n" HEAD "Content-Length: 32\r\n\r\n" DECOY NEXT,
		HEAD "TRANSFER-ENCODING:Chunked \r\n\r\n0\r\n\r\n" NEXT,
	};

	(void)state;
	assert_each(streams, ARRAY_SIZE(streams), "a.test b.test ", INSPECT_OK);
}

static void invalid_before_a_host(void **state)
{
	static const char *const streams[] = {
		"CONNECT a.test:443 HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"connect / HTTP/1.1\r\nHost: a.test\r\n\r\n",
		"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
		"SSH-2.0-client\r\n",
		"GET /\r\n",
		" " NEXT,
		"\n" NEXT,
		"GET  / HTTP/1.1\r\n",
		"GET\t/ HTTP/1.1\r\n",
		"GET /a b HTTP/1.1\r\n",
		"GET / HTTP/1.10\r\n",
		"GET / HTTP/1.1 \r\n",
		"GET / HTTP/1.1\nHost: a.test\n\n",
		"GET *://x.test/ HTTP/1.1\r\n",
		"GET @x.test/ HTTP/1.1\r\n",
		"GET x.test:80 HTTP/1.1\r\n",
		"GET https://x.test/ HTTP/1.1\r\n",
		"GET http:///x.test HTTP/1.1\r\n",
		"GET http://a.test@x.test/ HTTP/1.1\r\n",
		"GET http://a.test:80@x.test/ HTTP/1.1\r\n",
		"GET http://a.test\\x.test/ HTTP/1.1\r\n",
		LINE "\r\n",
		"GET / HTTP/1.0\r\n\r\n",
		LINE "Host:\r\n\r\n",
		LINE "Host: :80\r\n\r\n",
		LINE "Host : a.test\r\n\r\n",
		LINE " Host: a.test\r\n\r\n",
		LINE "Host: a.test:80@x.test\r\n\r\n",
		LINE "Host: a.test\n\n",
		LINE "A: b\nHost: x.test\r\n",
		LINE "A: b\rHost: x.test\r\n",
	};

	(void)state;
	assert_each(streams, ARRAY_SIZE(streams), "", INSPECT_INVALID);
}

static void invalid_after_a_host(void **state)
{
	static const char *const streams[] = {
		HEAD "Host: x.test\r\n\r\n",
		HEAD "HOST: a.test\r\n\r\n",
		HEAD " x.test\r\n\r\n",
		HEAD "No colon\r\n\r\n",
		HEAD ": x.test\r\n\r\n",
		HEAD "A: \x7f\r\n\r\n",
		HEAD "\n",
		HEAD "\r\r\n",
		LINE "Host: a.test x.test\r\n\r\n",
		"GET http://a.test/ HTTP/1.1\r\nHost: x.test\r\n\r\n",
		HEAD "\r\nCONNECT x.test:443 HTTP/1.1\r\n\r\n",
		HEAD "\r\n" LINE "\r\n",
		HEAD "\r\n\x16\x03\x01",

		HEAD "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
		HEAD "Transfer-Encoding: chunked\r\nContent-Length: 0\r\n\r\n",
		HEAD "Content-Length: 5\r\nContent-Length: 5\r\n\r\n",
		HEAD "Content-Length: 5, 5\r\n\r\n",
		HEAD "Content-Length: 5 5\r\n\r\n",
		HEAD "Content-Length: +5\r\n\r\n",
		HEAD "Content-Length: 0x5\r\n\r\n",
		HEAD "Content-Length:\r\n\r\n",
		HEAD "Content-Length : 5\r\n\r\n",
		HEAD "Content-Length: 18446744073709551621\r\n\r\n",
		HEAD "Transfer-Encoding: identity\r\n\r\n",
		HEAD "Transfer-Encoding: chunked, gzip\r\n\r\n",
		HEAD "Transfer-Encoding: chunkedx\r\n\r\n",
		HEAD "Transfer-Encoding: \vchunked\r\n\r\n",
		HEAD "Transfer-Encoding:\r\n chunked\r\n\r\n",
		HEAD "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n\r\n",
		"POST / HTTP/1.0\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\n\r\n",

		CHUNKED "\r\n",
		CHUNKED "0x1\r\n",
		CHUNKED "-1\r\n",
		CHUNKED "1 1\r\n",
		CHUNKED "1\nx",
		CHUNKED "1\rx",
		CHUNKED "10000000000000001\r\n",
		CHUNKED "1;a\nx",
		CHUNKED "1;a=\"\r\nx",
		CHUNKED "1;a=\"\\\"\r\nx",
		CHUNKED "1;a=\"\\\r\nx",
		CHUNKED "1\r\nxx\r\n",
		CHUNKED "1\r\nx\n0\r\n\r\n",
		CHUNKED "0\r\n" DECOY,
		CHUNKED "0\r\nHost: x.test\r\n\r\n",
		CHUNKED "0\r\nContent-Length: 32\r\n\r\n",
	};

	(void)state;
	assert_each(streams, ARRAY_SIZE(streams), "a.test ", INSPECT_INVALID);
}

/* Whatever a server might read as another name must not come out as a.test. */
static void odd_hosts(void **state)
{
	static const char list[] = LINE "Host: a.test,x.test\r\n\r\n";
	static const char user[] = LINE "Host: a.test@x.test\r\n\r\n";
	static const char zero[] = LINE "Host: a.test\0.x.test\r\n\r\n";

	(void)state;
	assert_stream("list", list, sizeof(list) - 1, "a.test,x.test ", INSPECT_OK);
	assert_stream("user", user, sizeof(user) - 1, "a.test@x.test ", INSPECT_OK);
	assert_stream("zero", zero, sizeof(zero) - 1, "", INSPECT_INVALID);
}

static void no_fixed_window(void **state)
{
	AUTO_FREE char *stream = xasprintf("GET /%0700d HTTP/1.1\r\nCookie: %0700d\r\n"
	                                   "Host: a.test\r\nContent-Length: 700\r\n\r\n%0700d" NEXT,
	                                   0, 0, 0);
	AUTO_FREE char *huge = xasprintf(LINE "Cookie: %0200000d\r\nHost: a.test\r\n\r\n", 0);
	struct conversation conversation;

	(void)state;
	assert_stream("long", stream, strlen(stream), "a.test b.test ", INSPECT_OK);
	conversation_whole(&conversation, huge, strlen(huge));
	assert_int_equal(conversation.latest, INSPECT_OK);
	assert_string_equal(conversation.names, "a.test ");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(valid_requests),       cmocka_unit_test(invalid_before_a_host),
		cmocka_unit_test(invalid_after_a_host), cmocka_unit_test(odd_hosts),
		cmocka_unit_test(no_fixed_window),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
