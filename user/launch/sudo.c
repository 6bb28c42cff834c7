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

#include "launch/signals.h"
#include "launch/sudo_protocol.h"
#include "util/child.h"

/* The token's first half names an abstract socket, which any sandbox can list. Its second half is
 * only on sudo's command line, which no sandbox can see, and proves that a peer was started from
 * there. */
#define TOKEN_LENGTH 32

struct sudo_parent {
	char token[TOKEN_LENGTH + 1];
	int listener, channel, signals;
	pid_t sudo;
};

static void parent_release(struct sudo_parent *parent)
{
	release_fd(&parent->listener);
	release_fd(&parent->channel);
	release_fd(&parent->signals);
}

static struct sockaddr_un token_address(const char *token)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "postern-%.*s",
	         TOKEN_LENGTH / 2, token);
	return address;
}

static struct ucred peer_of(int socket)
{
	struct ucred peer = { .uid = -1 };

	getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) });
	return peer;
}

static int listen_for_root(struct sudo_parent *parent, struct error *error)
{
	unsigned long long random[2];

	if (getrandom(random, sizeof(random), 0) < 0)
		return fail(error, errno, "cannot get random numbers: %m");
	snprintf(parent->token, sizeof(parent->token), "%016llx%016llx", random[0], random[1]);

	struct sockaddr_un address = token_address(parent->token);

	parent->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (parent->listener < 0 || bind(parent->listener, (void *)&address, sizeof(address)) < 0 ||
	    listen(parent->listener, SOMAXCONN) < 0)
		return fail(error, errno, "cannot listen for sudo: %m");
	return 0;
}

static int catch_signals(struct sudo_parent *parent, sigset_t *before, struct error *error)
{
	sigset_t caught;

	signals_relayed(&caught);
	sigaddset(&caught, SIGCHLD);
	sigprocmask(SIG_BLOCK, &caught, before);
	parent->signals = signalfd(-1, &caught, SFD_CLOEXEC);
	return parent->signals < 0 ? fail(error, errno, "cannot catch signals: %m") : 0;
}

static int spawn_sudo(struct sudo_parent *parent, char **argv, const sigset_t *mask,
                      struct error *error)
{
	AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
	AUTO_FREE char *option = xasprintf("--" SUDO_OPTION "=%s", parent->token);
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

	int code = posix_spawnp(&parent->sudo, "sudo", NULL, &attributes, words, environ);

	posix_spawnattr_destroy(&attributes);
	if (code)
		return fail(error, code,
		            "run needs root, and cannot call sudo: %m; install sudo, or be root");
	return 0;
}

static int accept_root(struct sudo_parent *parent, const struct sudo_caller *caller,
                       struct error *error)
{
	AUTO_CLOSE int peer = accept4(parent->listener, NULL, NULL, SOCK_CLOEXEC);
	struct pollfd readable = { peer, POLLIN, 0 };
	char received[TOKEN_LENGTH];

	if (peer < 0)
		return fail(error, errno, "cannot accept sudo's connection: %m");
	if (peer_of(peer).uid != 0 || poll(&readable, 1, 10000) <= 0 ||
	    recv(peer, received, sizeof(received), 0) != sizeof(received) ||
	    memcmp(received, parent->token, sizeof(received)) != 0)
		return 0;
	close(take_fd(&parent->listener));
	parent->channel = take_fd(&peer);
	return sudo_protocol_send(parent->channel, caller, error);
}

/* Signals from sudo only repeat what the command did, and are not relayed. Nor are a terminal's,
 * which the root process gets too, except SIGHUP, which goes only to the session leader. */
static void relay(const struct sudo_parent *parent, const struct signalfd_siginfo *info)
{
	int signal = info->ssi_signo;

	if ((pid_t)info->ssi_pid == parent->sudo)
		return;
	if (info->ssi_code != SI_KERNEL || (signal == SIGHUP && getsid(0) == getpid()))
		send(parent->channel, &signal, sizeof(signal), MSG_NOSIGNAL | MSG_DONTWAIT);
}

