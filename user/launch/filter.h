/* A seccomp filter for the few system calls that would bypass the cgroup hooks or the mounts. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Applies to this process and all that it starts. Sets no_new_privs.
 *
 * Unless `nested`, a call that makes a mount namespace waits for filter_refuse() on `listener`.
 * That is -1 if an outer filter has the one listener that the kernel allows; the call then just
 * fails. */
int filter_install(bool nested, int *listener, struct error *error);

/* Fails the waiting call with EPERM. */
void filter_refuse(int listener);

/* Puts the host's abstract Unix sockets, which no mount can hide, out of reach. It needs Landlock
 * on Linux 6.12, and no_new_privs. */
int filter_abstract_sockets(void);
