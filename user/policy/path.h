/* The path of a request, decoded, and the patterns that match it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* A decoded path holds no control bytes, which leaves these free to mark what is no plain text. */
#define PATH_ENCODED_SLASH '\1'
#define PATH_STAR '\2' /* only in a pattern */

#define PATH_MAX_PATTERN 1024

/* Decodes `length` bytes into `decoded`, which has room for one more. Returns NULL, or a constant
 * phrase that says why servers may read the path in two ways. */
const char *path_decode(const char *text, size_t length, bool pattern, char *decoded);

/* Decodes the valid escapes in place, and copies the others. Returns the new length. */
size_t path_unescape(char *text, size_t length);

/* The canonical spelling of a decoded path or pattern, in ASCII. The caller frees it. */
char *path_encode(const char *decoded, size_t length);

/* Takes a decoded pattern of at most PATH_MAX_PATTERN bytes, and a decoded path. A `loose` match,
 * which is for `deny`, ignores letter case and a final slash in the pattern, and reads each encoded
 * slash both as a slash and as an ordinary character. */
bool path_matches(const char *pattern, const char *path, size_t length, bool loose);

static inline bool path_is_slash(char byte)
{
	return byte == '/' || byte == PATH_ENCODED_SLASH;
}
