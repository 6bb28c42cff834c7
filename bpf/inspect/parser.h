/* What the TLS and HTTP parsers share. Each is a state machine that takes one byte at a time, so a
 * stream may be split anywhere and have any length. This header also compiles for the host. */
#pragma once

#include "shared/portable.h"
#include "shared/postern.h"

/* What a parser returns for each byte. */
enum step {
	STEP_MORE,
	STEP_NAME,      /* the name is complete */
	STEP_SAME_NAME, /* the name is complete, and must equal the previous one */
	STEP_UPGRADE,   /* the server may now switch protocols */
	STEP_DONE,
	STEP_INVALID,
};

/* The name that a parser has read so far, and how far its caller may skip ahead. */
struct parser_output {
	union name name;
	__u64 skip; /* the parser need not see this many of the next bytes */
	__u32 length;
	__u32 complete; /* the whole name has been read */
};

INLINE __u8 lower_case(__u8 byte)
{
	return byte >= 'A' && byte <= 'Z' ? byte + ('a' - 'A') : byte;
}

INLINE void name_start(struct parser_output *output)
{
	__builtin_memset(&output->name, 0, sizeof(output->name));
	output->length = output->complete = 0;
}

/* Appends a byte. Bytes that are invalid in a host name are kept: they match no rule, and the event
 * shows them. */
INLINE bool name_add(struct parser_output *output, __u8 byte)
{
	if (!byte || output->length > NAME_MAX_LENGTH)
		return false;
	output->name.text[bounded(output->length++, NAME_SIZE)] = lower_case(byte);
	return true;
}

INLINE bool name_finish(struct parser_output *output)
{
	char *last = &output->name.text[bounded(output->length - 1, NAME_SIZE)];

	if (*last == '.')
		*last = '\0';
	output->complete = true;
	return output->name.text[0];
}
