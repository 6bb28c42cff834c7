/* Long work on the event loop. A task runs in slices of 0.1 ms, and the loop serves its sockets
 * between them. */
#pragma once

#include <event2/event.h>
#include <linux/types.h>
#include <stdbool.h>

/* Does a small piece of the work. Returns false if there was none left. */
typedef bool task_step(void *context);

struct task *task_new(struct event_base *loop, __u64 (*now)(void), task_step *step, void *context);
void task_free(struct task *task); /* NULL is fine */

/* Both have the task step until it is done. The second runs the first slice at once. */
void task_schedule(struct task *task);
void task_run(struct task *task);
