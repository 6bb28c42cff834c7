#include "util/child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/file.h"

#define MAX_OUTPUT (16 << 20)

int child_status(int wait_status)
{
	return WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 128 + WTERMSIG(wait_status);
}

static int await(pid_t child, bool reaping, const char *program, struct error *error)
{
	int status = 0;

	for (pid_t ended = 0; ended != child;) {
		ended = TEMP_FAILURE_RETRY(waitpid(reaping ? -1 : child, &status, 0));
		if (ended < 0)
			return fail(error, errno, "cannot wait for %s: %m", program);
	}
	return child_status(status);
}

/* Under socket activation, LISTEN_PID must name the process that inherits the descriptors. */
static void update_listen_pid(void)
{
	const char *listen_pid = getenv("LISTEN_PID");
	AUTO_FREE char *parent = xasprintf("%d", getppid()), *self = xasprintf("%d", getpid());

	if (listen_pid && !strcmp(listen_pid, parent))
		setenv("LISTEN_PID", self, 1);
}

int child_run(const char *const argv[], struct error *error)
{
	int ends[2], code = 0;

	signal(SIGCHLD, SIG_DFL); /* or its status would be lost */
	if (pipe2(ends, O_CLOEXEC) < 0)
		return fail(error, errno, "cannot run %s: %m", argv[0]);

	pid_t child = fork();

	if (!child) {
		update_listen_pid();
		execvp(argv[0], (char **)argv);
		code = errno;
		file_write_fd(ends[1], &code, sizeof(code));
		_exit(127);
	}
	code = child < 0 ? errno : 0;
	close(ends[1]);

	bool failed = code || TEMP_FAILURE_RETRY(read(ends[0], &code, sizeof(code))) > 0;
	int status = child < 0 ? 0 : await(child, false, argv[0], error);

	close(ends[0]);
	return failed ? fail(error, code, "cannot run %s: %m", argv[0]) : status;
}

static int run_into(const char *const argv[], int output, int errors, bool reaping,
                    struct error *error)
{
	posix_spawn_file_actions_t actions;
	pid_t child;

	signal(SIGCHLD, SIG_DFL);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);

	int code = posix_spawnp(&child, argv[0], &actions, NULL, (char **)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	return code ? fail(error, code, "cannot run %s: %m", argv[0])
	            : await(child, reaping, argv[0], error);
}

static int read_back(int fd, char **text)
{
	return lseek(fd, 0, SEEK_SET) < 0 ? -errno : file_read_fd(fd, MAX_OUTPUT, text, NULL);
}

static const char *last_line(char *text)
{
	const char *last = "";

	for (const char *line; (line = strsep(&text, "\n"));)
		last = *line ? line : last;
	return last;
}

static int capture(const char *const argv[], bool reaping, char **output, struct error *error)
{
	AUTO_CLOSE int answer = memfd_create("output", MFD_CLOEXEC);
	AUTO_CLOSE int errors = memfd_create("complaints", MFD_CLOEXEC);
	AUTO_FREE char *error_text = NULL;

	if (answer < 0 || errors < 0)
		return fail(error, errno, "cannot run %s: %m", argv[0]);

	int status = run_into(argv, answer, errors, reaping, error);

	if (status < 0)
		return status;

	int result = status ? read_back(errors, &error_text) : read_back(answer, output);

	if (result)
		return fail(error, -result, "cannot read what %s wrote: %m", argv[0]);
	if (status)
		return fail(error, EREMOTEIO, "%s ended with status %d: %s", argv[0], status,
		            last_line(error_text));
	return 0;
}

int child_capture(const char *const argv[], char **output, struct error *error)
{
	return capture(argv, false, output, error);
}

int child_run_reaping(const char *const argv[], struct error *error)
{
	AUTO_FREE char *output = NULL;

	return capture(argv, true, &output, error);
}

int child_capture_json(const char *const argv[], json_t **output, struct error *error)
{
	AUTO_FREE char *text = NULL;
	int result = child_capture(argv, &text, error);

	if (result)
		return result;
	/* Engines print limits that no signed integer holds. */
	*output = json_loads(text, JSON_DECODE_INT_AS_REAL, NULL);
	return *output ? 0 : fail(error, EPROTO, "%s did not answer in JSON", argv[0]);
}
