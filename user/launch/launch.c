#include "launch/launch.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/filter.h"
#include "launch/init.h"
#include "launch/job.h"
#include "launch/words.h"
#include "util/child.h"
#include "util/file.h"

/* Like fork(). With a `cgroup` of -1, the child stays in this process's. */
static pid_t fork_into(int cgroup)
{
	struct clone_args arguments = {
		.flags = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWCGROUP,
		.exit_signal = SIGCHLD,
	};

	if (cgroup >= 0) {
		arguments.flags |= CLONE_INTO_CGROUP;
		arguments.cgroup = cgroup;
	}
	return syscall(SYS_clone3, &arguments, sizeof(arguments));
}

int launch_start(struct launch *launch, struct child *child, struct error *error)
{
	AUTO_CLOSE int cgroup = open(launch->cgroup, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int ends[2];

	if (cgroup < 0)
		return fail(error, errno, "cannot open the cgroup %s: %m", launch->cgroup);
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		return fail(error, errno, "cannot make a socket pair: %m");

	AUTO_CLOSE int ours = ends[0];
	AUTO_CLOSE int theirs = ends[1];

	void *shared =
		mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (shared == MAP_FAILED)
		return fail(error, errno, "cannot share memory with the sandbox's init: %m");
	launch->mount_ns_refused = shared;
	child->init = fork_into(cgroup);
	if (child->init < 0)
		return fail(error, errno,
		            "cannot start a process in new namespaces in %s: %m; "
		            "'postern doctor' says what is missing",
		            launch->cgroup);
	if (!child->init)
		_exit(init_main(launch, theirs));
	child->channel = take_fd(&ours);
	return 0;
}

void launch_release(struct launch *launch)
{
	words_release(&launch->command);
	words_release(&launch->environment);
	json_decref(launch->directories);
	json_decref(launch->hidden);
	trust_files_release(&launch->trust);
}

void launch_signal(struct child *child, int signal)
{
	if (send(child->channel, &signal, sizeof(signal), MSG_NOSIGNAL | MSG_DONTWAIT) > 0)
		child->continues += signal == SIGCONT;
}

bool launch_next_stop(const struct child *child, int *signal)
{
	struct stop_report report;

	if (TEMP_FAILURE_RETRY(recv(child->channel, &report, sizeof(report), 0)) != sizeof(report))
		return false;
	*signal = report.continues == child->continues ? report.signal : 0;
	return true;
}

int launch_finish(struct child *child)
{
	int status;

	close(take_fd(&child->channel));
	if (TEMP_FAILURE_RETRY(waitpid(child->init, &status, 0)) < 0)
		return EXIT_NOT_LAUNCHED;
	return child_status(status);
}

bool launch_is_inside(void)
{
	AUTO_FREE char *name = NULL;

	return !file_read("/proc/1/comm", 64, &name, NULL) && !strcmp(name, INIT_NAME "\n");
}

int launch_probe(struct error *error)
{
	pid_t child = fork_into(-1);
	int status;

	if (child < 0)
		return fail(error, errno, "cannot make PID, mount and cgroup namespaces: %m");
	if (!child)
		_exit(filter_install(false, &(int){ -1 }, error) ? 1 : 0);
	if (waitpid(child, &status, 0) < 0 || status)
		return fail(error, ENOSYS, "cannot install a seccomp filter");
	return 0;
}

const char *launch_getenv(const struct launch *launch, const char *name)
{
	return environment_get(launch->environment, name);
}

const char *launch_home(const struct launch *launch)
{
	return launch->identity->home ?: launch_getenv(launch, "HOME") ?: "";
}
