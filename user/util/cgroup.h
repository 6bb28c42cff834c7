/* Cgroup v2 directories and the processes in them. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* Where the hierarchy is mounted, on unified and hybrid hosts alike. The caller frees paths. */
int cgroup_root(char **path, struct error *error);
int cgroup_of_process(pid_t pid, char **path, struct error *error);

/* Succeeds with an id of zero if there is no such cgroup. */
int cgroup_id(const char *path, __u64 *id);

/* Whether the cgroup with that id is the one at `path`, or for the second, that one or a
 * descendant: 1, 0 or a negative errno. */
int cgroup_has_id(const char *path, __u64 id);
int cgroup_holds(const char *path, __u64 id);

/* A descriptor, or a negative errno: -ESTALE if the cgroup has been removed. */
int cgroup_open_by_id(__u64 id);

/* Whether something, such as a socket, still refers to a descendant that has been removed: 1, 0 or
 * a negative errno. */
int cgroup_has_dying_descendants(const char *path);

/* Compares paths only. True for the cgroup itself too. */
bool cgroup_encloses(const char *outer, const char *inner);

/* Both visit the cgroup's descendants too, children first. See util/walk.h for the results.
 * -ENAMETOOLONG means that the only failure was a descendant whose path exceeds PATH_MAX. */
int cgroup_each(const char *path, int (*visit)(const char *path, void *context), void *context);
int cgroup_each_thread(const char *path, int (*visit)(pid_t thread, void *context), void *context);

/* Kills the cgroup's processes and removes it. -EBUSY means that some have not exited yet. */
int cgroup_destroy(const char *path);
