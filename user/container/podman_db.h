/* Podman's stored settings for a container, from its SQLite database. `podman inspect` cannot be
 * used during a start, since Podman holds the container's lock. */
#pragma once

#include "container/container.h"

/* Notes the container's --add-host entries, search list and resolver. A Podman with no such
 * database, or without this container in it, gives none. */
int podman_db_read(struct container *container, const char *bundle, struct error *error);
