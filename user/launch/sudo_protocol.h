/* The messages between a caller and the root process that it started through sudo. */
#pragma once

#include "launch/sudo.h"

/* Sends all of `caller` except its identity, which the receiver gets from SO_PEERCRED, and the
 * descriptors that the command may keep. */
int sudo_protocol_send(int channel, const struct sudo_caller *caller, struct error *error);

/* Reads from caller->channel, and may move it to another number. */
int sudo_protocol_receive(struct sudo_caller *caller, struct error *error);
