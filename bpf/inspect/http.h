/* Parses the host of every request in an HTTP/1 stream, and follows each body to its end to find
 * the next request. Anything that two servers might frame differently, as in request smuggling, is
 * invalid. This header also compiles for the host. */
#pragma once

#include "inspect/parser.h"

enum http_state {
	HTTP_IDLE,
	HTTP_METHOD,
	HTTP_TARGET,
	HTTP_ASTERISK,
	HTTP_SCHEME,
	HTTP_URI_HOST,
	HTTP_URI_PORT,
	HTTP_PATH,
	HTTP_VERSION,
	HTTP_LINE,
	HTTP_FIELD_NAME,
	HTTP_BEFORE_VALUE,
	HTTP_ANY_VALUE,
	HTTP_HOST,
	HTTP_HOST_PORT,
	HTTP_LENGTH,
	HTTP_CODING,
	HTTP_AFTER_VALUE,
	HTTP_BLANK_LINE,
	HTTP_CHUNK_SIZE,
	HTTP_CHUNK_EXTENSION,
	HTTP_CHUNK_QUOTED,
	HTTP_CHUNK_ESCAPED,
	HTTP_CHUNK_START,
	HTTP_CHUNK_END,
	HTTP_LINE_FEED,
};

/* The strings that the parser recognises. It compares them in lower case. */
enum http_token {
	TOKEN_HOST,
	TOKEN_CONTENT_LENGTH,
	TOKEN_TRANSFER_ENCODING,
	TOKEN_UPGRADE,
	TOKEN_CONNECT,
	TOKEN_CHUNKED,
	TOKEN_SCHEME,
	TOKEN_HTTP_1_0,
	TOKEN_HTTP_1_1,
	TOKEN_UPGRADE_REPLY,
	TOKEN_OTHER,
};

#define UPGRADE_REPLY "http/1.1 101"
#define UPGRADE_REPLY_SIZE (sizeof(UPGRADE_REPLY) - 1)

#define HTTP_WORD_SIZE 32
static const __u8 http_words[TOKEN_OTHER][HTTP_WORD_SIZE] = {
	[TOKEN_HOST] = "host",
	[TOKEN_CONTENT_LENGTH] = "content-length",
	[TOKEN_TRANSFER_ENCODING] = "transfer-encoding",
	[TOKEN_UPGRADE] = "upgrade",
	[TOKEN_CONNECT] = "connect",
	[TOKEN_CHUNKED] = "chunked",
	[TOKEN_SCHEME] = "http://",
	[TOKEN_HTTP_1_0] = "http/1.0",
	[TOKEN_HTTP_1_1] = "http/1.1",
	[TOKEN_UPGRADE_REPLY] = UPGRADE_REPLY,
};

#define HTTP_MAX_NUMBER (1ULL << 56)

struct http {
	__u64 number; /* a Content-Length or a chunk's size */
	union {
		char text[HTTP_WORD_SIZE];
		__u64 parts[HTTP_WORD_SIZE / 8];
	} word;
	__u16 seen; /* 1 << TOKEN_*, for each token seen in this request */
	__u8 word_length;
	__u8 state;
	__u8 after_line; /* the state that follows the line feed */
	__u8 field;
	__u8 in_trailer;
	__u8 reused; /* this is not the connection's first request */
};

#define SEEN(http, word) ((http)->seen >> (word) & 1)

INLINE bool http_is_token(__u8 byte)
{
	/* Bit sets of the ASCII characters that RFC 9110 allows in a token. */
	return byte < 128 && (byte < 64 ? 0x03ff6cfa00000000 : 0x57ffffffc7fffffe) >> byte % 64 & 1;
}

INLINE bool http_is_text(__u8 byte)
{
	return byte == '\t' || (byte >= ' ' && byte != 0x7f);
}

INLINE bool http_is_space(__u8 byte)
{
	return byte == ' ' || byte == '\t';
}

