#include "sandbox/core/worklist.h"

#include "util/task.h"

void worklists_init(struct sandbox_manager *manager)
{
	for (enum worklist list = 0; list < WORKLISTS; list++)
		TAILQ_INIT(&manager->worklists[list]);
}

static bool is_listed(const struct sandbox *sandbox, enum worklist list)
{
	return sandbox->places[list].tqe_prev;
}

static void add(struct sandbox *sandbox, enum worklist list, bool first)
{
	struct sandbox_manager *manager = sandbox->manager;

	if (is_listed(sandbox, list))
		return;
	if (first)
		TAILQ_INSERT_HEAD(&manager->worklists[list], sandbox, places[list]);
	else
		TAILQ_INSERT_TAIL(&manager->worklists[list], sandbox, places[list]);
	if (list < DUE_LISTS)
		task_schedule(manager->worklist_task);
}

void worklist_add(struct sandbox *sandbox, enum worklist list)
{
	add(sandbox, list, false);
}

void worklist_add_first(struct sandbox *sandbox, enum worklist list)
{
	add(sandbox, list, true);
}

void worklist_add_all(struct sandbox_manager *manager, enum worklist list)
{
	struct sandbox *sandbox;

	TAILQ_FOREACH(sandbox, &manager->worklists[NEWEST_FIRST], places[NEWEST_FIRST])
		worklist_add(sandbox, list);
}

void worklist_put_newest_first(struct sandbox_manager *manager, enum worklist list, size_t count)
{
	struct sandbox *sandbox, *last = NULL;

	TAILQ_FOREACH(sandbox, &manager->worklists[NEWEST_FIRST], places[NEWEST_FIRST]) {
		if (!count--)
			break;
		worklist_remove(sandbox, list);
		if (last)
			TAILQ_INSERT_AFTER(&manager->worklists[list], last, sandbox, places[list]);
		else
			worklist_add_first(sandbox, list);
		last = sandbox;
	}
}

void worklist_remove(struct sandbox *sandbox, enum worklist list)
{
	if (!is_listed(sandbox, list))
		return;
	TAILQ_REMOVE(&sandbox->manager->worklists[list], sandbox, places[list]);
	sandbox->places[list].tqe_prev = NULL;
}

void worklist_remove_everywhere(struct sandbox *sandbox)
{
	for (enum worklist list = 0; list < WORKLISTS; list++)
		worklist_remove(sandbox, list);
}

struct sandbox *worklist_take(struct sandbox_manager *manager, enum worklist list)
{
	struct sandbox *sandbox = TAILQ_FIRST(&manager->worklists[list]);

	if (sandbox)
		worklist_remove(sandbox, list);
	return sandbox;
}

void worklist_move(struct sandbox_manager *manager, enum worklist from, enum worklist to,
                   size_t limit)
{
	for (struct sandbox *sandbox; limit-- && (sandbox = worklist_take(manager, from));)
		worklist_add(sandbox, to);
}
