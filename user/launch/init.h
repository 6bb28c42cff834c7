/* The first process of a sandbox: it confines itself and starts the command. */
#pragma once

#include "launch/launch.h"

#define INIT_NAME "sandbox-init"

/* `channel` leads to the launcher; see job.h. Returns the status to exit with. */
int init_main(const struct launch *launch, int channel);
