#include "launch/sudo.h"

#include <errno.h>
#include <poll.h>
#include <spawn.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "launch/handover.h"
#include "launch/signals.h"
#include "util/child.h"

/* A ticket's first half names an abstract socket, which any sandbox can list. The second half is
 * only on sudo's command line, which none can see, and proves that a peer came from there. */
#define TICKET_LENGTH 32

struct call {
	char ticket[TICKET_LENGTH + 1];
	int listener, channel, signals;
	pid_t sudo;
};

static void call_release(struct call *call)
{
	release_fd(&call->listener);
	release_fd(&call->channel);
	release_fd(&call->signals);
}

static struct sockaddr_un ticket_address(const char *ticket)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "postern-%.*s",
	         TICKET_LENGTH / 2, ticket);
	return address;
}

static struct ucred peer_of(int socket)
{
	struct ucred peer = { .uid = -1 };

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}

static int listen_for_root(struct call *call, struct error *error)
{
	unsigned long long random[2];

	if (getrandom(random, sizeof(random), 0) < 0)
		return fail(error, errno, "cannot get random numbers: %m");
	snprintf(call->ticket, sizeof(call->ticket), "%016llx%016llx", random[0], random[1]);

	struct sockaddr_un address = ticket_address(call->ticket);

	call->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (call->listener < 0 || bind(call->listener, (void *)&address, sizeof(address)) < 0 ||
	    listen(call->listener, SOMAXCONN) < 0)
		return fail(error, errno, "cannot listen for sudo: %m");
	return 0;
}

static int catch_signals(struct call *call, sigset_t *before, struct error *error)
{
	sigset_t caught;

	signals_relayed(&caught);
	sigaddset(&caught, SIGCHLD);
	sigprocmask(SIG_BLOCK, &caught, before);
	call->signals = signalfd(-1, &caught, SFD_CLOEXEC);
	return call->signals < 0 ? fail(error, errno, "cannot catch signals: %m") : 0;
}

static int spawn_sudo(struct call *call, char **argv, const sigset_t *mask, struct error *error)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *option = xasprintf("--" SUDO_OPTION "=%s", call->ticket);
	char *const front[] = { "sudo", "--", program, "run", option, "--" };
	AUTO_FREE char **words = NULL;
	posix_spawnattr_t attributes;
	size_t count = 0;

	if (!program)
		return fail(error, errno, "cannot find Postern's own program: %m");
	for (size_t i = 0; i < ARRAY_SIZE(front); i++)
		*APPEND(words, count) = front[i];
	do
		*APPEND(words, count) = *argv;
	while (*argv++);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawnattr_setsigmask(&attributes, mask);

	int code = posix_spawnp(&call->sudo, "sudo", NULL, &attributes, words, environ);

	posix_spawnattr_destroy(&attributes);
	if (code)
		return fail(error, code,
		            "run needs root, and cannot call sudo: %m; install sudo, or be root");
	return 0;
}

static int admit(struct call *call, const struct sudo_caller *caller, struct error *error)
{
	AUTO_CLOSE int peer = accept4(call->listener, NULL, NULL, SOCK_CLOEXEC);
	struct pollfd speaking = { peer, POLLIN, 0 };
	char shown[TICKET_LENGTH];

	if (peer < 0)
		return fail(error, errno, "cannot accept sudo's connection: %m");
	if (peer_of(peer).uid != 0 || poll(&speaking, 1, 10000) <= 0 ||
	    recv(peer, shown, sizeof(shown), 0) != sizeof(shown) ||
	    memcmp(shown, call->ticket, sizeof(shown)) != 0)
		return 0;
	close(take_fd(&call->listener));
	call->channel = take_fd(&peer);
	return handover_send(call->channel, caller, error);
}

/* What sudo sends echoes what the command did. A terminal signals the root process too, except that
 * a hang-up goes to the session's leader. */
