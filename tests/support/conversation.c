#include "support/conversation.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "inspect/inspect.h"

/* Where the payload starts in a packet. */
#define HEADERS 52

/* So that the server's sequence numbers wrap within its first status line. */
#define SERVER_SYN 0xfffffff8U

struct source {
	const __u8 *payload;
	size_t size;
};

/* The stream goes on past the segment, so ASan would not see a read that is out of bounds. */
static bool source_read(const struct source *source, __u32 offset, __u8 *out, __u32 size)
{
	if (!size || size > WINDOW_SIZE || offset < HEADERS ||
	    offset - HEADERS + size > source->size)
		abort();
	memcpy(out, source->payload + offset - HEADERS, size);
	return true;
}

void conversation_start(struct conversation *conversation, const void *stream, __u32 syn)
{
	*conversation = (struct conversation){ .stream = stream, .syn = syn };
}

static void note_name(struct conversation *conversation)
{
	const char *name = conversation->inspection.output.name.text;
	size_t length = strnlen(name, NAME_SIZE);

	if (!length || length == NAME_SIZE)
		abort();
	if (conversation->names_length + length + 1 >= sizeof(conversation->names))
		return;
	memcpy(conversation->names + conversation->names_length, name, length + 1);
	conversation->names_length += length;
	conversation->names[conversation->names_length++] = ' ';
}

enum inspect_result conversation_send(struct conversation *conversation, size_t from, size_t to,
                                      __u8 flags)
{
	static const __u64 key[2] = { 1, 2 };
	const struct source source = { conversation->stream + from, to - from };
	const struct segment segment = {
		.sequence = conversation->syn + from + !(flags & TCP_SYN),
		.acknowledged = flags & TCP_ACK ? SERVER_SYN + 1 + conversation->heard : 0,
		.offset = HEADERS,
		.size = source.size,
		.flags = flags,
	};

	for (;;) {
		conversation->latest = inspect(&conversation->inspection, &source, &segment, key);
		if (conversation->latest != INSPECT_NAME)
			return conversation->latest;
		note_name(conversation);
	}
}

void conversation_reply(struct conversation *conversation, size_t offset, const char *text,
                        __u8 flags)
{
	const struct source source = { (const __u8 *)text, strlen(text) };
	const struct segment segment = {
		.sequence = SERVER_SYN + offset + !(flags & TCP_SYN),
		.offset = HEADERS,
		.size = source.size,
		.flags = flags,
	};

	inspect_reply(&conversation->inspection, &source, &segment);
}

void conversation_whole(struct conversation *conversation, const void *stream, size_t size)
{
	conversation_start(conversation, stream, 1000);
	conversation_send(conversation, 0, 0, TCP_SYN);
	conversation_send(conversation, 0, size, TCP_ACK);
}

/* From zero to `most`, and small more often than large. */
static size_t pick(unsigned *seed, size_t most)
{
	size_t scale = 2U << rand_r(seed) % 10;

	return rand_r(seed) % (MIN(most, scale) + 1);
}

/* A segment that comes early must be held back, unless the parser would read nothing before it. */
static bool send_early(struct conversation *conversation, size_t from, size_t size)
{
	const struct inspection *inspection = &conversation->inspection;
	size_t inspected = (__u32)(inspection->next - conversation->syn - 1);

	if (from == size || inspection->over)
		return true;
	if (from <= inspected + inspection->output.skip)
		return conversation_send(conversation, from, from + 1, TCP_ACK) != INSPECT_GAP;
	return conversation_send(conversation, from, size, TCP_ACK) == INSPECT_GAP;
}

bool conversation_scattered(struct conversation *conversation, const void *stream, size_t size,
                            unsigned seed)
{
	size_t sent = pick(&seed, size);

	conversation_start(conversation, stream, ~(__u32)pick(&seed, size));
	conversation_send(conversation, 0, sent, TCP_SYN);
	conversation_send(conversation, 0, 0, TCP_SYN);
	while (sent < size) {
		size_t from = sent - pick(&seed, sent);
		size_t to = sent + 1 + pick(&seed, size - sent - 1);

		if (!send_early(conversation, to, size))
			return false;
		conversation_send(conversation, from, sent, TCP_ACK);
		conversation_send(conversation, from, to, TCP_ACK);
		sent = to;
	}
	return true;
}

bool conversation_equal(const struct conversation *one, const struct conversation *other)
{
	return one->latest == other->latest && !strcmp(one->names, other->names) &&
	       one->inspection.next - one->syn == other->inspection.next - other->syn;
}
