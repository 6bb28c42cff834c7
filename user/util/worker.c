#include "util/worker.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "util/alloc.h"

struct job {
	STAILQ_ENTRY(job) link;
	worker_step *work, *done;
	void *context;
};

STAILQ_HEAD(jobs, job);

static struct jobs waiting = STAILQ_HEAD_INITIALIZER(waiting);
static struct jobs finished = STAILQ_HEAD_INITIALIZER(finished);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_t thread;
static int waiting_count = -1, finished_count = -1; /* semaphores */
static struct event *on_finished;
static size_t open_jobs;

static void push(struct jobs *queue, int count, struct job *job)
{
	pthread_mutex_lock(&lock);
	if (job)
		STAILQ_INSERT_TAIL(queue, job, link);
	pthread_mutex_unlock(&lock);
	eventfd_write(count, 1);
}

/* Waits for a push. */
static struct job *pop(struct jobs *queue, int count)
{
	eventfd_t one;

	while (eventfd_read(count, &one) < 0 && errno == EINTR)
		;
	pthread_mutex_lock(&lock);

	struct job *job = STAILQ_FIRST(queue);

	if (job)
		STAILQ_REMOVE_HEAD(queue, link);
	pthread_mutex_unlock(&lock);
	return job;
}

static void *thread_main(void *unused)
{
	for (struct job *job; (job = pop(&waiting, waiting_count));) {
		job->work(job->context);
		push(&finished, finished_count, job);
	}
	return unused;
}

static void finish_one(int fd, short what, void *unused)
{
	AUTO_FREE struct job *job = pop(&finished, fd);

	(void)what, (void)unused;
	open_jobs--;
	if (job && job->done)
		job->done(job->context);
}

int worker_start(struct event_base *loop)
{
	waiting_count = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	finished_count = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	if (waiting_count < 0 || finished_count < 0)
		return -errno;

	int failure = pthread_create(&thread, NULL, thread_main, NULL);

	if (failure)
		return -failure;
	on_finished = event_new(loop, finished_count, EV_READ | EV_PERSIST, finish_one, NULL);
	return event_add(on_finished, NULL);
}

void worker_stop(void)
{
	if (!on_finished)
		return;
	while (open_jobs)
		finish_one(finished_count, 0, NULL);
	push(&waiting, waiting_count, NULL);
	pthread_join(thread, NULL);
	event_free(TAKE(on_finished));
	release_fd(&waiting_count);
	release_fd(&finished_count);
}

void worker_submit(worker_step *work, worker_step *done, void *context)
{
	struct job job = { .work = work, .done = done, .context = context };

	open_jobs++;
	push(&waiting, waiting_count, xmemdup(&job, sizeof(job)));
}

bool worker_is_busy(void)
{
	return open_jobs;
}
