/* Base64 with padding. The caller frees each result. */
#pragma once

#include "util/alloc.h"

NOT_NULL char *base64_encode(const void *bytes, size_t size);

/* NULL if the text is not base64. A NUL follows the bytes. */
void *base64_decode(const char *text, size_t *size);
