/* The mounts that a sandbox's view of the files is made of. Each changes the current mount
 * namespace, which must be the sandbox's own. */
#pragma once

#include <stdint.h>

#include "util/error.h"

/* Mounts `source` on `target`, following a final symbolic link in neither. `flags` is 0 or
 * AT_RECURSIVE, and `attributes` are MOUNT_ATTR_* to add to the top mount. */
int cover_bind(const char *source, const char *target, unsigned int flags, uint64_t attributes,
               struct error *error);

/* Adds MOUNT_ATTR_* to the mount at `path` and all below it. */
int cover_restrict(const char *path, uint64_t attributes, struct error *error);

/* An empty, writable tmpfs. */
int cover_scratch(const char *path, struct error *error);

/* Puts an empty directory or a dead file over `path`, if that exists. */
int cover_hide(const char *path, struct error *error);
