/* Job control in the sandbox's init: it forwards signals, reports stops, and reaps children.
 *
 * The launcher sends signal numbers over the channel. With job control, init reports a stop of the
 * command, the launcher stops too, and it sends SIGCONT when it is continued. The shell signals the
 * whole process group meanwhile, so each side drops messages from the other that have become stale.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct stop_report {
	int signal;
	unsigned int continues; /* how many SIGCONTs init had received from the launcher */
};

struct job {
	pid_t command;
	int channel;
	int children; /* a signalfd for SIGCHLD */
	int listener; /* for filter_refuse(), or -1 */
	bool *mount_ns_refused;
	bool controlled;
	bool stop_reported; /* and not yet answered by SIGCONT */
	unsigned int continues;
};

/* Returns the status for init to exit with, once the command or the launcher has ended. */
int job_serve(struct job *job);
