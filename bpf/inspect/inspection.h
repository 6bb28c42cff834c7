/* The state of one connection's name check, and what inspecting a TCP segment can find. */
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
	INSPECT_INVALID, /* for good */
	INSPECT_GAP,  /* earlier bytes have not been seen: drop it, and TCP will send them first */
	INSPECT_OK,   /* all of it has been inspected */
	INSPECT_NAME, /* judge the name, then inspect the same segment again */
	INSPECT_DONE, /* nothing more needs inspecting */
};

#define WINDOW_SIZE 64

/* All zeros until the SYN. */
struct inspection {
	struct parser_output output;
	__u64 name; /* the hash of the last complete one */
	union {
		struct hello hello;
		struct http http;
	};
	__u32 next;  /* the sequence number of the first byte that has not been inspected */
	__u32 reply; /* where the server's answer to an upgrade is expected */
	__u8 started;
	__u8 check;    /* told by the first byte */
	__u8 result;   /* of the segment at hand */
	__u8 over;     /* the finding is final */
	__u8 awaiting; /* an upgrade has been asked for */
	__u8 agreed;   /* bytes of the server's agreement that have come */

	/* The segment at hand. These are here, not on the stack, to keep the verifier from
	 * following each value that they can take. */
	__u8 window_at, window_end;
	__u32 at, end;
	__u8 window[WINDOW_SIZE];
};
ASSERT_SIZE(struct inspection, 416);
