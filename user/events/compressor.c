#include "events/compressor.h"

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
} compressor;

static void *thread_main(void *unused)
{
	for (int before = 0;;) {
		bool last = compressor.stopping;
		int result = archives_prune_and_compress(compressor.log, compressor.keep);

		if (result && result != before)
			complain("cannot compress or remove the rotated files of %s: %s; they stay "
			         "as they are for now",
			         compressor.log, strerror(-result));
		before = result;
		if (last)
			return unused;
		if (result)
			sem_timedwait(&compressor.work,
			              &(struct timespec){ .tv_sec = time(NULL) + RETRY_SECONDS });
		else
			sem_wait(&compressor.work);
		while (!sem_trywait(&compressor.work))
			;
	}
}

int compressor_start(const char *log, size_t keep)
{
	sigset_t all, before;

	compressor.log = log;
	compressor.keep = keep;
	compressor.stopping = false;
	sem_init(&compressor.work, 0, 0);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);

	int result = pthread_create(&compressor.thread, NULL, thread_main, NULL);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return -result;
}

void compressor_wake(void)
{
	sem_post(&compressor.work);
}

void compressor_stop(void)
{
	compressor.stopping = true;
	compressor_wake();
	pthread_join(compressor.thread, NULL);
	sem_destroy(&compressor.work);
}
