/* Resolves a path one component at a time, as the kernel would, and shows each to the caller. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#include "util/error.h"

struct path_step {
	char *path; /* free of symbolic links, unless this step is one */
	int fd;     /* O_PATH, opened through the parent's, so no rename can redirect the walk */
	struct stat info;
	struct path_step *parent; /* NULL for the root */
};

typedef int path_visitor(const struct path_step *step, void *context, struct error *error);

/* Visits each directory, link and file that `path`, which is absolute, passes below the root, and
 * stops at the first failure. `last` gets the step that the path leads to; after -ENOENT, that is
 * the directory that lacks the next name. The caller releases it in any case. */
int path_walk(const char *path, path_visitor *visit, void *context, struct path_step **last,
              struct error *error);

void path_step_release(struct path_step **step); /* for AUTO() */

/* These two look at the owner and mode alone, and count any group as the user's. */
bool path_may_write(const struct path_step *step, uid_t user);
bool path_may_rename(const struct path_step *step, uid_t user);
