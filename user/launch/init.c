#include "launch/init.h"

#include <errno.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launch/descriptors.h"
#include "launch/filter.h"
#include "launch/job.h"
#include "launch/mount_ns.h"
#include "launch/signals.h"
#include "util/paths.h"

static int block_abstract_bus(const struct launch *launch, struct error *error)
{
	const char *bus = launch_getenv(launch, "DBUS_SESSION_BUS_ADDRESS");

	if (bus && strstr(bus, "abstract=") && filter_abstract_sockets())
		return fail(
			error, ENOSYS,
			"the session bus is on an abstract socket, which only Landlock on Linux "
			"6.12 or later can hide; unset DBUS_SESSION_BUS_ADDRESS to run with it "
			"in reach");
	return 0;
}

static int confine(const struct launch *launch, int channel, int *listener, struct error *error)
{
	AUTO_FREE char *directory = getcwd(NULL, 0);

	if (!directory)
		return fail(error, errno, "cannot find the working directory: %m");
	umask(0);

	int result = descriptors_close_others(channel, error) ?: mount_ns_set_up(launch, error);

	if (result)
		return result;

	/* chdir() is tried before and after dropping privileges: some directories allow only root,
	 * and on FUSE and NFS some allow only the user. */
	bool entered = !chdir(directory);

	result = identity_assume(launch->identity, launch->nested, error);
	if (result)
		return result;
	if (!entered && chdir(directory) < 0)
		return fail(error, errno, "cannot enter %s inside the sandbox: %m", directory);
	if (launch->trust.count && access(paths()->trust, R_OK | X_OK) < 0)
		return fail(
			error, errno,
			"the command could not read the certificates in %s: %m; set POSTERN_DIR "
			"to a place that its user can reach",
			paths()->trust);
	/* A change of user resets both settings. If the parent has died already, init sees its
	 * channel close. */
	if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
		return fail(error, errno, "cannot shield the sandbox's init: %m");
	return filter_install(launch->nested, listener, error) ?: block_abstract_bus(launch, error);
}

/* execvp() says EACCES for a missing command too, if it could not search a directory of PATH. */
static bool is_on_path(const char *name)
{
	AUTO_FREE char *path = xstrdup(getenv("PATH") ?: "/bin:/usr/bin");

	for (char *rest = path, *directory; (directory = strsep(&rest, ":"));) {
		AUTO_FREE char *file = xasprintf("%s/%s", *directory ? directory : ".", name);

		if (!access(file, F_OK))
			return true;
	}
	return false;
}

static int execute(const struct launch *launch)
{
	const struct identity *user = launch->identity;
	const char *name = launch->command[0];

	environ = launch->environment;
	if (user->name) {
		setenv("HOME", user->home, true);
		setenv("USER", user->name, true);
		setenv("LOGNAME", user->name, true);
	}
	umask(launch->umask);
	sigprocmask(SIG_SETMASK, &launch->blocked, NULL);
	execvp(name, launch->command);

	int code = errno;

	if (!strchr(name, '/') && !is_on_path(name)) {
		complain("%s: command not found", name);
		return EXIT_NOT_FOUND;
	}
	complain("cannot run %s: %s", name, strerror(code));
	return code == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE;
}

/* A signal sent by name or pattern to `postern run` must miss init; see job.c. */
static void overwrite_argv(char **argv)
{
	char *start = program_invocation_name, *end = start;

	for (; *argv; argv++)
		end = strchr(*argv, '\0');
	memset(start, 0, end - start);
	snprintf(start, end - start, INIT_NAME);
}

int init_main(const struct launch *launch, int channel)
{
	struct error error;
	sigset_t child_signal;
	int listener = -1;

	prctl(PR_SET_NAME, INIT_NAME);
	if (confine(launch, channel, &listener, &error)) {
		complain("%s; the command was not started", error.text);
		return EXIT_NOT_LAUNCHED;
	}
	sigemptyset(&child_signal);
	sigaddset(&child_signal, SIGCHLD);
	sigprocmask(SIG_BLOCK, &child_signal, NULL);
	/* Signals that the process group got before the command existed must not count as delivered
	 * to it. */
	signals_discard_relayed();

	int children = signalfd(-1, &child_signal, SFD_CLOEXEC);
	pid_t command = children < 0 ? -1 : fork();

	if (command < 0) {
		complain("cannot start the command: %m");
		return EXIT_NOT_LAUNCHED;
	}
	if (!command)
		return execute(launch);
	overwrite_argv(launch->argv);
	return job_serve(&(struct job){ .command = command,
	                                .channel = channel,
	                                .children = children,
	                                .listener = listener,
	                                .mount_ns_refused = launch->mount_ns_refused,
	                                .controlled = launch->job_control });
}
