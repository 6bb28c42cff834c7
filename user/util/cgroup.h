/* Cgroup v2 directories and the processes in them. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <sys/types.h>

#include "util/error.h"

/* Where the hierarchy is mounted, on unified and hybrid hosts alike. The caller frees paths. */
int cgroup_root(char **path, struct error *error);
int cgroup_of_process(pid_t pid, char **path, struct error *error);

/* Zero if there is no such cgroup. */
__u64 cgroup_id(const char *path);

/* Both are true for the cgroup itself too. */
bool cgroup_holds(const char *path, __u64 id);
bool cgroup_encloses(const char *outer, const char *inner);

/* Both visit the cgroup's descendants too, children first. They stop at, and return, the first
 * result that is not zero. */
int cgroup_each(const char *path, int (*visit)(const char *path, void *context), void *context);
int cgroup_each_thread(const char *path, int (*visit)(pid_t thread, void *context), void *context);

/* Kills all that is in the cgroup and removes it. -EBUSY means that some are still dying. */
int cgroup_destroy(const char *path);
