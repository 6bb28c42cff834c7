/* Text from a sandbox or a user, made safe for JSON and for terminals. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* A copy in which control characters (newlines too), bidirectional overrides and bytes that are
 * not UTF-8 are spelled \xNN. */
NOT_NULL char *text_printable(const char *text);

/* A JSON string of any bytes: those that are not UTF-8 are spelled \xNN. NULL gives NULL, which
 * json_pack's "o*" leaves out. */
json_t *text_json(const char *text);

/* A copy that is cut short past `limit` bytes, between characters, and then ends in "...". */
NOT_NULL char *text_clipped(const char *text, size_t limit);

/* A copy that a POSIX shell reads as one word. */
NOT_NULL char *text_shell_word(const char *text);

bool text_starts_with(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* The string under `key`, or NULL. */
const char *json_text(const json_t *object, const char *key);

/* Is that string `value`? */
bool json_says(const json_t *object, const char *key, const char *value);
