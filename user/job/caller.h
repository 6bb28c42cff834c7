/* The step that called `postern job`, as seen from behind sudo. */
#pragma once

#include <sys/types.h>

#include "util/error.h"

/* Runs the same command under sudo, in this process. Returns only on failure. */
int caller_exec_sudo(char **argv, struct error *error);

/* A process in the step's cgroup. PAM may have moved sudo, and so this process, to another. */
pid_t caller_pid(void);

/* A variable of the step's, which sudo may have removed; or NULL. The caller frees it. */
char *caller_variable(const char *name);

/* Opens a file for writing, with the rights of the step's user. */
int caller_open(const char *path, int flags, struct error *error);
