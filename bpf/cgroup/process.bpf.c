/* Identifies the current process, by its ids in the daemon's PID namespace. */
#include "common.h"

#include <bpf/bpf_core_read.h>

/* CO-RE definitions with only the fields that are read. libbpf relocates them to the running
 * kernel's offsets. */
#define RELOCATED __attribute__((preserve_access_index))

struct upid {
	int nr;
	struct pid_namespace *ns;
} RELOCATED;

struct pid {
	unsigned int level;
	struct upid numbers[1];
} RELOCATED;

struct task_struct {
	int pid, tgid;
	struct task_struct *group_leader;
	struct pid *thread_pid;
} RELOCATED;

/* Set by the loader. Lockdown in confidentiality mode withholds bpf_probe_read_kernel, and the
 * verifier accepts a call to it only in code that a constant makes unreachable. */
const volatile bool can_read_kernel;

/* Returns the id in the PID namespace at `level`, or zero if it is unknown, and stores that
 * namespace. A process has an id at each level from the initial namespace down to its own. */
static __u32 pid_nr_at_level(const struct pid *pid, __u32 level, __u64 *namespace)
{
	struct {
		int nr;
		__u64 ns;
	} number = { 0 };

	if (can_read_kernel && level <= pid->level)
		bpf_probe_read_kernel(&number, sizeof(number),
		                      (const char *)pid + bpf_core_field_offset(pid->numbers) +
		                              level * sizeof(number));
	*namespace = number.ns;
	return number.nr;
}

GLOBAL int process_identify(struct process *process)
{
	const struct task_struct *task = bpf_get_current_task_btf();
	const struct settings *shared = settings_get();
	__u64 namespace = 0;

	if (!process || !shared)
		return 0;
	process->uid = bpf_get_current_uid_gid();
	bpf_get_current_comm(process->comm, sizeof(process->comm));
	process->pid = task->tgid;
	process->tid = task->pid;
	if (!shared->pid_level)
		return 0;

	process->pid = process->tid =
		pid_nr_at_level(task->thread_pid, shared->pid_level, &namespace);
	if (namespace != shared->pid_namespace)
		process->pid = process->tid = 0;
	else if (task->pid != task->tgid)
		process->pid = pid_nr_at_level(task->group_leader->thread_pid, shared->pid_level,
		                               &namespace);
	return 0;
}

/* The daemon runs this program once, to record its own PID namespace in `settings`. */
SEC("syscall")
int postern_locate(void *nothing __attribute__((unused)))
{
	const struct task_struct *task = bpf_get_current_task_btf();
	struct settings *shared = settings_get();

	if (!shared)
		return 1;
	shared->pid_level = task->thread_pid->level;
	pid_nr_at_level(task->thread_pid, shared->pid_level, &shared->pid_namespace);
	return 0;
}
