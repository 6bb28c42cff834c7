/* One thread for work that would block the event loop. Jobs run in the order submitted. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

typedef void worker_step(void *context);

int worker_start(struct event_base *loop);

/* Finishes every job, including those that are submitted meanwhile. */
void worker_stop(void);

/* Runs `work` on the thread, then `done`, if there is one, on the loop. */
void worker_submit(worker_step *work, worker_step *done, void *context);

/* Whether any job is unfinished. */
bool worker_is_busy(void);
