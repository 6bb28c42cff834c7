#include "client/ondemand.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/cgroup.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

#define READY_FD 3
#define READY_FD_TEXT "3"

static void reset_signals(void)
{
	sigset_t none;

	/* Ignoring a signal first discards one that was meant for the caller's process group. */
	for (int number = 1; number < NSIG; number++) {
		signal(number, SIG_IGN);
		signal(number, SIG_DFL);
	}
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
}

/* Where the daemon goes, so that its starter's cgroup can be attached, or end, without it. With
 * neither set, it stays. */
struct placement {
	bool in_scope;      /* a transient one, which systemd removes once it is empty */
	const char *cgroup; /* one that exists already */
};

/* A daemon that cannot move still serves every cgroup but the one that it is in. */
static void join_cgroup(const char *cgroup)
{
	AUTO_FREE char *procs = xasprintf("%s/cgroup.procs", cgroup);
	int result = file_write_control(procs, "0");

	if (result)
		complain("warning: cannot move the daemon to the cgroup %s: %s. It stays in its "
		         "starter's, and ends with that",
		         cgroup, strerror(-result));
}

/* With --scope, systemd-run executes the program in its own process, with its descriptors. */
static void exec_in_scope(const char *program)
{
	AUTO_FREE char *unit = xasprintf("--unit=postern-daemon-%d", getpid());

	execlp("systemd-run", "systemd-run", "--scope", "--quiet", "--collect", "--no-ask-password",
	       unit, "--description=Postern egress enforcer, started on demand", "--", program,
	       "daemon", "--on-demand", "--ready-fd", READY_FD_TEXT, NULL);
	complain("warning: cannot run systemd-run: %s. The daemon stays in its starter's cgroup, "
	         "and ends with that",
	         strerror(errno));
}

/* Returns only on failure, after writing the reason to `ready`. */
static void exec_daemon(int ready, struct placement placement)
{
	/* The program is run by its real path, so that the daemon's comm is its name and not
	 * "exe". */
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	const char *postern_dir = getenv("POSTERN_DIR");
	int high = fcntl(ready, F_DUPFD, READY_FD + 1);

	if (high < 0 || dup2(high, READY_FD) < 0)
		return;
	close_range(0, READY_FD - 1, 0);
	close_range(READY_FD + 1, ~0U, 0);
	reset_signals();
	umask(022);
	if (postern_dir && *postern_dir)
		setenv("POSTERN_DIR", paths()->state, 1);
	if (open("/dev/null", O_RDWR) != STDIN_FILENO || dup(STDIN_FILENO) < 0 || chdir("/") < 0 ||
	    open(paths()->daemon_log, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0600) < 0) {
		dprintf(READY_FD, "cannot open %s: %m", paths()->daemon_log);
		return;
	}
	if (placement.cgroup)
		join_cgroup(placement.cgroup);
	if (placement.in_scope && program)
		exec_in_scope(program);
	execl(program ?: "/proc/self/exe", "postern", "daemon", "--on-demand", "--ready-fd",
	      READY_FD_TEXT, NULL);
	dprintf(READY_FD, "cannot start the daemon: %m");
}

/* -ECHILD means that the process ended without a word. */
static int await_ready(int fd, struct error *error)
{
	char text[sizeof(error->text)] = "";
	size_t used = 0;
	ssize_t got = 1;

	while (got > 0 && !strchr(text, '\n')) {
		got = TEMP_FAILURE_RETRY(read(fd, text + used, sizeof(text) - used - 1));
		used += got > 0 ? got : 0;
	}
	text[strcspn(text, "\n")] = '\0';
	if (!strcmp(text, "ready"))
		return 0;
	if (!*text)
		return fail(error, ECHILD, "the daemon ended as it started; see %s",
		            paths()->daemon_log);
	return fail(error, EIO, "%s", text);
}

static int start(struct placement placement, struct error *error)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(error, errno, "cannot start the daemon: %m");

	AUTO_CLOSE int ours = ends[0];
	AUTO_CLOSE int theirs = ends[1];
	pid_t child = fork();

	if (child < 0)
		return fail(error, errno, "cannot start the daemon: %m");
	if (!child) {
		if (setsid() >= 0 && !fork())
			exec_daemon(theirs, placement);
		_exit(0);
	}
	close(take_fd(&theirs));
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return await_ready(ours, error);
}

/* systemd, which keeps itself in init.scope, must be the tree's only writer. Under any other init
 * the daemon joins the cgroup of process 1: that outlasts every service and session, and even a
 * daemon that is killed leaves no cgroup to remove. */
int ondemand_start(struct error *error)
{
	AUTO_FREE char *inits = NULL, *ours = NULL;
	struct error ignored;

	if (cgroup_of_process(1, &inits, &ignored))
		return start((struct placement){ 0 }, error);
	if (text_ends_with(inits, "/init.scope")) {
		int result = start((struct placement){ .in_scope = true }, error);

		/* If systemd-run has failed, its reason is in the daemon's log. */
		return result == -ECHILD ? start((struct placement){ 0 }, error) : result;
	}

	bool is_there = !cgroup_of_process(getpid(), &ours, &ignored) && !strcmp(ours, inits);

	return start((struct placement){ .cgroup = is_there ? NULL : inits }, error);
}
