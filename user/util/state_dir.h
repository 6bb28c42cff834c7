/* The state directory, and the two locks that let only one daemon at a time use it. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

/* Makes the state directory and the log directory, unless they exist. */
int state_dir_make(struct error *error);

/* Each lock function returns a descriptor, which holds the lock until it is closed. */

/*
 * The start lock keeps a daemon's start apart from another's start or idle exit. A client holds it
 * from finding no daemon until it has connected to a new one. Without `wait`, returns -EWOULDBLOCK
 * if another process holds it.
 */
int state_dir_lock_start(bool wait, struct error *error);

/*
 * The daemon lock is held for as long as a daemon runs. A service daemon stops an on-demand one
 * with SIGTERM, and takes its lock.
 */
int state_dir_lock_daemon(bool on_demand, struct error *error);
