#include "client/ondemand.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/paths.h"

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

/* Returns only on failure, after writing the reason to `ready`. */
static void exec_daemon(int ready)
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
	execl(program ?: "/proc/self/exe", "postern", "daemon", "--on-demand", "--ready-fd",
	      READY_FD_TEXT, NULL);
	dprintf(READY_FD, "cannot start the daemon: %m");
}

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
		return fail(error, EIO, "the daemon ended as it started; see %s",
		            paths()->daemon_log);
	return fail(error, EIO, "%s", text);
}

int ondemand_start(struct error *error)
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
			exec_daemon(theirs);
		_exit(0);
	}
	close(take_fd(&theirs));
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return await_ready(ours, error);
}
