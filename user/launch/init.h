/* The first process of a sandbox: it confines itself, starts the command, and reaps. */
#pragma once

#include "launch/launch.h"

#define INIT_NAME "sandbox-init"

/* Each message on `channel` is a signal's number: inwards, one to deliver; outwards, the one that
 * stopped the command. Returns the status to exit with. */
int init_main(const struct launch *launch, int channel);
