#include "util/task.h"

#include "util/alloc.h"
#include "util/clock.h"

#define SLICE (MILLISECOND / 10)

struct task {
	struct event *timer;
	__u64 (*now)(void);
	task_step *step;
	void *context;
};

static void on_timer(int fd, short what, void *task)
{
	(void)fd, (void)what;
	task_run(task);
}

struct task *task_new(struct event_base *loop, __u64 (*now)(void), task_step *step, void *context)
{
	struct task *task = xalloc(sizeof(*task));

	*task = (struct task){ evtimer_new(loop, on_timer, task), now, step, context };
	return task;
}

void task_free(struct task *task)
{
	if (task)
		event_free(task->timer);
	free(task);
}

/* Unlike event_active(), a timer of zero lets the loop poll first. */
void task_schedule(struct task *task)
{
	if (!evtimer_pending(task->timer, NULL))
		evtimer_add(task->timer, &(struct timeval){ 0 });
}

void task_run(struct task *task)
{
	__u64 end = task->now() + SLICE;

	while (task->step(task->context)) {
		if (task->now() >= end) {
			task_schedule(task);
			return;
		}
	}
}
