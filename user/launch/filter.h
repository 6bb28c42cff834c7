/* A seccomp filter for the few system calls that would bypass the cgroup hooks or the mounts. */
#pragma once

#include "util/error.h"

/* Applies to this process and all that it starts. Sets no_new_privs. */
int filter_install(struct error *error);

/* Puts the host's abstract Unix sockets, which no mount can hide, out of reach. It needs Landlock
 * on Linux 6.12, and no_new_privs. */
int filter_abstract_sockets(void);
