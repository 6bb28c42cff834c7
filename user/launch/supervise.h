/* Supervises a running command: relays signals to it, stops when it stops, and records its
 * events. */
#pragma once

#include "client/session.h"
#include "launch/launch.h"
#include "launch/sudo.h"

/* Launches the command and returns when nothing of it is left, with its status as a shell would
 * give it, or a negative errno. The relayed signals stay blocked, so that none cuts short the log
 * or the summary. */
int supervise(struct launch *launch, struct session *session, const struct sudo_caller *caller,
              struct error *error);
