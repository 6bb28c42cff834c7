/* Looks for a label in a container's image, in the engine's own store. Engines merge an image's
 * labels into the container's, and do not record which came from where. */
#pragma once

#include "container/container.h"

/* Returns 1 if the image may have given the container that label, 0 if it cannot have, or a
 * negative errno if the image cannot be read. */
int image_has_label(const struct container *container, const char *key, const json_t *value,
                    struct error *error);
