/* The name check: finds the TLS SNI or the HTTP Host in a TCP stream. It feeds the bytes to a
 * parser exactly once and in order, however they are segmented, retransmitted or dropped. This
 * header also compiles for the host. */
#pragma once

#include "inspect/inspection.h"
#include "shared/siphash.h"

/* The file that includes this header defines the source of bytes. `size` is 1 to WINDOW_SIZE. */
struct source;
static bool source_read(const struct source *source, __u32 offset, __u8 *out, __u32 size);

struct scan {
	struct inspection *inspection;
	const struct source *source;
	const struct segment *segment;
	const __u64 *key;
};

INLINE bool window_fill(struct inspection *inspection, const struct source *source)
{
	__u32 left = inspection->end - inspection->at;

	inspection->window_at = 0;
	inspection->window_end = left < WINDOW_SIZE ? left : WINDOW_SIZE;
	return source_read(source, inspection->at, inspection->window, inspection->window_end);
}

INLINE void scan_skip(struct inspection *inspection)
{
	__u32 left = inspection->end - inspection->at;
	__u32 run = inspection->output.skip < left ? inspection->output.skip : left;

	inspection->output.skip -= run;
	inspection->at += run;
	inspection->window_at = run < WINDOW_SIZE ? inspection->window_at + run : WINDOW_SIZE;
}

/* Whether the byte can start a WebSocket frame but not an HTTP request. */
INLINE bool starts_websocket_frame(__u8 byte)
{
	return byte == 0x01 || byte == 0x02 || byte > 0x80;
}

INLINE enum step scan_byte(struct inspection *inspection)
{
	__u8 byte = inspection->window[bounded(inspection->window_at++, WINDOW_SIZE)];

	inspection->at++;
	if (!inspection->check)
		inspection->check = byte == TLS_HANDSHAKE ? CHECK_TLS : CHECK_HTTP;
	if (inspection->check == CHECK_TLS)
		return hello_step(&inspection->hello, &inspection->output, byte);

	if (inspection->http.state == HTTP_IDLE) {
		if (inspection->reply_matched == UPGRADE_REPLY_SIZE && starts_websocket_frame(byte))
			return STEP_DONE;
		/* Another request means that the upgrade did not happen. */
		inspection->awaiting_reply = inspection->reply_matched = 0;
	}
	return http_step(&inspection->http, &inspection->output, byte);
}

INLINE void inspection_end(struct inspection *inspection, enum inspect_result result)
{
	inspection->over = true;
	inspection->result = result;
}

/* Hashes a complete name. One that equals the previous name needs no second verdict. */
INLINE void scan_name(struct inspection *inspection, const __u64 key[2], bool must_repeat)
{
	__u64 before = inspection->name;

	inspection->name = siphash_name(key, &inspection->output.name);
	if (inspection->name != before && must_repeat)
		inspection_end(inspection, INSPECT_INVALID);
	else if (inspection->name != before)
		inspection->result = INSPECT_NAME;
}

static long scan_step(__u32 turn, void *context)
{
	const struct scan *scan = context;
	struct inspection *inspection = scan->inspection;
	enum step step = STEP_INVALID;

	(void)turn;
	if (inspection->output.skip)
		scan_skip(inspection);
	if (inspection->at == inspection->end)
		return REPEAT_STOP;
	if (inspection->window_at < inspection->window_end || window_fill(inspection, scan->source))
		step = scan_byte(inspection);

	if (step == STEP_NAME || step == STEP_SAME_NAME) {
		scan_name(inspection, scan->key, step == STEP_SAME_NAME);
	} else if (step == STEP_UPGRADE) {
		inspection->reply = scan->segment->acknowledged;
		inspection->reply_matched = 0;
		inspection->awaiting_reply = true;
	} else if (step != STEP_MORE) {
		inspection_end(inspection, step == STEP_DONE ? INSPECT_DONE : INSPECT_INVALID);
	}
	return inspection->result == INSPECT_OK ? REPEAT_AGAIN : REPEAT_STOP;
}

