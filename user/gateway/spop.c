#include "gateway/spop.h"

#include <arpa/inet.h>
#include <string.h>

#include "util/alloc.h"

#define FLAG_FIN 1
#define ACTION_SET_VARIABLE 1
#define SCOPE_TRANSACTION 2
#define MAX_VARINT 10

enum type {
	TYPE_NULL = 0,
	TYPE_UINT32 = 3,
	TYPE_IPV4 = 6,
	TYPE_IPV6 = 7,
	TYPE_STRING = 8,
	TYPE_BINARY = 9,
};

/* Reading */

static bool take(struct bytes *from, __u64 size, struct bytes *taken)
{
	if (size > from->size)
		return false;
	*taken = (struct bytes){ from->at, size };
	*from = (struct bytes){ from->at + size, from->size - size };
	return true;
}

static bool take_byte(struct bytes *from, __u8 *byte)
{
	struct bytes one;

	if (!take(from, 1, &one))
		return false;
	*byte = *one.at;
	return true;
}

/* A first byte of 240 or more, and a later one of 128 or more, says that another follows. Each is
 * added whole, at four bits for the second and seven more for each after it. */
static bool take_varint(struct bytes *from, __u64 *value)
{
	__u8 byte = 0;
	bool read = take_byte(from, &byte), more = byte >= 240;

	*value = byte;
	for (int shift = 4; read && more; shift += 7) {
		read = shift < 64 && take_byte(from, &byte);
		*value += read ? (__u64)byte << shift : 0;
		more = byte >= 128;
	}
	return read;
}

static bool take_string(struct bytes *from, struct bytes *string)
{
	__u64 size;

	return take_varint(from, &size) && take(from, size, string);
}

/* HAProxy sends NULL for a sample that it could not fetch, which comes out as empty. */
static bool take_argument(struct bytes *from, struct bytes *value)
{
	struct bytes name;
	__u8 type;

	if (!take_string(from, &name) || !take_byte(from, &type))
		return false;
	switch (type & 0xf) {
	case TYPE_NULL:
		return take(from, 0, value);
	case TYPE_IPV4:
		return take(from, sizeof(struct in_addr), value);
	case TYPE_IPV6:
		return take(from, sizeof(struct in6_addr), value);
	case TYPE_STRING:
	case TYPE_BINARY:
		return take_string(from, value);
	default:
		return false;
	}
}

bool spop_parse(struct bytes bytes, struct spop_frame *frame)
{
	struct bytes *values[] = { &frame->source, &frame->method, &frame->url, &frame->headers };
	struct bytes flags, message;
	__u8 count;

	*frame = (struct spop_frame){ 0 };
	if (!take_byte(&bytes, &frame->type) || !take(&bytes, sizeof(__be32), &flags) ||
	    !(flags.at[flags.size - 1] & FLAG_FIN) || !take_varint(&bytes, &frame->stream) ||
	    !take_varint(&bytes, &frame->id))
		return false;
	if (frame->type != SPOP_NOTIFY)
		return true;
	if (!take_string(&bytes, &message) || !take_byte(&bytes, &count) ||
	    count != ARRAY_SIZE(values))
		return false;
	for (size_t i = 0; i < count; i++)
		if (!take_argument(&bytes, values[i]))
			return false;
	return !bytes.size;
}

int spop_next_header(struct bytes *headers, struct bytes *name, struct bytes *value)
{
	if (!take_string(headers, name) || !take_string(headers, value))
		return -1;
	return name->size ? 1 : value->size || headers->size ? -1 : 0;
}

/* Writing */

/* Returns the end of what it wrote. */
static __u8 *put_varint(__u8 *out, __u64 value)
{
	if (value >= 240) {
		*out++ = value | 240;
		for (value = (value - 240) >> 4; value >= 128; value = (value - 128) >> 7)
			*out++ = value | 128;
	}
	*out++ = value;
	return out;
}

static void add_varint(struct evbuffer *out, __u64 value)
{
	__u8 bytes[MAX_VARINT];

	evbuffer_add(out, bytes, put_varint(bytes, value) - bytes);
}

static void add_string(struct evbuffer *out, const char *text)
{
	add_varint(out, strlen(text));
	evbuffer_add(out, text, strlen(text));
}

static void add_text_item(struct evbuffer *out, const char *name, const char *value)
{
	add_string(out, name);
	add_varint(out, TYPE_STRING);
	add_string(out, value);
}

static void add_number_item(struct evbuffer *out, const char *name, __u32 value)
{
	add_string(out, name);
	add_varint(out, TYPE_UINT32);
	add_varint(out, value);
}

static void write_frame(struct evbuffer *out, enum spop_frame_type type, __u64 stream, __u64 id,
                        struct evbuffer *payload)
{
	__u8 head[1 + sizeof(__be32) + MAX_VARINT + MAX_VARINT] = { type, 0, 0, 0, FLAG_FIN };
	size_t head_size = put_varint(put_varint(head + 1 + sizeof(__be32), stream), id) - head;
	size_t size = evbuffer_get_length(payload);
	__be32 length = htonl(head_size + size);

	evbuffer_add(out, &length, sizeof(length));
	evbuffer_add(out, head, head_size);
	if (size)
		evbuffer_add(out, evbuffer_pullup(payload, -1), size);
	evbuffer_drain(payload, size);
}

void spop_write_hello(struct evbuffer *out)
{
	struct evbuffer *items = evbuffer_new();

	add_text_item(items, "version", "2.0");
	add_text_item(items, "capabilities", "pipelining");
	add_number_item(items, "max-frame-size", SPOP_MAX_FRAME);
	write_frame(out, SPOP_AGENT_HELLO, 0, 0, items);
	evbuffer_free(items);
}

static const __u8 set_action[] = { ACTION_SET_VARIABLE, 3 /* arguments */, SCOPE_TRANSACTION };

void spop_set(struct evbuffer *actions, const char *name, const char *value)
{
	evbuffer_add(actions, set_action, sizeof(set_action));
	add_text_item(actions, name, value);
}

void spop_set_number(struct evbuffer *actions, const char *name, __u32 value)
{
	evbuffer_add(actions, set_action, sizeof(set_action));
	add_number_item(actions, name, value);
}

void spop_write_ack(struct evbuffer *out, const struct spop_frame *frame, struct evbuffer *actions)
{
	write_frame(out, SPOP_ACK, frame->stream, frame->id, actions);
}
