/* Other processes, by their ids. */
#pragma once

#include <linux/types.h>
#include <stdbool.h>
#include <sys/types.h>

/* A descriptor that becomes readable when the process ends. */
int process_open(pid_t pid);

/* In clock ticks of clock_now(), or zero if there is no such process. */
__u64 process_start_time(pid_t pid);

/* Allows for one tick, by which readers in two time namespaces may differ. */
bool process_started_at(pid_t pid, __u64 start_time);

/* It has the capability in this process's user namespace, not just in one of its own. */
bool process_is_capable(pid_t pid, int capability);

/* Its executable is the same file as this process's. */
bool process_runs_this_program(pid_t pid);

struct credentials {
	pid_t pid; /* of the process that the thread is in */
	uid_t uid;
	gid_t gid;
	__u64 capabilities; /* permitted, in this process's user namespace */
};

bool process_credentials(pid_t thread, struct credentials *credentials);

/* Among its supplementary groups. */
bool process_has_group(pid_t thread, gid_t group);

struct process_file {
	pid_t pid;
	int fd;
	const char *target; /* of its link in /proc */
};

void process_each_file(pid_t pid, void (*visit)(const struct process_file *file, void *context),
                       void *context);

/* Both stop at, and return, the first result that is not zero. */
int process_each(int (*visit)(pid_t pid, void *context), void *context);
int process_each_thread(pid_t pid, int (*visit)(pid_t thread, void *context), void *context);
