/* Feeds a connection's bytes to a parser exactly once and in order, however they are segmented,
 * retransmitted or dropped. For the kernel and the host. */
#pragma once

#include "inspect/inspection.h"
#include "shared/siphash.h"

/* Whoever includes this file defines where bytes come from. `size` is 1 to WINDOW_SIZE. */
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

/* Of the bytes that can open a WebSocket frame, those that cannot open a request. */
INLINE bool opens_frame(__u8 byte)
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
		if (inspection->agreed == AGREEMENT_SIZE && opens_frame(byte))
			return STEP_DONE;
		/* Another request means that the upgrade did not happen. */
		inspection->awaiting = inspection->agreed = 0;
	}
	return http_step(&inspection->http, &inspection->output, byte);
}

INLINE void inspection_end(struct inspection *inspection, enum inspect_result result)
{
	inspection->over = true;
	inspection->result = result;
}

/* A name that equals the one before needs no second verdict. */
INLINE void scan_name(struct inspection *inspection, const __u64 key[2], bool must_repeat)
{
	__u64 before = inspection->name;

	inspection->name = siphash_name(key, &inspection->output.name);
	if (inspection->name != before && must_repeat)
		inspection_end(inspection, INSPECT_INVALID);
	else if (inspection->name != before)
		inspection->result = INSPECT_NAME;
}

static long scan_on(__u32 turn, void *context)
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
		inspection->agreed = 0;
		inspection->awaiting = true;
	} else if (step != STEP_MORE) {
		inspection_end(inspection, step == STEP_DONE ? INSPECT_DONE : INSPECT_INVALID);
	}
	return inspection->result == INSPECT_OK ? REPEAT_AGAIN : REPEAT_STOP;
}

/* Responses are not followed, so after the first request, what looks like an agreement may be part
 * of an earlier body. Then scan_byte() waits for a frame, which would end an HTTP connection. */
INLINE bool inspection_is_done(const struct inspection *inspection)
{
	if (inspection->check == CHECK_TLS)
		return inspection->hello.field == HELLO_END;
	return inspection->agreed == AGREEMENT_SIZE && !inspection->http.reused;
}

/* The sequence number of the payload's first byte. */
INLINE __u32 segment_first(const struct segment *segment)
{
	return segment->sequence + !!(segment->flags & TCP_SYN);
}

/* Bytes that the parser would not read, such as a body's, may come in any order. */
INLINE bool inspection_leap(struct inspection *inspection, __u32 gap)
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
	    !inspection_leap(inspection, first - inspection->next))
		return INSPECT_GAP;

	struct scan scan = { inspection, source, segment, key };
	__u32 seen = inspection->next - first;

	if (seen >= segment->size)
		return INSPECT_OK;

	inspection->at = segment->offset + seen;
	inspection->end = segment->offset + segment->size;
	inspection->window_at = inspection->window_end = 0;
	inspection->result = INSPECT_OK;
	repeat(segment->size - seen, scan_on, &scan);
	inspection->next = first + (inspection->at - segment->offset);
	if (inspection->result == INSPECT_OK && inspection->at != inspection->end)
		inspection_end(inspection, INSPECT_INVALID);
	return inspection->result;
}

/* Looks at a segment from the server, for its agreement to an upgrade. That has to be the very next
 * thing that it says after the request. */
INLINE void inspect_reply(struct inspection *inspection, const struct source *source,
                          const struct segment *segment)
{
	__u32 first = segment_first(segment);

	/* A request that was sent with the SYN acknowledged nothing. */
	if (segment->flags & TCP_SYN && !inspection->http.reused)
		inspection->reply = first;

	__u32 known = inspection->reply + inspection->agreed - first;

	if (!inspection->awaiting || known >= segment->size)
		return;
	for (__u32 i = 0; i < AGREEMENT_SIZE && known + i < segment->size; i++) {
		__u8 byte = 0;

		if (!source_read(source, segment->offset + known + i, &byte, 1) ||
		    lower_case(byte) != http_words[TOKEN_AGREEMENT]
		                                  [bounded(inspection->agreed, HTTP_WORD_SIZE)] ||
		    ++inspection->agreed == AGREEMENT_SIZE) {
			inspection->awaiting = false;
			return;
		}
	}
}