INLINE bool http_is_digit(__u8 byte)
{
	return byte >= '0' && byte <= '9';
}

INLINE enum step http_go_to(struct http *http, enum http_state state)
{
	__builtin_memset(&http->word, 0, sizeof(http->word));
	http->word_length = 0;
	http->state = state;
	return STEP_MORE;
}

/* Appends a byte to the current token. A token that is too long fills the buffer, and then matches
 * no known one. */
INLINE enum step http_add(struct http *http, __u8 byte)
{
	if (http->word_length < HTTP_WORD_SIZE)
		http->word.text[bounded(http->word_length++, HTTP_WORD_SIZE)] = lower_case(byte);
	return STEP_MORE;
}

INLINE bool http_word_is(const struct http *http, enum http_token word)
{
	__u64 parts[HTTP_WORD_SIZE / 8], difference = 0;

	__builtin_memcpy(parts, http_words[word], sizeof(parts));
	for (int i = 0; i < HTTP_WORD_SIZE / 8; i++)
		difference |= parts[i] ^ http->word.parts[i];
	return !difference;
}

INLINE enum step http_end_line(struct http *http, __u8 byte, enum http_state next)
{
	http->after_line = next;
	return byte == '\r' ? http_go_to(http, HTTP_LINE_FEED) : STEP_INVALID;
}

/* The request line */

INLINE enum step http_end_authority(struct http *http, struct parser_output *output, __u8 byte)
{
	if (byte != '/' && byte != '?' && byte != ' ')
		return STEP_INVALID;
	http_go_to(http, byte == ' ' ? HTTP_VERSION : HTTP_PATH);
	return name_finish(output) ? STEP_NAME : STEP_INVALID;
}

INLINE enum step http_target_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	switch (http->state) {
	case HTTP_ASTERISK:
		return byte == ' ' ? http_go_to(http, HTTP_VERSION) : STEP_INVALID;
	case HTTP_TARGET:
		if (byte == '/' || byte == '*')
			return http_go_to(http, byte == '/' ? HTTP_PATH : HTTP_ASTERISK);
		http->state = HTTP_SCHEME;
		/* fall through */
	case HTTP_SCHEME:
		http_add(http, byte);
		if (http->word_length < sizeof("http://") - 1)
			return STEP_MORE;
		name_start(output);
		http->seen |= 1 << TOKEN_SCHEME;
		return http_word_is(http, TOKEN_SCHEME) ? http_go_to(http, HTTP_URI_HOST)
		                                        : STEP_INVALID;
	case HTTP_URI_HOST:
		if (byte == ':')
			return http_go_to(http, HTTP_URI_PORT);
		if (!http_is_token(byte))
			return http_end_authority(http, output, byte);
		return name_add(output, byte) ? STEP_MORE : STEP_INVALID;
	case HTTP_URI_PORT:
		return http_is_digit(byte) ? STEP_MORE : http_end_authority(http, output, byte);
	default:
		if (byte == ' ')
			return http_go_to(http, HTTP_VERSION);
		return byte > ' ' && byte != 0x7f ? STEP_MORE : STEP_INVALID;
	}
}

INLINE enum step http_request_line_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	switch (http->state) {
	case HTTP_IDLE:
		if (!http_is_token(byte))
			return http_end_line(http, byte, HTTP_IDLE);
		*http = (struct http){ .state = HTTP_METHOD, .reused = http->seen != 0 };
		return http_add(http, byte);
	case HTTP_METHOD:
		if (http_is_token(byte))
			return http_add(http, byte);
		return byte == ' ' && !http_word_is(http, TOKEN_CONNECT)
		               ? http_go_to(http, HTTP_TARGET)
		               : STEP_INVALID;
	case HTTP_VERSION:
		if (byte > ' ' && http->word_length < sizeof("http/1.1") - 1)
			return http_add(http, byte);
		if (http_word_is(http, TOKEN_HTTP_1_1))
			http->seen |= 1 << TOKEN_HTTP_1_1;
		else if (!http_word_is(http, TOKEN_HTTP_1_0))
			return STEP_INVALID;
		return http_end_line(http, byte, HTTP_LINE);
	default:
		return http_target_byte(http, output, byte);
	}
}

