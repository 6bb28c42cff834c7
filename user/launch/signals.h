/* Signals, for a process that stands in for a command. */
#pragma once

#include <signal.h>

/* Those that people and terminals send to a command. */
void signals_relayed(sigset_t *set);

/* Stops this process as `signal` stopped the command, so that the shell sees its job stop.
 * Returns once it is continued. */
void signals_stop_like(int signal);
