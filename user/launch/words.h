/* Commands and environments, as arrays that end with NULL and own their strings. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* Inside a longer text, a shorter value than this is more likely an accident than a secret. */
#define WORDS_MIN_PART 8

NOT_NULL char **words_copy(char *const *words);
void words_release(char ***words); /* for AUTO() */

/* `swaps` is { OLD: NEW }. Each OLD of at least WORDS_MIN_PART bytes gives way to its NEW, and
 * where two begin at one place, the longer. The caller frees the result. */
NOT_NULL char *text_swapped(const char *text, const json_t *swaps);
void words_swap(char **words, const json_t *swaps);

/* The same in the values of variables, where a whole value may be of any length. */
void environment_swap(char **environment, const json_t *swaps);

const char *environment_get(char *const *environment, const char *name);

/* Leaves one variable of that name, or with a NULL value, none. */
void environment_set(char ***environment, const char *name, const char *value);

/* `variables` is { NAME: text, or null to remove it }, or NULL. */
void environment_update(char ***environment, const json_t *variables);

/* { NAME: null } for each variable that is about a client's proxy. */
json_t *environment_proxies(char *const *environment);
