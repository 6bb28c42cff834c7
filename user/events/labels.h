/* A sandbox's labels, which are an object of strings. A selector is such an object too. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Adds KEY=VALUE, and makes the object if it is NULL. A second value for a key is -EINVAL. */
int labels_add(json_t **labels, const char *text, struct error *error);

/* Whether `labels` has every pair of the selector. Either may be NULL, which is empty. */
bool labels_match(const json_t *selector, const json_t *labels);
