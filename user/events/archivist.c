#include "events/archivist.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "events/archive.h"
#include "util/error.h"

#define RETRY_SECONDS 5

static struct {
	const char *log;
	size_t keep;
	pthread_t thread;
	sem_t work;
	atomic_bool stopping;
} archivist;

static void *serve(void *unused)
{
	for (int before = 0;;) {
		bool last = archivist.stopping;
		int result = archives_tidy(archivist.log, archivist.keep);

		if (result && result != before)
			complain("cannot compress or remove the rotated files of %s: %s; they stay "
			         "as they are for now",
			         archivist.log, strerror(-result));
		before = result;
		if (last)
			return unused;
		if (result)
			sem_timedwait(&archivist.work,
			              &(struct timespec){ .tv_sec = time(NULL) + RETRY_SECONDS });
		else
			sem_wait(&archivist.work);
		while (!sem_trywait(&archivist.work))
			;
	}
}

int archivist_start(const char *log, size_t keep)
{
	sigset_t all, before;

	archivist.log = log;
	archivist.keep = keep;
	archivist.stopping = false;
	sem_init(&archivist.work, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int result = pthread_create(&archivist.thread, NULL, serve, NULL);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -result;
}

void archivist_wake(void)
{
	sem_post(&archivist.work);
}

void archivist_stop(void)
{
	archivist.stopping = true;
	archivist_wake();
	pthread_join(archivist.thread, NULL);
	sem_destroy(&archivist.work);
}
