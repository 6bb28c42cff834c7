/* The mount operations that set up a sandbox's file system. Each changes the current mount
 * namespace, which must be the sandbox's own. */
#pragma once

#include <stdint.h>

#include "util/error.h"

/* Mounts `source` on `target`, following a final symbolic link in neither. `flags` is 0 or
 * AT_RECURSIVE, and `attributes` are MOUNT_ATTR_* to add to the top mount. */
int mount_bind(const char *source, const char *target, unsigned int flags, uint64_t attributes,
               struct error *error);

/* Adds MOUNT_ATTR_* to the mount at `path` and all below it. */
int mount_restrict(const char *path, uint64_t attributes, struct error *error);

/* Mounts an empty, writable tmpfs. */
int mount_writable_tmpfs(const char *path, struct error *error);

/* The same, with room for that many bytes. */
int mount_tmpfs_for(const char *path, size_t size, struct error *error);

/* Masks `path`, if it exists, with an empty directory or a file that cannot be opened. */
int mount_mask(const char *path, struct error *error);
