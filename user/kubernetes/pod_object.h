/* What the agent keeps of a pod. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

json_t *pod_object_trim(const json_t *pod);

/* These take a trimmed pod. */
bool pod_object_is_locked_down(const json_t *pod);
bool pod_object_has_ended(const json_t *pod);

/* What lets the pod leave its hooks, or NULL. */
const char *pod_object_escape(const json_t *pod);
