/* One node's entries in the policies' status.unguarded. That is a map, so a merge patch changes
 * them and leaves those of other nodes alone. */
#pragma once

#include "util/alloc.h"

/* `pods` has { "reason": TEXT, "policies": [KEY] } by the key of each of the node's unguarded
 * pods. Gives the patch for the policy's status, or NULL if it needs none. */
json_t *unguarded_patch(const json_t *policy, const char *node, json_t *pods);
