/* Other processes, by their ids. A function that answers yes or no with an int gives 1, 0 or a
 * negative errno. That a process has exited is never a failure. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <sys/types.h>

/* A pidfd. */
int process_open(pid_t pid);

/* Passes on the result of a call about the thread, but gives zero for an error which means that the
 * thread has exited. */
int process_unless_gone(pid_t thread, int result);

/* The thread is a thread group leader. */
int process_is_leader(pid_t thread);

/* In clock ticks of clock_now(), or zero if there is no such process. */
int process_start_time(pid_t pid, __u64 *start_time);

/* Allows for one tick, by which readers in two time namespaces may differ. */
int process_started_at(pid_t pid, __u64 start_time);

/* The process has the capability in the caller's user namespace. False if that is unknown. */
bool process_is_capable(pid_t pid, int capability);

/* Empties the calling thread's effective, permitted and inheritable sets. A failure sets errno. */
bool process_clear_capabilities(void);

/* The process's executable is the same file as the caller's. False if that is unknown. */
bool process_runs_this_program(pid_t pid);

/* The process runs sudo: a set-user-ID program of root's, by that name. False if that is unknown.
 */
bool process_runs_sudo(pid_t pid);

/* False if that is unknown. */
bool process_shares_pid_namespace(pid_t pid);

/* From the environment that the process started with. NULL if it is unset or unknown. The caller
 * frees it. */
char *process_variable(pid_t pid, const char *name);

struct credentials {
	pid_t pid; /* the thread group id, or zero if the thread has exited */
	pid_t parent;
	uid_t uid;
	gid_t gid;
	__u64 groups_hash;  /* equal for equal supplementary groups */
	__u64 capabilities; /* permitted, in this process's user namespace */
};

int process_credentials(pid_t thread, struct credentials *credentials);

/* The group is among the thread's supplementary groups. */
int process_has_group(pid_t thread, gid_t group);

struct process_file {
	pid_t pid;
	int fd;
	const char *target; /* the start of what its link in /proc points to */
};

/* Duplicates the descriptor into this process. -ENOENT means that it has been closed. */
int process_copy_file(const struct process_file *file);

/* See util/walk.h for the results. */
int process_each_file(pid_t pid, int (*visit)(const struct process_file *file, void *context),
                      void *context);
int process_each(int (*visit)(pid_t pid, void *context), void *context);
int process_each_thread(pid_t pid, int (*visit)(pid_t thread, void *context), void *context);
