/* A TCP connection as the name check sees it, in whatever segments a test chooses. */
#pragma once

#include "inspect/inspection.h"

struct conversation {
	struct inspection inspection;
	const __u8 *stream;         /* all that the client will send */
	__u32 syn;                  /* its first sequence number */
	__u32 heard;                /* how many of the server's bytes it acknowledges */
	enum inspect_result latest; /* of its latest segment */
	size_t names_length;
	char names[8192]; /* those that were up for a verdict, each followed by a space */
};

/* Sends nothing, not even the SYN. */
void conversation_start(struct conversation *conversation, const void *stream, __u32 syn);

/* Sends the stream's bytes from `from` up to `to`, and allows every name in them. */
enum inspect_result conversation_send(struct conversation *conversation, size_t from, size_t to,
                                      __u8 flags);

/* The server sends `text`, which starts at `offset` in its stream. */
void conversation_reply(struct conversation *conversation, size_t offset, const char *text,
                        __u8 flags);

/* Starts, and sends the SYN and then the stream in one segment. */
void conversation_whole(struct conversation *conversation, const void *stream, size_t size);

/* The same over a bad network, which the seed decides: segments of any size, SYN data, overlapping
 * retransmissions, gaps, and sequence numbers that wrap. False if a gap was misjudged. */
bool conversation_scattered(struct conversation *conversation, const void *stream, size_t size,
                            unsigned seed);

/* Whether both found the same names, and came to the same end at the same byte. */
bool conversation_equal(const struct conversation *one, const struct conversation *other);