/* Header and trailer fields */

INLINE enum step http_field_named(struct http *http)
{
	http->field = TOKEN_OTHER;
	for (int word = TOKEN_HOST; word <= TOKEN_UPGRADE; word++)
		if (http_word_is(http, word))
			http->field = word;
	if (http->field < TOKEN_UPGRADE && (SEEN(http, http->field) || http->in_trailer))
		return STEP_INVALID;
	http->seen |= 1 << http->field;
	return http_go_to(http, HTTP_BEFORE_VALUE);
}

INLINE enum step http_end_value(struct http *http, __u8 byte)
{
	return http_is_space(byte) ? http_go_to(http, HTTP_AFTER_VALUE)
	                           : http_end_line(http, byte, HTTP_LINE);
}

INLINE enum step http_host_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	bool literal = output->name.text[0] == '[';

	if (http->state == HTTP_HOST_PORT && http_is_digit(byte))
		return STEP_MORE;
	if (http->state == HTTP_HOST && byte == ':' && !literal)
		return http_go_to(http, HTTP_HOST_PORT);
	if (http->state == HTTP_HOST && byte > ' ')
		return name_add(output, byte) ? STEP_MORE : STEP_INVALID;
	if (http_end_value(http, byte) == STEP_INVALID || !name_finish(output))
		return STEP_INVALID;
	return SEEN(http, TOKEN_SCHEME) ? STEP_SAME_NAME : STEP_NAME;
}

/* Appends a digit to `number`. A non-zero `word_length` records that there has been one. */
INLINE enum step http_add_digit(struct http *http, __u32 base, __u32 digit)
{
	http->number = http->number * base + digit;
	http->word_length = 1;
	return http->number < HTTP_MAX_NUMBER ? STEP_MORE : STEP_INVALID;
}

INLINE void http_start_value(struct http *http, struct parser_output *output)
{
	if (http->field == TOKEN_HOST) {
		name_start(output);
		http->state = HTTP_HOST;
	} else if (http->field == TOKEN_CONTENT_LENGTH) {
		http->state = HTTP_LENGTH;
	} else {
		http->state = http->field == TOKEN_TRANSFER_ENCODING ? HTTP_CODING : HTTP_ANY_VALUE;
	}
}

INLINE enum step http_value_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	if (http->state == HTTP_BEFORE_VALUE) {
		if (http_is_space(byte))
			return STEP_MORE;
		http_start_value(http, output);
	}
	switch (http->state) {
	case HTTP_ANY_VALUE:
		return http_is_text(byte) ? STEP_MORE : http_end_line(http, byte, HTTP_LINE);
	case HTTP_LENGTH:
		if (http_is_digit(byte))
			return http_add_digit(http, 10, byte - '0');
		return http->word_length ? http_end_value(http, byte) : STEP_INVALID;
	case HTTP_CODING:
		if (http_is_token(byte))
			return http_add(http, byte);
		return http_word_is(http, TOKEN_CHUNKED) ? http_end_value(http, byte)
		                                         : STEP_INVALID;
	case HTTP_AFTER_VALUE:
		return http_end_value(http, byte);
	default:
		return http_host_byte(http, output, byte);
	}
}

