/* Asserts what the name check finds in a stream. Including this includes cmocka. */
#pragma once

#include "support/conversation.h"
#include "support/policies.h"

/* The stream presents `names`, each followed by a space, and ends in `result`: whole, split at
 * every offset, with any part of it in the SYN, byte by byte, and over bad networks. */
void assert_stream(const char *label, const void *stream, size_t size, const char *names,
                   enum inspect_result result);
