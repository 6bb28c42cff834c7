/* Which of the caller's descriptors a command may keep.
 *
 * A socket stays in the cgroup that made it, so the hooks never see an inherited one. A directory
 * stays in the mount namespace that opened it, so it leads to all that the sandbox hides.
 */
#pragma once

#include "util/error.h"

/* Opens /dev/null, close-on-exec, on any of 0, 1 and 2 that is closed, so that no file of Postern's
 * gets that number. */
void descriptors_reserve_standard(void);

/* Fails if standard input, output or error is something that the command may not keep. */
int descriptors_check_standard(struct error *error);

/* Lists the descriptors above 2 that the command may keep, in rising order. The caller frees the
 * array. */
int descriptors_list(int **fds, size_t *count, struct error *error);

/* Closes all the others above 2, except `keep_fd`. */
int descriptors_close_others(int keep_fd, struct error *error);