INLINE enum step http_end_head(struct http *http, struct parser_output *output)
{
	bool chunked = SEEN(http, TOKEN_TRANSFER_ENCODING);

	if (http->in_trailer)
		return http_go_to(http, HTTP_IDLE);
	if (!SEEN(http, TOKEN_HOST) && !SEEN(http, TOKEN_SCHEME))
		return STEP_INVALID;
	if (chunked && (SEEN(http, TOKEN_CONTENT_LENGTH) || !SEEN(http, TOKEN_HTTP_1_1)))
		return STEP_INVALID;
	output->skip = http->number;
	http_go_to(http, chunked ? HTTP_CHUNK_SIZE : HTTP_IDLE);
	return SEEN(http, TOKEN_UPGRADE) ? STEP_UPGRADE : STEP_MORE;
}

INLINE enum step http_head_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	switch (http->state) {
	case HTTP_LINE:
		if (byte == '\r')
			return http_go_to(http, HTTP_BLANK_LINE);
		http->state = HTTP_FIELD_NAME;
		return http_is_token(byte) ? http_add(http, byte) : STEP_INVALID;
	case HTTP_FIELD_NAME:
		if (http_is_token(byte))
			return http_add(http, byte);
		return byte == ':' ? http_field_named(http) : STEP_INVALID;
	case HTTP_BLANK_LINE:
		return byte == '\n' ? http_end_head(http, output) : STEP_INVALID;
	default:
		return http_value_byte(http, output, byte);
	}
}

/* Chunked bodies */

INLINE enum step http_chunk_size_byte(struct http *http, __u8 byte)
{
	__u8 letter = lower_case(byte);

	if (http_is_digit(byte))
		return http_add_digit(http, 16, byte - '0');
	if (letter >= 'a' && letter <= 'f')
		return http_add_digit(http, 16, letter - 'a' + 10);
	if (!http->word_length || (byte != ';' && byte != '\r'))
		return STEP_INVALID;
	return http_go_to(http, byte == ';' ? HTTP_CHUNK_EXTENSION : HTTP_CHUNK_START);
}

/* Servers disagree on whether a line can end inside quotes. */
INLINE enum step http_chunk_extension_byte(struct http *http, __u8 byte)
{
	bool quoted = http->state == HTTP_CHUNK_QUOTED;

	if (!http_is_text(byte))
		return byte == '\r' && http->state == HTTP_CHUNK_EXTENSION
		               ? http_go_to(http, HTTP_CHUNK_START)
		               : STEP_INVALID;
	if (http->state == HTTP_CHUNK_ESCAPED)
		http->state = HTTP_CHUNK_QUOTED;
	else if (byte == '"')
		http->state = quoted ? HTTP_CHUNK_EXTENSION : HTTP_CHUNK_QUOTED;
	else if (byte == '\\' && quoted)
		http->state = HTTP_CHUNK_ESCAPED;
	return STEP_MORE;
}

INLINE enum step http_chunk_byte(struct http *http, struct parser_output *output, __u8 byte)
{
	switch (http->state) {
	case HTTP_CHUNK_SIZE:
		return http_chunk_size_byte(http, byte);
	case HTTP_CHUNK_EXTENSION:
	case HTTP_CHUNK_QUOTED:
	case HTTP_CHUNK_ESCAPED:
		return http_chunk_extension_byte(http, byte);
	case HTTP_CHUNK_START:
		output->skip = http->number;
		http->in_trailer = !http->number;
		http->number = 0;
		return byte == '\n'
		               ? http_go_to(http, http->in_trailer ? HTTP_LINE : HTTP_CHUNK_END)
		               : STEP_INVALID;
	default:
		return http_end_line(http, byte, HTTP_CHUNK_SIZE);
	}
}

INLINE enum step http_step(struct http *http, struct parser_output *output, __u8 byte)
{
	if (http->state == HTTP_LINE_FEED)
		return byte == '\n' ? http_go_to(http, http->after_line) : STEP_INVALID;
	if (http->state < HTTP_LINE)
		return http_request_line_byte(http, output, byte);
	if (http->state < HTTP_CHUNK_SIZE)
		return http_head_byte(http, output, byte);
	return http_chunk_byte(http, output, byte);
}
