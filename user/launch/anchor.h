/* Keeps a path meaning what it means now, so that a sandbox cannot put its own file there.
 *
 * A name that is a mount point cannot be renamed or removed, so every step of the path becomes
 * one. Mounting a directory on itself would make renames across it fail with EXDEV. But the kernel
 * refuses wherever in the namespace the mount lies, so copies of the directories are stacked in a
 * place that is then hidden, each the mount point of the next.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"
#include "util/table.h"

struct anchors {
	struct table directories; /* each path to itself */
	bool as_root; /* the command could create what is missing in root's directories */
};

/* Fixes the symbolic links on the way to `path`, which is absolute, and notes the directories.
 * `real` gets the path without links, for the caller to free, or NULL if nothing is there. */
int anchors_add(struct anchors *anchors, const char *path, char **real, struct error *error);

/* Fixes the directories. The last of them is fixed only once the caller has covered `stash`. */
int anchors_stack(const struct anchors *anchors, const char *stash, struct error *error);

void anchors_release(struct anchors *anchors); /* for AUTO() */