static void relay(const struct call *call, const struct signalfd_siginfo *info)
{
	int signal = info->ssi_signo;

	if ((pid_t)info->ssi_pid == call->sudo)
		return;
	if (info->ssi_code != SI_KERNEL || (signal == SIGHUP && getsid(0) == getpid()))
		send(call->channel, &signal, sizeof(signal), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* A SIGCONT for this process alone must wake the other two: the root process hears no relay while
 * it is stopped, and sudo passes on nothing that comes from its own process group. */
static void stop_with_sudo(const struct call *call, int signal)
{
	pid_t root = peer_of(call->channel).pid;

	if (!signals_stop_like(signal) || signals_was_continued(call->sudo))
		return;
	if (root > 0)
		kill(root, SIGCONT);
	kill(call->sudo, SIGCONT);
}

static bool ends_the_wait(int signal)
{
	return signal == SIGHUP || signal == SIGTERM;
}

static int attend(struct call *call, const struct sudo_caller *caller, struct error *error)
{
	for (;;) {
		struct pollfd watched[] = { { call->listener, POLLIN, 0 },
			                    { call->signals, POLLIN, 0 } };
		struct signalfd_siginfo info;
		int status, result;

		if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_SIZE(watched), -1)) < 0)
			return fail(error, errno, "cannot wait for sudo: %m");
		if (watched[0].revents && (result = admit(call, caller, error)))
			return result;
		if (!watched[1].revents || read(call->signals, &info, sizeof(info)) < 0)
			continue;
		if (call->channel < 0 && ends_the_wait(info.ssi_signo))
			return 128 + info.ssi_signo;
		if (info.ssi_signo != SIGCHLD)
			relay(call, &info);
		else if (waitpid(call->sudo, &status, WNOHANG | WUNTRACED) <= 0)
			continue;
		else if (WIFSTOPPED(status))
			stop_with_sudo(call, WSTOPSIG(status));
		else if (call->channel >= 0 || WIFSIGNALED(status))
			return child_status(status);
		else
			return fail(error, EPERM,
			            "run needs root, and sudo did not grant it; "
			            "the command was not started");
	}
}

int sudo_call(const struct sudo_caller *caller, char **argv, struct error *error)
{
	AUTO(call_release) struct call call = { .listener = -1, .channel = -1, .signals = -1 };
	sigset_t before;
	int result = listen_for_root(&call, error);

	result = result ?: catch_signals(&call, &before, error);
	result = result ?: spawn_sudo(&call, argv, &before, error);
	return result ?: attend(&call, caller, error);
}

/* With use_pty, sudo makes a terminal that only root may open, as /dev/stderr for one. */
static int give_terminal(const struct sudo_caller *caller, struct error *error)
{
	if (getsid(peer_of(caller->channel).pid) == getsid(0))
		return 0;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (tcgetsid(fd) == getsid(0) && fchown(fd, caller->identity.uid, -1) < 0)
			return fail(error, errno, "cannot give the command its terminal: %m");
	return 0;
}

int sudo_receive(const char *ticket, struct sudo_caller *caller, struct error *error)
{
	struct sockaddr_un address = ticket_address(ticket);
	const char *expected = getenv("SUDO_UID");

	caller->channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (caller->channel < 0 ||
	    connect(caller->channel, (void *)&address, sizeof(address)) < 0 ||
	    send(caller->channel, ticket, strlen(ticket), MSG_NOSIGNAL) < 0)
		return fail(error, errno, "cannot reach the process that called sudo: %m");

	int result = identity_of_peer(caller->channel, &caller->identity, error);

	if (result)
		return result;
	if (!expected || strtoul(expected, NULL, 10) != caller->identity.uid)
		return fail(error, EPERM, "user %u answered, who did not call sudo",
		            caller->identity.uid);
	return handover_receive(caller, error) ?: give_terminal(caller, error);
}

int sudo_next_signal(const struct sudo_caller *caller)
{
	int signal;

	return recv(caller->channel, &signal, sizeof(signal), 0) == sizeof(signal) ? signal : 0;
}

/* An editor stops its whole process group. sudo does not know a sender in another PID namespace for
 * its own command, so it passes the signal on, at times after `fg`. */
bool sudo_is_repeating(const struct sudo_caller *caller, const struct signalfd_siginfo *info)
{
	pid_t sudo = getppid();

	return caller->channel >= 0 && signals_is_stop(info->ssi_signo) &&
	       (pid_t)info->ssi_pid == sudo && getpgid(sudo) == getpgrp();
}

void caller_release(struct sudo_caller *caller)
{
	identity_release(&caller->identity);
	if (caller->environment_text)
		free(caller->environment);
	free(caller->environment_text);
	json_decref(caller->request);
	release_fd(&caller->log);
	release_fd(&caller->channel);
}
