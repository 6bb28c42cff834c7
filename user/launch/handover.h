/* The messages between a caller and the root process that it started through sudo. */
#pragma once

#include "launch/sudo.h"

/* Sends all of `caller` but its identity, which the kernel vouches for, and with it the descriptors
 * that the command may keep. */
int handover_send(int channel, const struct sudo_caller *caller, struct error *error);

/* Reads from caller->channel, and may move it to another number. */
int handover_receive(struct sudo_caller *caller, struct error *error);
