#include "launch/signals.h"

#include <sys/wait.h>

#include "util/alloc.h"

void signals_relayed(sigset_t *set)
{
	static const int relayed[] = { SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
		                       SIGALRM, SIGWINCH, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU };

	sigemptyset(set);
	for (size_t i = 0; i < ARRAY_SIZE(relayed); i++)
		sigaddset(set, relayed[i]);
}

bool signals_is_stop(int signal)
{
	return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU;
}

static bool take_any(const sigset_t *set, siginfo_t *info)
{
	return sigtimedwait(set, info, &(struct timespec){ 0 }) > 0;
}

bool signals_take(int signal, siginfo_t *info)
{
	sigset_t one;

	sigemptyset(&one);
	sigaddset(&one, signal);
	return take_any(&one, info);
}

void signals_discard_relayed(void)
{
	sigset_t relayed;

	signals_relayed(&relayed);
	while (take_any(&relayed, NULL))
		;
}

void signals_discard_job_control(void)
{
	for (int signal = 1; signal < SIGRTMIN; signal++)
		if (signal == SIGCONT || signals_is_stop(signal))
			signals_take(signal, NULL);
}

static bool stop_is_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	return sigismember(&pending, SIGTSTP) || sigismember(&pending, SIGTTIN) ||
	       sigismember(&pending, SIGTTOU);
}

bool signals_stop_like(int signal)
{
	sigset_t one, before;

	sigemptyset(&one);
	sigaddset(&one, signal);
	/* Raised first, so that it merges with one that is pending and stops this process once. */
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &one, &before);
	sigprocmask(SIG_SETMASK, &before, NULL);
	/* A new stop may have wiped the SIGCONT. */
	return signals_take(SIGCONT, NULL) || stop_is_pending();
}

bool signals_was_continued(pid_t child)
{
	siginfo_t info = { 0 };

	return !waitid(P_PID, child, &info, WCONTINUED | WSTOPPED | WNOHANG | WNOWAIT) &&
	       info.si_pid;
}
