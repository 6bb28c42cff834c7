/* The seccomp filter: the few system calls that lead around the cgroup hooks or the mounts. */
#pragma once

#include "util/error.h"

/* Applies to this process and all that it starts. Sets no_new_privs. */
int filter_install(struct error *error);
