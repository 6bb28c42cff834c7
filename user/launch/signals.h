/* Signal handling for a process that relays signals to a command. It keeps those signals
 * blocked. */
#pragma once

#include <signal.h>
#include <stdbool.h>

/* Fills `set` with the relayed signals: those that users and terminals send to a command. */
void signals_relayed(sigset_t *set);

/* Whether the signal is SIGTSTP, SIGTTIN or SIGTTOU. */
bool signals_is_stop(int signal);

/* Dequeues the signal, and returns whether it was pending. `info` may be NULL. */
bool signals_take(int signal, siginfo_t *info);

void signals_discard_relayed(void);
void signals_discard_job_control(void); /* the stops and SIGCONT */

/* Stops this process as `signal` stopped the command, so that the shell sees its job stop.
 * Returns once it is continued, and has taken that SIGCONT. Returns false at once if it cannot
 * stop: it ignores the signal, or no shell is in charge of its process group. */
bool signals_stop_like(int signal);

/* Whether a child has run since waitpid() last found it stopped. It may have stopped anew. */
bool signals_was_continued(pid_t child);
