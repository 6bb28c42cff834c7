/* Tells whether the command of a `run` can have written a file.
 *
 * A read-only mount is not proof enough. It is gone once the file is replaced by rename. And from a
 * mount namespace of its own the command can move a mount point to where no mount covers it, write
 * there if the kernel lets it, and move it back.
 *
 * So `run` puts a one-shot inotify watch on all that it mounts read-only, and on each component of
 * the paths there. The kernel removes such a watch when its inode is moved or deleted, so an inode
 * that still has one has stayed in place. `run` holds the watches, so they outlive any daemon; the
 * daemon borrows the descriptor for each reload.
 */
#pragma once

#include <sys/types.h>

#include "util/error.h"

struct file_guard {
	int inotify;
	uid_t user; /* the command's */
	/* Watch descriptors count up. The read-only paths' come first, then the components'. */
	int last_read_only, last_component;
};

/* `read_only` is an array of the files and directories that the command will see read-only. */
int file_guard_start(struct file_guard *guard, uid_t user, const json_t *read_only,
                     struct error *error);

/* Fails with -EINVAL if the command can have chosen the text at `path`. Call it after reading. */
int file_guard_check(const struct file_guard *guard, const char *path, struct error *error);

/* Describes the guard to another process. */
json_t *file_guard_to_json(const struct file_guard *guard);

/* Copies the guard of the process `pidfd`, which described it as `json`. */
int file_guard_borrow(struct file_guard *guard, int pidfd, json_t *json, struct error *error);

void file_guard_release(struct file_guard *guard); /* for AUTO() */
