/* The mounts of this process's mount namespace. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

struct mount_entry {
	unsigned long long id;
	dev_t device;
	const char *root;  /* the directory of the file system that is mounted */
	const char *point; /* where it is mounted */
	const char *type;
};

struct mounts {
	struct mount_entry *entries;
	size_t count;
	char *text; /* holds the entries' strings */
};

int mounts_read(struct mounts *mounts, struct error *error);
void mounts_release(struct mounts *mounts); /* for AUTO() */

/* The mount that `path` lies on, or NULL. */
const struct mount_entry *mounts_find(const struct mounts *mounts, const char *path);

/* The name under which `other` shows the file at `path`, which lies on `home` and has no symbolic
 * links; NULL if `other` does not show it. The caller frees it. */
char *mounts_alias(const struct mount_entry *home, const char *path,
                   const struct mount_entry *other);

/* What follows `directory` in `path`, so "" or "/..."; NULL if `path` lies elsewhere. */
const char *path_below(const char *path, const char *directory);
