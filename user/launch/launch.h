/* Starts a command inside a cgroup, confined so that it cannot get out.
 *
 * The command is the child of a small init, which is the first process of new PID, mount and cgroup
 * namespaces and is created in the cgroup by CLONE_INTO_CGROUP. When init exits, the kernel kills
 * the rest. Init exits when the command or the launching process does.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

#include "launch/identity.h"
#include "launch/trust_files.h"

enum {
	EXIT_NOT_LAUNCHED = 125,
	EXIT_NOT_EXECUTABLE = 126,
	EXIT_NOT_FOUND = 127,
};

struct launch {
	char **argv;                   /* the tail of main()'s, which init overwrites */
	char **command, **environment; /* see words.h */
	const struct identity *identity;
	mode_t umask;
	sigset_t blocked;   /* the command's signal mask */
	bool job_control;   /* whether init reports the command's stops */
	const char *cgroup; /* its directory */
	const char **files; /* absolute paths that the command may read but not change */
	size_t file_count;
	json_t *directories; /* an array of those that are read-only with all below them; or NULL */
	json_t *hidden;      /* an array of files and folders that hold secrets; see hidden.h */
	struct trust_files trust; /* for paths()->trust; or empty */
	bool nested;              /* the command may make mount namespaces */
	bool *mount_ns_refused;   /* shared with init, which sets it; see launch_start() */
};

void launch_release(struct launch *launch); /* for AUTO() */

struct child {
	pid_t init;
	int channel;            /* readable when the command has stopped or ended */
	unsigned int continues; /* how many SIGCONTs it was sent */
};

/* Any failure to confine is printed, and ends init with EXIT_NOT_LAUNCHED before the command
 * exists. The caller has blocked signals_relayed(). This maps `mount_ns_refused`, for good. */
int launch_start(struct launch *launch, struct child *child, struct error *error);

void launch_signal(struct child *child, int signal);

/* Waits for the command to stop or end, and returns false if it ended. `signal` is what stopped it,
 * or 0 if it was sent SIGCONT since. No further stop is reported until it is sent one. */
bool launch_next_stop(const struct child *child, int *signal);

/* Ends whatever still runs and waits for that. Returns the command's status as a shell would. */
int launch_finish(struct child *child);

/* Whether this process was itself started by launch_start(). */
bool launch_is_inside(void);

/* Tries the namespaces and the seccomp filter in a child that then exits. */
int launch_probe(struct error *error);

/* A variable of the command's environment, or NULL. */
const char *launch_getenv(const struct launch *launch, const char *name);

/* The command's HOME, or "". */
const char *launch_home(const struct launch *launch);
