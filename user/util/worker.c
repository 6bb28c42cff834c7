#include "util/worker.h"

#include <errno.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/queue.h>
#include <unistd.h>

#include "util/alloc.h"

struct job {
	STAILQ_ENTRY(job) link;
	worker_work *work;
	worker_done *done;
	void *context;
};

struct queue {
	STAILQ_HEAD(, job) jobs;
	int count; /* a semaphore */
	pthread_t thread;
	bool has_thread;
};

static struct queue quick, slow, finished;
static struct queue *const queues[] = { &quick, &slow, &finished };
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct event *on_finished;
static size_t open_jobs;

/* A NULL job stops the queue's thread. */
static void push(struct queue *queue, struct job *job)
{
	pthread_mutex_lock(&lock);
	if (job)
		STAILQ_INSERT_TAIL(&queue->jobs, job, link);
	pthread_mutex_unlock(&lock);
	eventfd_write(queue->count, 1);
}

/* Waits for a push. */
static struct job *pop(struct queue *queue)
{
	eventfd_t one;

	while (eventfd_read(queue->count, &one) < 0 && errno == EINTR)
		;
	pthread_mutex_lock(&lock);

	struct job *job = STAILQ_FIRST(&queue->jobs);

	if (job)
		STAILQ_REMOVE_HEAD(&queue->jobs, link);
	pthread_mutex_unlock(&lock);
	return job;
}

static void *thread_main(void *queue)
{
	for (struct job *job; (job = pop(queue));)
		push(job->work(job->context, queue == &quick) ? &finished : &slow, job);
	return NULL;
}

static void finish_one(int fd, short what, void *unused)
{
	AUTO_FREE struct job *job = pop(&finished);

	(void)fd, (void)what, (void)unused;
	open_jobs--;
	if (job && job->done)
		job->done(job->context);
}

static int open_queue(struct queue *queue)
{
	STAILQ_INIT(&queue->jobs);
	queue->count = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
	return queue->count < 0 ? -errno : 0;
}

static int start_thread(struct queue *queue)
{
	int failure = pthread_create(&queue->thread, NULL, thread_main, queue);

	queue->has_thread = !failure;
	return -failure;
}

int worker_start(struct event_base *loop)
{
	int result = 0;

	for (size_t i = 0; i < ARRAY_SIZE(queues); i++)
		result = open_queue(queues[i]) ?: result;
	on_finished = event_new(loop, finished.count, EV_READ | EV_PERSIST, finish_one, NULL);
	result = result ?: start_thread(&quick) ?: start_thread(&slow);
	return result ?: event_add(on_finished, NULL);
}

void worker_stop(void)
{
	if (!on_finished)
		return;
	while (open_jobs)
		finish_one(-1, 0, NULL);
	event_free(TAKE(on_finished));
	for (size_t i = 0; i < ARRAY_SIZE(queues); i++) {
		if (queues[i]->has_thread) {
			push(queues[i], NULL);
			pthread_join(queues[i]->thread, NULL);
		}
		queues[i]->has_thread = false;
		release_fd(&queues[i]->count);
	}
}

void worker_submit(worker_work *work, worker_done *done, void *context)
{
	struct job job = { .work = work, .done = done, .context = context };

	open_jobs++;
	push(&quick, xmemdup(&job, sizeof(job)));
}

bool worker_is_busy(void)
{
	return open_jobs;
}
