#include "kubernetes/splitter.h"

#include <string.h>
#include <sys/param.h>

#define ITEM_DEPTH 2 /* in an array, in the list's object */

static void append(struct splitter_text *text, const char *bytes, size_t size)
{
	if (text->size + size > text->capacity) {
		text->capacity = MAX(2 * text->capacity, 4096);
		text->bytes = xrealloc(text->bytes, text->capacity);
	}
	memcpy(text->bytes + text->size, bytes, size);
	text->size += size;
}

static void text_clear(struct splitter_text *text)
{
	free(text->bytes);
	*text = (struct splitter_text){ 0 };
}

static json_t *parse(const struct splitter_text *text)
{
	return text->size ? json_loadb(text->bytes, text->size, JSON_DECODE_INT_AS_REAL, NULL)
	                  : NULL;
}

static struct splitter_text *destination(struct splitter *splitter)
{
	return splitter->in_object ? &splitter->object : &splitter->envelope;
}

static void keep(struct splitter *splitter, char byte)
{
	if (splitter->depth <= SPLITTER_MAX_DEPTH)
		append(destination(splitter), &byte, 1);
}

static void read_string_byte(struct splitter *splitter, char byte)
{
	struct splitter_text *text = destination(splitter);
	size_t digits = strlen("0000");

	keep(splitter, byte);
	if (splitter->escaped)
		splitter->escape_zeros = byte == 'u';
	else if (splitter->escape_zeros)
		splitter->escape_zeros = byte == '0' ? splitter->escape_zeros + 1 : 0;
	if (splitter->escape_zeros > digits) {
		splitter->escape_zeros = 0;
		if (splitter->depth <= SPLITTER_MAX_DEPTH)
			memcpy(text->bytes + text->size - digits, "fffd", digits);
	}
	splitter->in_string = splitter->escaped || byte != '"';
	splitter->escaped = !splitter->escaped && byte == '\\';
}

static bool end_object(struct splitter *splitter)
{
	AUTO_JSON json_t *object = parse(&splitter->object);

	splitter->in_object = false;
	text_clear(&splitter->object);
	if (object)
		splitter->take(splitter->context, object);
	return object;
}

static bool is_between_objects(const struct splitter *splitter)
{
	return !splitter->in_object && (!splitter->is_list || splitter->in_items);
}

static bool read_byte(struct splitter *splitter, char byte)
{
	if (is_between_objects(splitter)) {
		if (byte && strchr(" \t\r\n,", byte))
			return true;
		if (byte == '{')
			splitter->in_object = true;
		else if (byte == ']' && splitter->in_items)
			splitter->in_items = false;
		else
			return false;
	}
	if (byte == '{' || byte == '[') {
		if (splitter->depth++ == SPLITTER_MAX_DEPTH)
			append(destination(splitter), "null", strlen("null"));
		if (!splitter->in_object && byte == '[' && splitter->depth == ITEM_DEPTH)
			splitter->in_items = true;
	}
	keep(splitter, byte);
	splitter->in_string = byte == '"';
	if (byte != '}' && byte != ']')
		return true;
	if (!splitter->depth)
		return false;
	splitter->depth--;
	if (splitter->in_object && splitter->depth == (splitter->is_list ? ITEM_DEPTH : 0))
		return end_object(splitter);
	return true;
}

bool splitter_feed(struct splitter *splitter, const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++) {
		if (destination(splitter)->size >= SPLITTER_MAX_OBJECT)
			return false;
		if (splitter->in_string)
			read_string_byte(splitter, bytes[i]);
		else if (!read_byte(splitter, bytes[i]))
			return false;
	}
	return true;
}

json_t *splitter_envelope(const struct splitter *splitter)
{
	return splitter->depth ? NULL : parse(&splitter->envelope);
}

void splitter_clear(struct splitter *splitter)
{
	text_clear(&splitter->object);
	text_clear(&splitter->envelope);
	*splitter = (struct splitter){ .is_list = splitter->is_list,
		                       .take = splitter->take,
		                       .context = splitter->context };
}