/* Whether the name check is over. Responses are not parsed, so after the first request an apparent
 * "HTTP/1.1 101" may be part of an earlier response's body. In that case scan_byte() also waits for
 * a WebSocket frame, on which an HTTP server would close the connection. */
INLINE bool inspection_is_done(const struct inspection *inspection)
{
	if (inspection->check == CHECK_TLS)
		return inspection->hello.field == HELLO_END;
	return inspection->reply_matched == UPGRADE_REPLY_SIZE && !inspection->http.reused;
}

/* The sequence number of the payload's first byte. */
INLINE __u32 segment_first(const struct segment *segment)
{
	return segment->sequence + !!(segment->flags & TCP_SYN);
}

/* Steps over a gap in the sequence numbers if the parser would skip those bytes anyway, as in a
 * body. They may then arrive in any order. */
INLINE bool inspection_skip_gap(struct inspection *inspection, __u32 gap)
{
	if (gap > inspection->output.skip)
		return false;
	inspection->output.skip -= gap;
	inspection->next += gap;
	return true;
}

/* Inspects a segment from the sandbox. Only INSPECT_OK and INSPECT_DONE let it leave. */
INLINE enum inspect_result inspect(struct inspection *inspection, const struct source *source,
                                   const struct segment *segment, const __u64 key[2])
{
	__u32 first = segment_first(segment);

	if (!inspection->started && segment->flags & TCP_SYN) {
		inspection->started = true;
		inspection->next = first;
	}
	if (!inspection->over && inspection_is_done(inspection))
		inspection_end(inspection, INSPECT_DONE);
	/* The server would take an urgent byte out of the stream that was inspected. */
	if (!inspection->over && (!inspection->started || segment->flags & TCP_URG))
		inspection_end(inspection, INSPECT_INVALID);
	if (inspection->over)
		return inspection->result;

	if (!segment->size)
		return INSPECT_OK;
	if ((__s32)(inspection->next - first) < 0 &&
	    !inspection_skip_gap(inspection, first - inspection->next))
		return INSPECT_GAP;

	struct scan scan = { inspection, source, segment, key };
	__u32 seen = inspection->next - first;

	if (seen >= segment->size)
		return INSPECT_OK;

	inspection->at = segment->offset + seen;
	inspection->end = segment->offset + segment->size;
	inspection->window_at = inspection->window_end = 0;
	inspection->result = INSPECT_OK;
	repeat(segment->size - seen, scan_step, &scan);
	inspection->next = first + (inspection->at - segment->offset);
	if (inspection->result == INSPECT_OK && inspection->at != inspection->end)
		inspection_end(inspection, INSPECT_INVALID);
	return inspection->result;
}

/* Looks in a segment from the server for the "HTTP/1.1 101" that accepts an upgrade. It must be the
 * first thing that the server sends after the request. */
INLINE void inspect_reply(struct inspection *inspection, const struct source *source,
                          const struct segment *segment)
{
	__u32 first = segment_first(segment);

	/* A request sent with the SYN (TCP Fast Open) had no ACK number to locate the reply. */
	if (segment->flags & TCP_SYN && !inspection->http.reused)
		inspection->reply = first;

	__u32 known = inspection->reply + inspection->reply_matched - first;

	if (!inspection->awaiting_reply || known >= segment->size)
		return;
	for (__u32 i = 0; i < UPGRADE_REPLY_SIZE && known + i < segment->size; i++) {
		__u8 byte = 0;

		if (!source_read(source, segment->offset + known + i, &byte, 1) ||
		    lower_case(byte) != http_words[TOKEN_UPGRADE_REPLY][bounded(
						inspection->reply_matched, HTTP_WORD_SIZE)] ||
		    ++inspection->reply_matched == UPGRADE_REPLY_SIZE) {
			inspection->awaiting_reply = false;
			return;
		}
	}
}
