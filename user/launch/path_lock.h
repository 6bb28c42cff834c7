/* Locks each component of a path, so that a sandbox cannot replace the file that it leads to.
 *
 * A mount point cannot be renamed or removed, so every component becomes one. Bind-mounting a
 * directory on itself would make renames across it fail with EXDEV. But the kernel refuses the
 * rename wherever in the namespace the mount is. So bind mounts of the directories are stacked in a
 * directory that is then masked, and each is the mount point of the next.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"
#include "util/table.h"

struct path_locks {
	struct table directories; /* a set of paths */
	bool as_root; /* the command could create what is missing in root's directories */
};

/* Locks the symbolic links on the way to `path`, which is absolute, and records the directories.
 * `real` gets the path without links, for the caller to free, or NULL if nothing is there. */
int path_locks_add(struct path_locks *locks, const char *path, char **real, struct error *error);

/* Locks the recorded directories. The last is locked only once the caller has masked
 * `hidden_dir`. */
int path_locks_apply(const struct path_locks *locks, const char *hidden_dir, struct error *error);

void path_locks_release(struct path_locks *locks); /* for AUTO() */
