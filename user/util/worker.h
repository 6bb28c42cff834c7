/* One thread for what would stall the event loop. Jobs run in the order given. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

typedef void worker_step(void *context);

int worker_start(struct event_base *loop);

/* Finishes every job, and those that they give rise to. */
void worker_stop(void);

/* Runs `work` on the thread, then `done`, if there is one, on the loop. */
void worker_submit(worker_step *work, worker_step *done, void *context);

/* Some job is not done yet. */
bool worker_is_busy(void);
