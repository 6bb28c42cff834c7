/* Init's care of the running command: it passes signals on, reports stops, and reaps.
 *
 * The launcher sends signal numbers over the channel. With job control, init answers a stop of the
 * command with a report, the launcher stops too, and it sends SIGCONT when it wakes. The shell
 * signals the whole group meanwhile, so each side drops what the other sent too late to be true.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct stop_report {
	int signal;
	unsigned int continues; /* how many SIGCONTs init had had from the launcher */
};

struct job {
	pid_t command;
	int channel;
	int children; /* a signalfd for SIGCHLD */
	bool controlled;
	bool stop_reported; /* and not yet answered by SIGCONT */
	unsigned int continues;
};

/* Returns the status for init to exit with, once the command or the launcher has ended. */
int job_serve(struct job *job);
