#include "launch/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "launch/signals.h"

struct supervisor {
	struct child child;
	struct session *session;
	const struct sudo_caller *caller;
	int signals;
};

/* Relays all pending signals, so that a SIGCONT is sent before the report of the stop that it ended
 * is read. */
static void relay_own_signals(struct supervisor *supervisor)
{
	struct signalfd_siginfo pending[32];
	ssize_t size = read(supervisor->signals, pending, sizeof(pending));

	for (ssize_t i = 0; i < size / (ssize_t)sizeof(*pending); i++)
		if (pending[i].ssi_signo != SIGPIPE &&
		    !sudo_is_duplicate_stop(supervisor->caller, &pending[i]))
			launch_signal(&supervisor->child, pending[i].ssi_signo);
}

/* This function and the next return false when the command has ended or must be killed. */

static bool relay_callers_signal(struct supervisor *supervisor)
{
	int signal = sudo_next_signal(supervisor->caller);

	if (signal)
		launch_signal(&supervisor->child, signal);
	return signal;
}

static bool handle_command_stop(struct supervisor *supervisor)
{
	struct pollfd caller = { supervisor->caller->channel, POLLIN, 0 };
	int signal;

	if (!launch_next_stop(&supervisor->child, &signal))
		return false;
	if (!signal || !signals_stop_like(signal))
		return true;
	/* What the caller relayed while this process was stopped came before the SIGCONT. */
	while (poll(&caller, 1, 0) > 0)
		if (!relay_callers_signal(supervisor))
			return false;
	launch_signal(&supervisor->child, SIGCONT);
	return true;
}

static bool poll_once(struct supervisor *supervisor)
{
	enum {
		SIGNALS,
		EVENTS,
		CALLER,
		COMMAND
	};
	struct pollfd watched[] = {
		[SIGNALS] = { supervisor->signals, POLLIN, 0 },
		[EVENTS] = { session_fd(supervisor->session), POLLIN, 0 },
		[CALLER] = { supervisor->caller->channel, POLLIN, 0 },
		[COMMAND] = { supervisor->child.channel, POLLIN, 0 },
	};

	if (poll(watched, ARRAY_SIZE(watched), -1) < 0)
		return errno == EINTR;
	if (watched[SIGNALS].revents)
		relay_own_signals(supervisor);
	if (watched[EVENTS].revents)
		session_read(supervisor->session);
	if (watched[CALLER].revents && !relay_callers_signal(supervisor))
		return false;
	return !watched[COMMAND].revents || handle_command_stop(supervisor);
}

/* A shell in the sandbox takes the terminal, and cannot give it back to a process group outside its
 * PID namespace. */
static void reclaim_terminal(int terminal)
{
	pid_t owner = tcgetpgrp(terminal);

	if (owner > 0 && kill(-owner, 0) < 0 && errno == ESRCH)
		tcsetpgrp(terminal, getpgrp());
}

int supervise(struct launch *launch, struct session *session, const struct sudo_caller *caller,
              struct error *error)
{
	sigset_t caught;

	signals_relayed(&caught);
	sigaddset(&caught, SIGPIPE);
	sigprocmask(SIG_BLOCK, &caught, &launch->blocked);

	AUTO_CLOSE int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_CLOSE int signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
	struct supervisor supervisor = { .session = session, .caller = caller, .signals = signals };

	/* With no terminal, whoever stopped the command would not know to continue this process. */
	launch->job_control = terminal >= 0;

	int result = signals < 0 ? fail(error, errno, "cannot catch signals: %m")
	                         : launch_start(launch, &supervisor.child, error);

	if (result)
		return result;
	while (poll_once(&supervisor))
		;
	result = launch_finish(&supervisor.child);
	reclaim_terminal(terminal);
	return result;
}
