/* Podman's stored settings for a container, from its SQLite or BoltDB database. `podman inspect`
 * cannot be used during a start, since Podman holds the container's lock. */
#pragma once

#include "util/error.h"

/* Gives libpod's ContainerConfig and ContainerState. Returns -ENOENT if no database beside the
 * bundle has the container. */
int podman_db_read(const char *id, const char *bundle, json_t **config, json_t **state,
                   struct error *error);
