#include "util/supervised.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"

/* The pause before a restart doubles up to the longest, until a child has lived for STABLE_TIME. */
#define FIRST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE SECOND
#define STABLE_TIME (10 * SECOND)

#define MAX_REASON 300

struct supervised {
	struct event_base *loop;
	const char *name;
	struct supervised_callbacks callbacks;
	struct event *timer; /* for the next start */
	__u64 started, pause;
	bool inherits;

	pid_t pid; /* zero while there is no child */
	int pidfd, errors;
	struct event *exited;
	const char *killed_for;
};

static void release_descriptors(struct supervised *child)
{
	if (child->exited)
		event_free(TAKE(child->exited));
	release_fd(&child->pidfd);
	release_fd(&child->errors);
}

/* Returns the child's wait status. */
static int reap(struct supervised *child)
{
	int status = 0;

	release_descriptors(child);
	if (child->pid) {
		kill(child->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0));
	}
	child->pid = 0;
	return status;
}

static void start_later(struct supervised *child)
{
	if (clock_now() - child->started > STABLE_TIME)
		child->pause = 0;
	child->pause = MIN(MAX(2 * child->pause, FIRST_PAUSE), LONGEST_PAUSE);
	evtimer_add(child->timer,
	            (&(struct timeval){ child->pause / SECOND, child->pause % SECOND / 1000 }));
}

static char *describe_end(const char *killed_for, int status, const char *reason)
{
	if (killed_for)
		return xasprintf("it was killed because %s", killed_for);
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS)
		return xstrdup("it made a forbidden system call");
	if (WIFSIGNALED(status))
		return xasprintf("it got signal %d", WTERMSIG(status));
	if (*reason)
		return xstrndup(reason, MIN(strcspn(reason, "\n"), MAX_REASON));
	return xasprintf("it exited with status %d", WEXITSTATUS(status));
}

/* One line of output is the reason. More is a crash report, unless the child was killed. */
static void on_exited(evutil_socket_t fd, short what, void *context)
{
	struct supervised *child = context;
	char output[2048] = "";
	bool lines = read(child->errors, output, sizeof(output) - 1) > 0 &&
	             strchr(output, '\n') != strrchr(output, '\n');
	int status = reap(child);

	(void)fd, (void)what;
	if (lines && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL))
		complain("%s wrote: %s", child->name, output);

	AUTO_FREE char *why = describe_end(TAKE(child->killed_for), status, lines ? "" : output);

	start_later(child);
	child->callbacks.ended(child->callbacks.context, why);
}

/* The signals that a terminal or systemd sends to the whole group are the parent's to act on. */
static void set_attributes(posix_spawnattr_t *attributes, bool detached)
{
	static const int blocked[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
	sigset_t mask;

	sigemptyset(&mask);
	for (size_t i = 0; !detached && i < ARRAY_SIZE(blocked); i++)
		sigaddset(&mask, blocked[i]);
	posix_spawnattr_init(attributes);
	posix_spawnattr_setsigmask(attributes, &mask);
	posix_spawnattr_setflags(attributes,
	                         POSIX_SPAWN_SETSIGMASK | (detached ? POSIX_SPAWN_SETSID : 0));
}

/* The descriptors go by way of higher numbers, since one may stand where another belongs. */
static int add_descriptors(posix_spawn_file_actions_t *actions, const int *fds, int count,
                           int errors)
{
	int above = MAX(count, errors + 1), code = 0;

	for (int i = 0; i < count; i++)
		above = MAX(above, fds[i] + 1);
	for (int i = 0; !code && i < count; i++)
		code = posix_spawn_file_actions_adddup2(
			actions, i == STDERR_FILENO ? errors : fds[i], above + i);
	for (int i = 0; !code && i < count; i++)
		code = posix_spawn_file_actions_adddup2(actions, above + i, i);
	return code ?: posix_spawn_file_actions_addclosefrom_np(actions, count);
}

pid_t supervised_spawn(struct supervised *child, const char *path, char *const argv[],
                       const int *fds, int count, bool detached)
{
	const char *libraries = getenv("LD_LIBRARY_PATH");
	AUTO_FREE char *variable = libraries ? xasprintf("LD_LIBRARY_PATH=%s", libraries) : NULL;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	bool inherits = child->inherits;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC | O_NONBLOCK))
		return -errno;

	AUTO_CLOSE int theirs = ends[1];

	child->errors = ends[0];
	set_attributes(&attributes, detached);
	posix_spawn_file_actions_init(&actions);
	signal(SIGCHLD, SIG_DFL); /* or the kernel would reap the child, and reuse its pid */

	int code = add_descriptors(&actions, fds, count, inherits ? fds[STDERR_FILENO] : theirs)
	                   ?: posix_spawn(&child->pid, path, &actions, &attributes, argv,
	                                  inherits ? environ : (char *[]){ variable, NULL });

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (code)
		return -code;
	child->pidfd = syscall(SYS_pidfd_open, child->pid, 0);
	if (child->pidfd < 0)
		return -errno;
	child->exited = event_new(child->loop, child->pidfd, EV_READ, on_exited, child);
	event_add(child->exited, NULL);
	return child->pid;
}

static int start(struct supervised *child)
{
	int result = child->callbacks.start(child->callbacks.context, child);

	child->started = clock_now();
	if (result >= 0)
		return 0;
	reap(child);
	start_later(child);
	return result;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	struct supervised *child = context;
	int result = start(child);

	(void)fd, (void)what;
	if (result) {
		AUTO_FREE char *why = xasprintf("cannot start it: %s", strerror(-result));

		child->callbacks.ended(child->callbacks.context, why);
	}
}

struct supervised *supervised_start(struct event_base *loop, const char *name,
                                    const struct supervised_callbacks *callbacks)
{
	struct supervised *child = xalloc(sizeof(*child));

	*child = (struct supervised){ .loop = loop,
		                      .name = name,
		                      .callbacks = *callbacks,
		                      .timer = evtimer_new(loop, on_timer, child),
		                      .pidfd = -1,
		                      .errors = -1 };
	start(child); /* if this fails, the next attempt reports why */
	return child;
}

void supervised_inherit(struct supervised *child)
{
	child->inherits = true;
}

void supervised_kill(struct supervised *child, const char *why)
{
	if (!child->pid)
		return;
	child->killed_for = child->killed_for ?: why;
	kill(child->pid, SIGKILL);
}

void supervised_stop(struct supervised *child)
{
	if (child)
		reap(child);
	supervised_abandon(child);
}

void supervised_abandon(struct supervised *child)
{
	if (!child)
		return;
	release_descriptors(child);
	event_free(child->timer);
	free(child);
}
