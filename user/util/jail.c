#include "util/jail.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "util/clock.h"

/* The pause before a restart doubles up to the longest, until a child has lived for STABLE_TIME. */
#define FIRST_PAUSE (10 * MILLISECOND)
#define LONGEST_PAUSE SECOND
#define STABLE_TIME (10 * SECOND)

#define START_SECONDS 30

/* So that a child that never stops calling does not starve the loop. */
#define CALLS_PER_TURN 64

/* One for each of the child's descriptors. */
#define CHANNELS 3

struct jail {
	struct event_base *loop;
	const char *name;
	struct jail_callbacks callbacks;
	struct event *timer; /* for the next start, or for a child that is slow to get ready */
	__u64 started, pause;

	pid_t pid; /* zero while there is no child */
	int pidfd, channels[CHANNELS];
	struct event *exited, *readable;
	bool ready;
	const char *killed_for;
};

static void close_channels(int channels[CHANNELS])
{
	for (int i = 0; i < CHANNELS; i++)
		release_fd(&channels[i]);
}

static int open_channels(int ours[CHANNELS], int theirs[CHANNELS])
{
	for (int i = 0; i < CHANNELS; i++) {
		int ends[2];

		if (i == STDERR_FILENO
		            ? pipe2(ends, O_CLOEXEC | O_NONBLOCK)
		            : socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
			return -errno;
		ours[i] = ends[0];
		theirs[i] = ends[1];
	}
	return 0;
}

/* /proc/self/exe is the running version, even after an upgrade has replaced the file. The signals
 * that a terminal or systemd sends to the whole group are the parent's to act on. */
static int spawn(struct jail *jail, const int theirs[CHANNELS])
{
	static const int blocked[] = { SIGHUP, SIGINT, SIGPIPE, SIGTERM };
	const char *libraries = getenv("LD_LIBRARY_PATH");
	AUTO_FREE char *variable = libraries ? xasprintf("LD_LIBRARY_PATH=%s", libraries) : NULL;
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t mask;
	int code = 0;

	sigemptyset(&mask);
	for (size_t i = 0; i < ARRAY_SIZE(blocked); i++)
		sigaddset(&mask, blocked[i]);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &mask);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	for (int i = 0; i < CHANNELS; i++)
		code = code ?: posix_spawn_file_actions_adddup2(&actions, theirs[i], i);
	code = code ?: posix_spawn_file_actions_addclosefrom_np(&actions, CHANNELS);
	signal(SIGCHLD, SIG_DFL); /* or the kernel would reap the child, and reuse its pid */
	code = code
	               ?: posix_spawn(&jail->pid, "/proc/self/exe", &actions, &attributes,
	                              (char *[]){ (char *)jail->name, NULL },
	                              (char *[]){ variable, NULL });
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -code;
}

/* Returns the child's wait status. */
static int release_child(struct jail *jail)
{
	int status = 0;

	if (jail->exited) {
		event_free(TAKE(jail->exited));
		event_free(TAKE(jail->readable));
	}
	release_fd(&jail->pidfd);
	close_channels(jail->channels);
	if (jail->pid) {
		kill(jail->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(jail->pid, &status, 0));
	}
	jail->pid = 0;
	jail->ready = false;
	return status;
}

static void start_later(struct jail *jail)
{
	if (clock_now() - jail->started > STABLE_TIME)
		jail->pause = 0;
	jail->pause = MIN(MAX(2 * jail->pause, FIRST_PAUSE), LONGEST_PAUSE);
	evtimer_add(jail->timer,
	            (&(struct timeval){ jail->pause / SECOND, jail->pause % SECOND / 1000 }));
}

static char *describe_end(const char *killed_for, int status, const char *output)
{
	if (killed_for)
		return xasprintf("it was killed because %s", killed_for);
	if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS)
		return xstrdup("it made a forbidden system call");
	if (WIFSIGNALED(status))
		return xasprintf("it got signal %d", WTERMSIG(status));
	if (*output)
		return xstrndup(output, MIN(strcspn(output, "\n"), 200));
	return xasprintf("it exited with status %d", WEXITSTATUS(status));
}

/* `why` is NULL if the child has closed its socket, and so is probably exiting already. */
void jail_kill(struct jail *jail, const char *why)
{
	if (!jail->pid)
		return;
	jail->ready = false;
	jail->killed_for = jail->killed_for ?: why;
	event_del(jail->readable);
	kill(jail->pid, SIGKILL);
}

/* The child's first message says that it is confined. */
static void on_readable(evutil_socket_t fd, short what, void *context)
{
	struct jail *jail = context;
	_Alignas(max_align_t) char call[JAIL_MAX_MESSAGE];
	int left = CALLS_PER_TURN;

	(void)what;
	do {
		/* With no room for control data, the kernel discards any descriptor. */
		ssize_t size = recv(fd, call, sizeof(call), MSG_DONTWAIT | MSG_TRUNC);

		if (size < 0 && errno == EAGAIN)
			return;
		if (size <= 0) {
			jail_kill(jail, NULL);
		} else if (!jail->ready) {
			jail->ready = true;
			evtimer_del(jail->timer);
			jail->callbacks.ready(jail->callbacks.context);
		} else if (size > JAIL_MAX_MESSAGE ||
		           !jail->callbacks.called(jail->callbacks.context, call, size)) {
			jail_kill(jail, "it sent an invalid message");
		}
	} while (jail->ready && --left);
}

