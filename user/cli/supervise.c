#include "cli/supervise.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "launch/signals.h"

struct supervisor {
	struct child child;
	struct session *session;
	const struct caller *caller;
	int signals;
	int terminal; /* the controlling one, or -1 */
};

static void relay_own_signal(const struct supervisor *supervisor)
{
	struct signalfd_siginfo info;

	if (read(supervisor->signals, &info, sizeof(info)) > 0 && info.ssi_signo != SIGPIPE)
		launch_signal(&supervisor->child, info.ssi_signo);
}

/* Both of these return false when the command has ended, or must. */

static bool relay_callers_signal(const struct supervisor *supervisor)
{
	int signal = sudo_next_signal(supervisor->caller);

	if (signal)
		launch_signal(&supervisor->child, signal);
	return signal;
}

static bool follow_command(const struct supervisor *supervisor)
{
	int signal = launch_next_stop(&supervisor->child);

	/* With no terminal there is no job control, and whoever stopped the command would not know
	 * to continue this process too. */
	if (signal && supervisor->terminal >= 0)
		signals_stop_like(signal);
	return signal;
}

static bool attend(const struct supervisor *supervisor)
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
		relay_own_signal(supervisor);
	if (watched[EVENTS].revents)
		session_read(supervisor->session);
	if (watched[CALLER].revents && !relay_callers_signal(supervisor))
		return false;
	return !watched[COMMAND].revents || follow_command(supervisor);
}

/* A shell in the sandbox takes the terminal, and cannot name the process group to return it to. */
static void reclaim_terminal(int terminal)
{
	pid_t owner = tcgetpgrp(terminal);

	if (owner > 0 && kill(-owner, 0) < 0 && errno == ESRCH)
		tcsetpgrp(terminal, getpgrp());
}

int supervise(struct launch *launch, struct session *session, const struct caller *caller,
              struct error *error)
{
	sigset_t caught;

	signals_relayed(&caught);
	sigaddset(&caught, SIGPIPE);
	sigprocmask(SIG_BLOCK, &caught, &launch->blocked);

	AUTO_CLOSE int terminal = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_CLOSE int signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
	struct supervisor supervisor = {
		.session = session, .caller = caller, .signals = signals, .terminal = terminal
	};
	int result = signals < 0 ? fail(error, errno, "cannot catch signals: %m")
	                         : launch_start(launch, &supervisor.child, error);

	if (result)
		return result;
	while (attend(&supervisor))
		;
	result = launch_finish(&supervisor.child);
	reclaim_terminal(terminal);
	return result;
}
