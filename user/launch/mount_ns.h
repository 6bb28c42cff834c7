/* The command's mount namespace: the host's files, with the ways out of the sandbox masked. */
#pragma once

#include "launch/launch.h"

/* Rearranges the mounts. The caller is root, in the sandbox's own mount, PID and cgroup namespaces.
 * It must change directory afterwards, since its old one may lie under something hidden. */
int mount_ns_set_up(const struct launch *launch, struct error *error);
