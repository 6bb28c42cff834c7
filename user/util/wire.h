/* Building the IP packets that the daemon injects. Each function returns the length, and `out` has
 * room for WIRE_HEADROOM and the payload. */
#pragma once

#include <stddef.h>

#include "shared/postern.h"

#define WIRE_HEADROOM 60

size_t wire_datagram(__u8 *out, const struct endpoint *from, const struct endpoint *to,
                     const void *payload, size_t size);
size_t wire_reset(__u8 *out, const struct endpoint *from, const struct endpoint *to,
                  __u32 sequence);

/* An ICMP error that says "administratively prohibited" of the quoted packet. */
size_t wire_prohibited(__u8 *out, const struct address *from, const struct address *to,
                       const void *quote, size_t size);
