#include "daemon/sweep.h"

#include "events/labels.h"
#include "util/clock.h"

#define TURN_TIME (MILLISECOND / 2)

static LIST_HEAD(, sweep) sweeps;

static void end(struct sweep *sweep, bool cancelled)
{
	LIST_REMOVE(sweep, link);
	event_free(sweep->turn);
	sweep->finish(sweep, cancelled);
}

static enum sweep_step visit_next(struct sweep *sweep)
{
	__u64 position = sweep->position;
	struct sandbox *sandbox = sandbox_next(sweep->manager, &position);

	if (!sandbox || position > sweep->last)
		return SWEEP_STOP;

	bool selected = labels_match(sweep->selector, sandbox_subject(sandbox)->labels);
	enum sweep_step step = selected ? sweep->visit(sweep, sandbox) : SWEEP_NEXT;

	if (step != SWEEP_STOP)
		sweep->position = position;
	return step;
}

static void take_turn(int fd, short what, void *sweep)
{
	__u64 deadline = clock_now() + TURN_TIME;
	enum sweep_step step;

	(void)fd, (void)what;
	do
		step = visit_next(sweep);
	while (step == SWEEP_NEXT && clock_now() < deadline);
	if (step == SWEEP_NEXT)
		sweep_resume(sweep);
	else if (step == SWEEP_STOP)
		end(sweep, false);
}

void sweep_start(struct sweep *sweep, struct event_base *loop)
{
	sweep->last = sandbox_last_position(sweep->manager);
	sweep->turn = evtimer_new(loop, take_turn, sweep);
	if (!sweep->turn)
		abort();
	LIST_INSERT_HEAD(&sweeps, sweep, link);
	take_turn(-1, 0, sweep);
}

/* Unlike event_active(), a timer lets the loop poll its descriptors first. */
void sweep_resume(struct sweep *sweep)
{
	evtimer_add(sweep->turn, &(struct timeval){ 0 });
}

void sweeps_cancel(void)
{
	for (struct sweep *sweep = LIST_FIRST(&sweeps), *next; sweep; sweep = next) {
		next = LIST_NEXT(sweep, link);
		end(sweep, true);
	}
}