static void on_exited(evutil_socket_t fd, short what, void *context)
{
	struct jail *jail = context;
	char output[2048] = "";

	(void)fd;
	if (jail->ready) /* its last calls tell how far it got */
		on_readable(jail->channels[JAIL_CALLS], what, jail);
	/* One line is the reason. More is a crash report. */
	if (read(jail->channels[STDERR_FILENO], output, sizeof(output) - 1) > 0 &&
	    strchr(output, '\n') != strrchr(output, '\n'))
		complain("%s wrote: %s", jail->name, output);

	AUTO_FREE char *why = describe_end(TAKE(jail->killed_for), release_child(jail), output);

	start_later(jail);
	jail->callbacks.ended(jail->callbacks.context, why);
}

static int start_child(struct jail *jail)
{
	int theirs[CHANNELS] = { -1, -1, -1 };
	int result = open_channels(jail->channels, theirs) ?: spawn(jail, theirs);

	close_channels(theirs);
	jail->started = clock_now();
	if (!result && (jail->pidfd = syscall(SYS_pidfd_open, jail->pid, 0)) < 0)
		result = -errno;
	if (result) {
		release_child(jail);
		start_later(jail);
		return result;
	}
	jail->exited = event_new(jail->loop, jail->pidfd, EV_READ, on_exited, jail);
	jail->readable = event_new(jail->loop, jail->channels[JAIL_CALLS], EV_READ | EV_PERSIST,
	                           on_readable, jail);
	event_add(jail->exited, NULL);
	event_add(jail->readable, NULL);
	evtimer_add(jail->timer, &(struct timeval){ .tv_sec = START_SECONDS });
	return 0;
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	struct jail *jail = context;

	(void)fd, (void)what;
	if (jail->pid) {
		jail_kill(jail, "it did not get ready");
		return;
	}

	int result = start_child(jail);

	if (result) {
		AUTO_FREE char *why = xasprintf("cannot start it: %s", strerror(-result));

		jail->callbacks.ended(jail->callbacks.context, why);
	}
}

struct jail *jail_start(struct event_base *loop, const char *name,
                        const struct jail_callbacks *callbacks)
{
	struct jail *jail = xalloc(sizeof(*jail));

	*jail = (struct jail){ .loop = loop,
		               .name = name,
		               .callbacks = *callbacks,
		               .timer = evtimer_new(loop, on_timer, jail),
		               .pidfd = -1,
		               .channels = { -1, -1, -1 } };
	start_child(jail); /* if this fails, the next attempt reports why */
	return jail;
}

void jail_stop(struct jail *jail)
{
	release_child(jail);
	event_free(jail->timer);
	free(jail);
}

bool jail_is_ready(const struct jail *jail)
{
	return jail->ready;
}

static void send_on(struct jail *jail, int channel, const void *bytes, size_t size, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = "";
	struct iovec part = { (void *)bytes, size };
	struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd >= 0) {
		message.msg_control = control;
		message.msg_controllen = sizeof(control);
		*CMSG_FIRSTHDR(&message) = (struct cmsghdr){ .cmsg_len = CMSG_LEN(sizeof(fd)),
			                                     .cmsg_level = SOL_SOCKET,
			                                     .cmsg_type = SCM_RIGHTS };
		memcpy(CMSG_DATA((struct cmsghdr *)control), &fd, sizeof(fd));
	}
	/* The loop will hear of a child that has gone. */
	if (sendmsg(jail->channels[channel], &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 &&
	    errno != EPIPE && errno != ECONNRESET)
		jail_kill(jail, "a message could not be sent to it");
}

void jail_send(struct jail *jail, const void *job, size_t size, int fd)
{
	send_on(jail, JAIL_JOBS, job, size, fd);
}

void jail_answer(struct jail *jail, const void *answer, size_t size, int fd)
{
	send_on(jail, JAIL_CALLS, answer, size, fd);
}

struct probe {
	struct event_base *loop;
	struct error *error;
	int result;
};

static void probe_ready(void *context)
{
	const struct probe *probe = context;

	event_base_loopbreak(probe->loop);
}

static bool probe_called(void *context, void *call, size_t size)
{
	(void)context, (void)call, (void)size;
	return true;
}

static void probe_ended(void *context, const char *why)
{
	struct probe *probe = context;

	probe->result = fail(probe->error, ECHILD, "%s", why);
	event_base_loopbreak(probe->loop);
}

int jail_probe(const char *name, struct error *error)
{
	struct probe probe = { .loop = event_base_new(), .error = error };
	struct jail_callbacks callbacks = { probe_ready, probe_called, probe_ended, &probe };

	if (!probe.loop)
		return fail(error, errno, "cannot make an event loop: %m");

	struct jail *jail = jail_start(probe.loop, name, &callbacks);

	event_base_dispatch(probe.loop);
	jail_stop(jail);
	event_base_free(probe.loop);
	return probe.result;
}
