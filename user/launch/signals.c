#include "launch/signals.h"

#include <sys/wait.h>

#include "util/alloc.h"

static const int stops[] = { SIGTSTP, SIGTTIN, SIGTTOU };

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
	for (size_t i = 0; i < ARRAY_SIZE(stops); i++)
		if (signal == stops[i])
			return true;
	return false;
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
	signals_take(SIGCONT, NULL);
	for (size_t i = 0; i < ARRAY_SIZE(stops); i++)
		signals_take(stops[i], NULL);
}

static bool stop_is_pending(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < ARRAY_SIZE(stops); i++)
		if (sigismember(&pending, stops[i]))
			return true;
	return false;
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
	/* A new stop signal may have cleared the pending SIGCONT. */
	return signals_take(SIGCONT, NULL) || stop_is_pending();
}

bool signals_was_continued(pid_t child)
{
	siginfo_t info = { 0 };

	return !waitid(P_PID, child, &info, WCONTINUED | WSTOPPED | WNOHANG | WNOWAIT) &&
	       info.si_pid;
}
