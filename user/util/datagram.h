/* Building a UDP datagram with its IP header. */
#pragma once

#include <stddef.h>

#include "postern.h"

#define DATAGRAM_HEADROOM 48

/* `out` has room for DATAGRAM_HEADROOM and the payload. Returns the length. */
size_t datagram_build(__u8 *out, const struct endpoint *from, const struct endpoint *to,
                      const void *payload, size_t size);
