/* The input is the first bytes from a client, from HAProxy, and from a proxy. */
#include "gateway/preamble.h"

#include "fuzz/fuzz.h"

/* However the bytes are split, the relay reads the same name. */
static void check_sniffing(const uint8_t *data, size_t size)
{
	struct sniffer whole = { 0 }, split = { 0 };
	enum preamble expected = sniff(&whole, data, size), result = PREAMBLE_MORE;

	for (size_t i = 0; i < size && result == PREAMBLE_MORE; i++)
		result = sniff(&split, data + i, 1);
	assert(result == expected);
	if (result != PREAMBLE_DONE)
		return;
	assert(whole.output.name.text[0] && !whole.output.name.text[NAME_SIZE - 1]);
	assert(!strcmp(whole.output.name.text, split.output.name.text));
}

/* What follows a preamble is left as it came. */
static void check_rest(struct evbuffer *in, enum preamble result, const uint8_t *data, size_t size)
{
	size_t left = evbuffer_get_length(in);

	assert(result != PREAMBLE_MORE || left == size);
	assert(result != PREAMBLE_DONE || left < size);
	assert(!left || !memcmp(evbuffer_pullup(in, -1), data + size - left, left));
	evbuffer_drain(in, left);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct evbuffer *in = evbuffer_new();
	__u32 connection;
	int status;

	check_sniffing(data, size);
	evbuffer_add(in, data, size);
	check_rest(in, proxy_header_read(in, &connection), data, size);
	evbuffer_add(in, data, size);
	check_rest(in, connect_answer_read(in, &status), data, size);
	evbuffer_free(in);
	return 0;
}
