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
int mounts_read_of(pid_t pid, struct mounts *mounts); /* another process's, from its root */
void mounts_release(struct mounts *mounts);           /* for AUTO() */

/* The mount that `path` lies on, or NULL if there is no such file. */
int mounts_find(const struct mounts *mounts, const char *path, const struct mount_entry **found);

/* The name under which `other` shows the file at `path`, which lies on `home` and has no symbolic
 * links; NULL if `other` does not show it. The caller frees it. */
int mounts_alias(const struct mount_entry *home, const char *path, const struct mount_entry *other,
                 char **alias);

/* 1, 0 or a negative errno. A missing file is no failure. Symbolic links are followed. */
int path_is_same_file(const char *one, const char *other);

/* What follows `directory` in `path`, so "" or "/..."; NULL if `path` lies elsewhere. */
const char *path_below(const char *path, const char *directory);
