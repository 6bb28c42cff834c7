#include "launch/signals.h"

#include "util/alloc.h"

void signals_relayed(sigset_t *set)
{
	static const int relayed[] = { SIGHUP,  SIGINT,   SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2,
		                       SIGALRM, SIGWINCH, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU };

	sigemptyset(set);
	for (size_t i = 0; i < ARRAY_SIZE(relayed); i++)
		sigaddset(set, relayed[i]);
}

void signals_stop_like(int signal)
{
	sigset_t one, before;

	sigemptyset(&one);
	sigaddset(&one, signal);
	/* Raised first, so that it merges with one that is pending and stops this process once. */
	raise(signal);
	sigprocmask(SIG_UNBLOCK, &one, &before);
	sigprocmask(SIG_SETMASK, &before, NULL);
}
