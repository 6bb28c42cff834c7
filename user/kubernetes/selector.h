/* Kubernetes label selectors. NULL and {} select everything. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* `name` is the selector's key, for the message. */
int selector_check(const json_t *selector, const char *name, struct error *error);

/* A malformed requirement counts as met, since a pod that is not selected is not guarded. */
bool selector_matches(const json_t *selector, const json_t *labels);
