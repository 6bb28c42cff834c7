/* What a command sees of the host's files: all of them, less the ways out of its sandbox. */
#pragma once

#include "launch/launch.h"

/* Rearranges the mounts. The caller is root, in the sandbox's own mount, PID and cgroup namespaces.
 * It must change directory afterwards, since its old one may lie under something hidden. */
int view_build(const struct launch *launch, struct error *error);
