#include "kernel/heartbeat.h"

#include <pthread.h>
#include <semaphore.h>

#include "util/alloc.h"
#include "util/clock.h"

#define INTERVAL (200 * MILLISECOND)

struct heartbeat {
	struct settings *settings;
	__u64 (*now)(void);
	pthread_t thread;
	sem_t released;
};

void heartbeat_send(struct settings *settings, __u64 now)
{
	__atomic_store_n(&settings->alive_until, now + HEARTBEAT, __ATOMIC_RELAXED);
}

static void *send_until_released(void *context)
{
	struct heartbeat *heartbeat = context;

	for (;;) {
		__u64 next = clock_read(CLOCK_MONOTONIC) + INTERVAL;

		if (!sem_clockwait(&heartbeat->released, CLOCK_MONOTONIC,
		                   &(struct timespec){ next / SECOND, next % SECOND }))
			return NULL;
		heartbeat_send(heartbeat->settings, heartbeat->now());
	}
}

struct heartbeat *heartbeat_keep(struct settings *settings, __u64 (*now)(void))
{
	AUTO_FREE struct heartbeat *heartbeat = xalloc(sizeof(*heartbeat));

	heartbeat_send(settings, now());
	heartbeat->settings = settings;
	heartbeat->now = now;
	if (sem_init(&heartbeat->released, false, 0) ||
	    pthread_create(&heartbeat->thread, NULL, send_until_released, heartbeat))
		return NULL;
	return TAKE(heartbeat);
}

void heartbeat_release(struct heartbeat **heartbeat)
{
	AUTO_FREE struct heartbeat *owned = TAKE(*heartbeat);

	if (!owned)
		return;
	sem_post(&owned->released);
	pthread_join(owned->thread, NULL);
	sem_destroy(&owned->released);
	heartbeat_send(owned->settings, owned->now());
}
