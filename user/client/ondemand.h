/* Starting a daemon when none listens. */
#pragma once

#include "util/error.h"

/* Waits for the lock that covers a daemon's start and its idle exit. Returns a descriptor, which
 * holds the lock until it is closed. */
int ondemand_lock(struct error *error);

/* Starts a daemon that shares nothing with this process, and returns once it listens. */
int ondemand_start(struct error *error);
