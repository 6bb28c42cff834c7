#include "launch/job.h"

#include <errno.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch/filter.h"
#include "launch/launch.h"
#include "launch/signals.h"
#include "util/child.h"

#define RUNNING (-1)

/* Init shares a process group with its parent and the command, and keeps signals blocked. So if a
 * signal from outside is pending here, it went to the whole group, and the command has had it
 * already. */
static bool was_sent_to_group(const struct job *job, int signal)
{
	siginfo_t info;

	return signals_take(signal, &info) && !info.si_pid && getpgid(job->command) == getpgrp();
}

static void deliver(struct job *job, int signal)
{
	bool already_delivered = was_sent_to_group(job, signal);

	if (signal == SIGCONT) {
		/* A new stop signal would have cleared the pending SIGCONT, so check the command's
		 * own state. */
		if (job->stop_reported)
			already_delivered = signals_was_continued(job->command);
		job->stop_reported = false;
		job->continues++;
	} else if (signals_is_stop(signal) && job->stop_reported) {
		/* This signal was sent before the launcher stopped, and the shell may have
		 * continued the job since. */
		already_delivered = true;
	}
	if (already_delivered)
		return;
	kill(job->command, signal);
	/* SIGCONT and the stop signals cancel each other. The pending ones are discarded, so that a
	 * later relay of the opposite signal is not taken for a duplicate. */
	if (signal == SIGCONT || signals_is_stop(signal))
		signals_discard_job_control();
}

static void report_stop(struct job *job, int signal)
{
	struct stop_report report = { signal, job->continues };

	send(job->channel, &report, sizeof(report), MSG_NOSIGNAL | MSG_DONTWAIT);
	job->stop_reported = true;
}

/* While a report is unanswered, a further stop waits in the kernel, where a SIGCONT can undo it. */
static int reap(struct job *job)
{
	for (;;) {
		int status, stops = job->controlled && !job->stop_reported ? WUNTRACED : 0;
		pid_t pid = waitpid(-1, &status, WNOHANG | stops);

		if (pid <= 0)
			return RUNNING;
		if (pid != job->command)
			continue;
		if (!WIFSTOPPED(status))
			return child_status(status);
		report_stop(job, WSTOPSIG(status));
	}
}

int job_serve(struct job *job)
{
	struct pollfd watched[] = { { job->children, POLLIN, 0 },
		                    { job->channel, POLLIN, 0 },
		                    { job->listener, POLLIN, 0 } };
	struct signalfd_siginfo info;
	int status, signal;

	while ((status = reap(job)) == RUNNING) {
		if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_SIZE(watched), -1)) < 0)
			return EXIT_NOT_LAUNCHED;
		if (watched[2].revents) {
			*job->mount_ns_refused = true;
			filter_refuse(job->listener);
		}
		if (watched[0].revents && read(job->children, &info, sizeof(info)) > 0)
			continue;
		if (!watched[1].revents)
			continue;
		if (recv(job->channel, &signal, sizeof(signal), 0) != sizeof(signal))
			return 128 + SIGKILL;
		deliver(job, signal);
	}
	return status;
}
