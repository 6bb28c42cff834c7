/* Reads and changes an OCI runtime's JSON: a bundle's config.json, or the process of an `exec`. */
#pragma once

#include "util/error.h"

/* Limits and seccomp masks have numbers that jansson cannot hold. These two carry them through as
 * strings. The caller frees the text. */
int spec_load(const char *path, json_t **spec, struct error *error);
NOT_NULL char *spec_to_text(const json_t *spec);

/* A list of strings as launch/words.h has them, and back. */
NOT_NULL char **spec_get_words(const json_t *object, const char *key);
void spec_set_words(json_t *object, const char *key, char *const *words);

/* Applies text_swapped() to every string inside. */
void spec_swap(json_t *json, const json_t *swaps);

/* An O_PATH descriptor for a path as the container will see it, or -1. It looks in the root folder
 * and in bind mounts, and no symbolic link leads out of either. */
int spec_open(const json_t *config, const char *bundle, const char *path);
