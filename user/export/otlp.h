/* Events as OTLP log records, in the protocol's JSON encoding. docs/export.md has the mapping. */
#pragma once

#include <linux/types.h>

#include "util/alloc.h"

/* An ExportLogsServiceRequest with `count` of the array's events, from `first` on. `resource` is an
 * object of strings, and `now` is in nanoseconds since 1970. */
json_t *otlp_request(const json_t *events, size_t first, size_t count, json_t *resource, __u64 now);