/* A SIGCONT for this process alone must also continue sudo and the root process. The root process
 * reads no relayed signal while it is stopped, and sudo forwards no signal from its own process
 * group. */
static void stop_with_sudo(const struct sudo_parent *parent, int signal)
{
	pid_t root = peer_of(parent->channel).pid;

	if (!signals_stop_like(signal) || signals_was_continued(parent->sudo))
		return;
	if (root > 0)
		kill(root, SIGCONT);
	kill(parent->sudo, SIGCONT);
}

static bool ends_the_wait(int signal)
{
	return signal == SIGHUP || signal == SIGTERM;
}

static int wait_for_sudo(struct sudo_parent *parent, const struct sudo_caller *caller,
                         struct error *error)
{
	for (;;) {
		struct pollfd watched[] = { { parent->listener, POLLIN, 0 },
			                    { parent->signals, POLLIN, 0 } };
		struct signalfd_siginfo info;
		int status, result;

		if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_SIZE(watched), -1)) < 0)
			return fail(error, errno, "cannot wait for sudo: %m");
		if (watched[0].revents && (result = accept_root(parent, caller, error)))
			return result;
		if (!watched[1].revents || read(parent->signals, &info, sizeof(info)) < 0)
			continue;
		if (parent->channel < 0 && ends_the_wait(info.ssi_signo))
			return 128 + info.ssi_signo;
		if (info.ssi_signo != SIGCHLD)
			relay(parent, &info);
		else if (waitpid(parent->sudo, &status, WNOHANG | WUNTRACED) <= 0)
			continue;
		else if (WIFSTOPPED(status))
			stop_with_sudo(parent, WSTOPSIG(status));
		else if (parent->channel >= 0 || WIFSIGNALED(status))
			return child_status(status);
		else
			return fail(error, EPERM,
			            "run needs root, and sudo did not grant it; "
			            "the command was not started");
	}
}

int sudo_call(const struct sudo_caller *caller, char **argv, struct error *error)
{
	AUTO(parent_release)
	struct sudo_parent parent = { .listener = -1, .channel = -1, .signals = -1 };
	sigset_t before;
	int result = listen_for_root(&parent, error);

	result = result ?: catch_signals(&parent, &before, error);
	result = result ?: spawn_sudo(&parent, argv, &before, error);
	return result ?: wait_for_sudo(&parent, caller, error);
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

int sudo_receive(const char *token, struct sudo_caller *caller, struct error *error)
{
	struct sockaddr_un address = token_address(token);
	const char *expected = getenv("SUDO_UID");

	caller->channel = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (caller->channel < 0 ||
	    connect(caller->channel, (void *)&address, sizeof(address)) < 0 ||
	    send(caller->channel, token, strlen(token), MSG_NOSIGNAL) < 0)
		return fail(error, errno, "cannot reach the process that called sudo: %m");

	int result = identity_of_peer(caller->channel, &caller->identity, error);

	if (result)
		return result;
	if (!expected || strtoul(expected, NULL, 10) != caller->identity.uid)
		return fail(error, EPERM, "user %u answered, who did not call sudo",
		            caller->identity.uid);
	return sudo_protocol_receive(caller, error) ?: give_terminal(caller, error);
}

int sudo_next_signal(const struct sudo_caller *caller)
{
	int signal;

	return recv(caller->channel, &signal, sizeof(signal), 0) == sizeof(signal) ? signal : 0;
}

/* An editor stops its whole process group. sudo does not recognise a sender in another PID
 * namespace as its own command, so it forwards the signal, sometimes after `fg`. */
bool sudo_is_duplicate_stop(const struct sudo_caller *caller, const struct signalfd_siginfo *info)
{
	pid_t sudo = getppid();

	return caller->channel >= 0 && signals_is_stop(info->ssi_signo) &&
	       (pid_t)info->ssi_pid == sudo && getpgid(sudo) == getpgrp();
}

void sudo_caller_release(struct sudo_caller *caller)
{
	identity_release(&caller->identity);
	if (caller->environment_text)
		free(caller->environment);
	free(caller->environment_text);
	json_decref(caller->request);
	release_fd(&caller->log);
	release_fd(&caller->channel);
}
