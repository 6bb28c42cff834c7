/* SPOP, the protocol in which HAProxy asks an agent about a request: see doc/SPOE.txt in HAProxy's
 * source. Only what an agent needs is here. */
#pragma once

#include <event2/buffer.h>
#include <linux/types.h>
#include <stdbool.h>

/* HAProxy's buffer size, less the frame's length. A request's head has to fit. */
#define SPOP_MAX_FRAME (65536 - 4)

enum spop_frame_type {
	SPOP_HAPROXY_HELLO = 1,
	SPOP_NOTIFY = 3,
	SPOP_AGENT_HELLO = 101,
	SPOP_ACK = 103,
};

/* Part of a frame. It has no terminator. */
struct bytes {
	const char *at;
	size_t size;
};

/* The values of its message are in the order that haproxy.c configures. */
struct spop_frame {
	__u8 type;
	__u64 stream, id;
	struct bytes source; /* an address, of 4 or 16 bytes */
	struct bytes method, url;
	struct bytes headers; /* for spop_next_header() */
};

/* Takes a frame without its length. False if it is malformed. */
bool spop_parse(struct bytes bytes, struct spop_frame *frame);

/* Takes the first header off a list. Returns 1, 0 after the last, or -1 if it is malformed. */
int spop_next_header(struct bytes *headers, struct bytes *name, struct bytes *value);

void spop_write_hello(struct evbuffer *out);

/* Adds to an answer's actions the setting of a variable of the request. */
void spop_set(struct evbuffer *actions, const char *name, const char *value);
void spop_set_number(struct evbuffer *actions, const char *name, __u32 value);

/* Answers the frame, and empties `actions`. */
void spop_write_ack(struct evbuffer *out, const struct spop_frame *frame, struct evbuffer *actions);
