/* Parses the SNI from a TLS ClientHello, which may span any number of records. The parser reads to
 * the end of the message, so that it can reject a second name. This header also compiles for the
 * host. */
#pragma once

#include "inspect/parser.h"

#define TLS_HANDSHAKE 22
#define TLS_MAJOR 3
#define TLS_RECORD_HEADER 5
#define TLS_MAX_RECORD 16384
#define TLS_CLIENT_HELLO 1
#define TLS_VERSION_AND_RANDOM 34
#define TLS_SERVER_NAME 0
#define TLS_HOST_NAME 0

/* The fields, in their order on the wire. */
enum hello_field {
	HELLO_TYPE,
	HELLO_LENGTH,
	HELLO_SESSION_LENGTH,
	HELLO_CIPHERS_LENGTH,
	HELLO_COMPRESSION_LENGTH,
	HELLO_EXTENSIONS_LENGTH,
	HELLO_EXTENSION, /* its type and length */
	HELLO_NAMES_LENGTH,
	HELLO_NAME_HEADER, /* its type and length */
	HELLO_NAME,
	HELLO_END,
};

struct hello {
	__u32 message_left; /* bytes left in the ClientHello, once its length is known */
	__u32 opaque_left;  /* bytes of no interest before the next field */
	__u32 names_left;   /* bytes left in the server_name extension */
	__u32 value;        /* the current field's value so far */
	__u16 record_left;
	__u8 header_read; /* bytes of a record's header */
	__u8 field;
	__u8 field_read;
	__u8 named;
	__u8 pad[2];
};

INLINE __u8 hello_field_size(enum hello_field field)
{
	switch (field) {
	case HELLO_CIPHERS_LENGTH:
	case HELLO_EXTENSIONS_LENGTH:
	case HELLO_NAMES_LENGTH:
		return 2;
	case HELLO_LENGTH:
	case HELLO_NAME_HEADER:
		return 3;
	case HELLO_EXTENSION:
		return 4;
	default:
		return 1;
	}
}

INLINE enum step hello_go_to(struct hello *hello, enum hello_field field, __u32 opaque)
{
	hello->field = field;
	hello->opaque_left = opaque;
	return opaque <= hello->message_left ? STEP_MORE : STEP_INVALID;
}

INLINE enum step hello_extension(struct hello *hello, __u32 type, __u32 length)
{
	if (type != TLS_SERVER_NAME)
		return hello_go_to(hello, HELLO_EXTENSION, length);
	if (hello->named || length > hello->message_left)
		return STEP_INVALID;
	hello->names_left = length;
	return hello_go_to(hello, HELLO_NAMES_LENGTH, 0);
}

INLINE enum step hello_field_done(struct hello *hello, struct parser_output *output, __u32 value)
{
	switch (hello->field) {
	case HELLO_TYPE:
		hello->message_left = hello_field_size(HELLO_LENGTH);
		return value == TLS_CLIENT_HELLO ? hello_go_to(hello, HELLO_LENGTH, 0)
		                                 : STEP_INVALID;
	case HELLO_LENGTH:
		hello->message_left = value;
		return hello_go_to(hello, HELLO_SESSION_LENGTH, TLS_VERSION_AND_RANDOM);
	case HELLO_SESSION_LENGTH:
	case HELLO_CIPHERS_LENGTH:
	case HELLO_COMPRESSION_LENGTH:
		return hello_go_to(hello, hello->field + 1, value);
	case HELLO_EXTENSIONS_LENGTH:
		return value == hello->message_left ? hello_go_to(hello, HELLO_EXTENSION, 0)
		                                    : STEP_INVALID;
	case HELLO_EXTENSION:
		return hello_extension(hello, value >> 16, value & 0xffff);
	case HELLO_NAMES_LENGTH:
		if (value + 2 != hello->names_left)
			return STEP_INVALID;
		hello->names_left = value;
		return hello_go_to(hello, HELLO_NAME_HEADER, 0);
	case HELLO_NAME_HEADER:
		/* One host name has to fill the list. */
		hello->names_left -= 3;
		if (value >> 16 != TLS_HOST_NAME || !value || value != hello->names_left)
			return STEP_INVALID;
		name_start(output);
		return hello_go_to(hello, HELLO_NAME, 0);
	case HELLO_NAME:
		if (!name_add(output, value))
			return STEP_INVALID;
		if (--hello->names_left)
			return STEP_MORE;
		hello->named = true;
		hello->field = HELLO_EXTENSION;
		return name_finish(output) ? STEP_NAME : STEP_INVALID;
	default:
		return STEP_INVALID;
	}
}

/* Skips the uninteresting bytes in this record except the last, so that the parser still sees the
 * end of each field and record. */
INLINE void hello_skip(struct hello *hello, struct parser_output *output)
{
	__u32 run =
		hello->opaque_left < hello->record_left ? hello->opaque_left : hello->record_left;

	if (run < 2)
		return;
	output->skip = --run;
	hello->opaque_left -= run;
	hello->record_left -= run;
	hello->message_left -= run;
}

INLINE enum step hello_message_byte(struct hello *hello, struct parser_output *output, __u8 byte)
{
	enum step step = STEP_MORE;

	hello->message_left--;
	if (hello->opaque_left) {
		hello->opaque_left--;
	} else {
		hello->value = hello->field_read ? hello->value << 8 | byte : byte;
		if (++hello->field_read == hello_field_size(hello->field)) {
			hello->field_read = 0;
			step = hello_field_done(hello, output, hello->value);
		}
	}
	if (step == STEP_INVALID)
		return step;
	if (hello->message_left) {
		hello_skip(hello, output);
		return step;
	}
	/* The rest of the record could only be a second message. */
	if (!hello->named || hello->field != HELLO_EXTENSION || hello->field_read ||
	    hello->record_left)
		return STEP_INVALID;
	hello->field = HELLO_END;
	return step == STEP_NAME ? step : STEP_DONE;
}

INLINE enum step hello_header_byte(struct hello *hello, __u8 byte)
{
	__u8 at = hello->header_read++;

	hello->record_left = hello->record_left << 8 | byte;
	if ((at == 0 && byte != TLS_HANDSHAKE) || (at == 1 && byte != TLS_MAJOR))
		return STEP_INVALID;
	if (at == TLS_RECORD_HEADER - 1 &&
	    (!hello->record_left || hello->record_left > TLS_MAX_RECORD))
		return STEP_INVALID;
	return STEP_MORE;
}

INLINE enum step hello_step(struct hello *hello, struct parser_output *output, __u8 byte)
{
	if (hello->header_read < TLS_RECORD_HEADER)
		return hello_header_byte(hello, byte);
	if (!--hello->record_left)
		hello->header_read = 0;
	return hello_message_byte(hello, output, byte);
}
