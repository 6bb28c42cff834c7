/* Cuts a watch or a list into its objects as the bytes arrive. A server's watch cache ignores
 * `limit`, so a whole list may be too large to hold.
 *
 * Tenants write these objects, and one that jansson refused would stall the watch for everybody.
 * So NUL becomes U+FFFD, what is nested too deeply becomes null, and every number is a real. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* etcd stores 1.5 MiB by default, and JSON may spell a byte with six. */
#define SPLITTER_MAX_OBJECT (16 << 20)
#define SPLITTER_MAX_DEPTH 64

struct splitter_text {
	char *bytes;
	size_t size, capacity;
};

/* Set the first three, and zero the rest. */
struct splitter {
	bool is_list;
	void (*take)(void *context, const json_t *object); /* an event, or an item of the list */
	void *context;

	struct splitter_text object, envelope;
	size_t depth;
	bool in_items, in_object, in_string, escaped;
	unsigned escape_zeros; /* 1 after \u, and one more for each 0 that follows */
};

/* False if the stream is malformed, or an object is too large. */
bool splitter_feed(struct splitter *splitter, const char *bytes, size_t size);

/* At the end of a list: all of it but its items. NULL if it was cut short. */
json_t *splitter_envelope(const struct splitter *splitter);

/* Makes it ready for another stream. */
void splitter_clear(struct splitter *splitter);
