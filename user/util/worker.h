/* Two threads for work that would block the event loop. Each job starts on the quick thread, and
 * moves to the slow one if it turns out to be large, so that it holds up no small job. Each thread
 * runs its jobs in the order submitted. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

/* On the quick thread it may return false, to be called again on the slow one. */
typedef bool worker_work(void *context, bool quick);
typedef void worker_done(void *context);

int worker_start(struct event_base *loop);

/* Finishes every job, including those that are submitted meanwhile. */
void worker_stop(void);

/* Runs `work` on a thread, then `done`, if there is one, on the loop. */
void worker_submit(worker_work *work, worker_done *done, void *context);

/* Whether any job is unfinished. */
bool worker_is_busy(void);
