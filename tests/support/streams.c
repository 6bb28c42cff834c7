#include "support/streams.h"

#define BAD_NETWORKS 30

static void assert_same(const struct conversation *whole, const struct conversation *cut,
                        const char *label, const char *how, size_t where)
{
	if (conversation_equal(whole, cut))
		return;
	print_error("%s, %s %zu: found '%s' and %d\n", label, how, where, cut->names, cut->latest);
	assert_true(conversation_equal(whole, cut));
}

static void assert_splits(const struct conversation *whole, size_t size, const char *label)
{
	struct conversation cut;

	for (size_t at = 0; at < size; at++) {
		/* The sequence numbers wrap at the cut. */
		conversation_start(&cut, whole->stream, ~(__u32)at);
		conversation_send(&cut, 0, 0, TCP_SYN);
		conversation_send(&cut, 0, at, TCP_ACK);
		conversation_send(&cut, at, size, TCP_ACK);
		assert_same(whole, &cut, label, "split at", at);

		/* A server may ignore the SYN's data, and then it is sent again. */
		conversation_start(&cut, whole->stream, INT32_MAX - at / 2);
		conversation_send(&cut, 0, at, TCP_SYN);
		conversation_send(&cut, 0, size, TCP_ACK);
		assert_same(whole, &cut, label, "SYN data of", at);
	}
}

void assert_stream(const char *label, const void *stream, size_t size, const char *names,
                   enum inspect_result result)
{
	struct conversation whole, cut;

	conversation_whole(&whole, stream, size);
	if (whole.latest != result || strcmp(whole.names, names) != 0)
		print_error("%s\n", label);
	assert_string_equal(whole.names, names);
	assert_int_equal(whole.latest, result);
	assert_splits(&whole, size, label);

	conversation_start(&cut, stream, 0);
	conversation_send(&cut, 0, 0, TCP_SYN);
	for (size_t at = 0; at < size; at++)
		conversation_send(&cut, at, at + 1, TCP_ACK);
	assert_same(&whole, &cut, label, "in segments of", 1);

	for (unsigned seed = 0; seed < BAD_NETWORKS; seed++) {
		assert_true(conversation_scattered(&cut, stream, size, seed));
		assert_same(&whole, &cut, label, "with seed", seed);
	}
}
