/* The state of one connection's name check, and the results of inspecting a TCP segment. This
 * header also compiles for the host. */
#pragma once

#include "inspect/hello.h"
#include "inspect/http.h"

enum tcp_flag {
	TCP_FIN = 0x01,
	TCP_SYN = 0x02,
	TCP_RST = 0x04,
	TCP_ACK = 0x10,
	TCP_URG = 0x20,
};

struct segment {
	__u32 sequence, acknowledged;
	__u32 offset, size; /* of the payload, in the byte source */
	__u8 flags;
	__u8 pad[3];
};

enum inspect_result {
	INSPECT_INVALID, /* the stream has no valid name; this result is final */
	INSPECT_GAP,     /* earlier bytes are missing: drop the segment, and TCP retransmits */
	INSPECT_OK,      /* the whole segment has been inspected */
	INSPECT_NAME,    /* evaluate the name, then inspect the same segment again */
	INSPECT_DONE,    /* nothing more needs inspecting */
};

#define WINDOW_SIZE 64

/* All zeros until the SYN. */
struct inspection {
	struct parser_output output;
	__u64 name; /* hash of the last complete name */
	union {
		struct hello hello;
		struct http http;
	};
	__u32 next;  /* the sequence number of the first byte that has not been inspected */
	__u32 reply; /* the sequence number at which the upgrade reply is expected */
	__u8 started;
	__u8 check;          /* TLS or HTTP, by the stream's first byte */
	__u8 result;         /* for the current segment */
	__u8 over;           /* `result` is final */
	__u8 awaiting_reply; /* the client has requested an upgrade */
	__u8 reply_matched;  /* bytes of UPGRADE_REPLY received so far */

	/* The position in the current segment, and a buffer of its bytes. These are not on the
	 * stack, where the verifier would track each value that they can take. */
	__u8 window_at, window_end;
	__u32 at, end;
	__u8 window[WINDOW_SIZE];
};
ASSERT_SIZE(struct inspection, 416);
