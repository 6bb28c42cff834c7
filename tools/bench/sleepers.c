/* Keeps cgroups populated. For each path on its input it starts a process that sleeps in that
 * cgroup, and prints the process's id. When the input ends, it kills them all and waits for them.
 *
 * It is linked statically and does not exec, so that ten thousand take little memory.
 */
#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_SLEEPERS (1 << 15)

/* CLONE_INTO_CGROUP saves the RCU grace period that a write to cgroup.procs can wait for. */
static pid_t start_sleeper(const char *path)
{
	int cgroup = open(path, O_RDONLY | O_DIRECTORY);
	struct clone_args how = { .flags = CLONE_INTO_CGROUP,
		                  .exit_signal = SIGCHLD,
		                  .cgroup = cgroup };
	pid_t pid = cgroup < 0 ? -1 : syscall(SYS_clone3, &how, sizeof(how));

	if (pid < 0)
		err(1, "cannot start a process in %s", path);
	close(cgroup);
	if (pid)
		return pid;
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	pause();
	_exit(0);
}

int main(void)
{
	static pid_t sleepers[MAX_SLEEPERS];
	char path[PATH_MAX];
	size_t count = 0;

	while (count < MAX_SLEEPERS && fgets(path, sizeof(path), stdin)) {
		path[strcspn(path, "\n")] = '\0';
		sleepers[count] = start_sleeper(path);
		dprintf(STDOUT_FILENO, "%d\n", sleepers[count++]);
	}
	while (count--) {
		kill(sleepers[count], SIGKILL);
		waitpid(sleepers[count], NULL, 0);
	}
	return 0;
}
