#include "sandbox/upkeep.h"

#include <string.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/core/worklist.h"
#include "sandbox/end.h"
#include "sandbox/expiry.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/quota.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/link_events.h"
#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/presence.h"
#include "sandbox/watch.h"
#include "util/task.h"

/* A sweep of all sandboxes takes 10 s, or longer if these limits apply. */
#define TICKS_PER_SWEEP 25
#define SWEEPS_PER_TICK 8
#define HURRIED_SWEEPS_PER_TICK 128

#define TARGET_CHECKS_PER_TICK 256
#define TICKS_PER_NETNS_CHECK 2

struct upkeep {
	enum worklist turn;
	__u32 ticks;
	__u64 last_tick;
	size_t sweep_credit; /* each sandbox adds one in each tick */
};

static void flush(struct sandbox *sandbox)
{
	event_builder_flush(sandbox);
	overload_flush(sandbox);
	expiry_check(sandbox);
}

static void sweep(struct sandbox *sandbox)
{
	worklist_add(sandbox, WAITING_SWEEP);
	quota_remove_expired(sandbox);
	flush(sandbox);
	discovery_revisit(sandbox);
	sandbox_check_targets(sandbox);
}

static void reload(struct sandbox *sandbox)
{
	watch_reload(sandbox, false);
}

/* The lists take turns, so that a long one delays no other. */
static bool work_on_next(void *context)
{
	static void (*const handlers[DUE_LISTS])(struct sandbox *) = {
		[DUE_RESCAN] = discovery_revisit,
		[DUE_TAP_SEARCH] = link_events_search_for_taps,
		[DUE_TARGET_CHECK] = sandbox_check_targets,
		[DUE_HOSTS_CHECK] = lookups_check_hosts,
		[DUE_FILES_CHECK] = watch_check,
		[DUE_RELOAD] = reload,
		[DUE_FLUSH] = flush,
		[DUE_SWEEP] = sweep,
	};
	struct sandbox_manager *manager = context;

	for (int tries = 0; tries < DUE_LISTS; tries++) {
		enum worklist list = manager->upkeep->turn =
			(manager->upkeep->turn + 1) % DUE_LISTS;
		bool waits = (list == DUE_FILES_CHECK || list == DUE_RELOAD) &&
		             watches_are_busy(manager);
		struct sandbox *sandbox = waits ? NULL : worklist_take(manager, list);

		if (sandbox) {
			handlers[list](sandbox);
			return true;
		}
	}
	return false;
}

void upkeep_start(struct sandbox_manager *manager)
{
	manager->upkeep = xalloc(sizeof(*manager->upkeep));
	manager->upkeep->last_tick = manager->now();
	manager->worklist_task = task_new(manager->loop, manager->now, work_on_next, manager);
	worklists_init(manager);
	presence_start(manager);
	watches_start(manager);
	link_flows_start(manager);
}

void upkeep_stop(struct sandbox_manager *manager)
{
	link_flows_stop(manager);
	watches_stop(manager);
	presence_stop(manager);
	table_clear(&manager->link_holders, NULL);
	table_clear(&manager->unclaimed_taps, NULL);
	task_free(TAKE(manager->worklist_task));
	free(TAKE(manager->upkeep));
}

void upkeep_add(struct sandbox *sandbox)
{
	worklist_add_first(sandbox, NEWEST_FIRST);
	worklist_add(sandbox, WAITING_SWEEP);
	worklist_add(sandbox, WAITING_FLUSH);
	presence_watch(sandbox);
}

static void take_dirty_slots(struct sandbox_manager *manager)
{
	__u8 *flags = manager->kernel->dirty_slots()->flags, *end = flags + MAX_SANDBOXES;

	for (__u8 *flag = flags; (flag = memchr(flag, true, end - flag)); flag++) {
		struct sandbox *sandbox =
			sandbox_by_id(manager, manager->kernel->slot(flag - flags)->sandbox);

		__atomic_store_n(flag, false, __ATOMIC_SEQ_CST);
		if (sandbox)
			worklist_add(sandbox, DUE_FLUSH);
	}
}

static size_t sweeps_in_tick(struct sandbox_manager *manager)
{
	size_t credit = manager->upkeep->sweep_credit + sandbox_count(manager);
	size_t limit = manager->hurried_sweeps ? HURRIED_SWEEPS_PER_TICK : SWEEPS_PER_TICK;
	size_t count = credit / TICKS_PER_SWEEP < limit ? credit / TICKS_PER_SWEEP : limit;

	manager->upkeep->sweep_credit = credit % TICKS_PER_SWEEP;
	manager->hurried_sweeps -=
		count < manager->hurried_sweeps ? count : manager->hurried_sweeps;
	return count;
}

bool upkeep_tick(struct sandbox_manager *manager)
{
	struct upkeep *upkeep = manager->upkeep;
	bool period_ends = ++upkeep->ticks % TICKS_PER_SWEEP == 0;

	/* The loop's timers stand still while the host is suspended, and grants do not. */
	if (manager->now() - upkeep->last_tick >= SECOND)
		worklist_add_all(manager, DUE_FLUSH);
	upkeep->last_tick = manager->now();

	take_dirty_slots(manager);
	watches_poll(manager);
	worklist_move(manager, WAITING_FLUSH, DUE_FLUSH, MAX_SANDBOXES);
	worklist_move(manager, WAITING_TARGET_CHECK, DUE_TARGET_CHECK, TARGET_CHECKS_PER_TICK);
	worklist_move(manager, WAITING_SWEEP, DUE_SWEEP, sweeps_in_tick(manager));
	task_run(manager->worklist_task);
	if (upkeep->ticks % TICKS_PER_NETNS_CHECK == 0)
		netns_close_unused(manager);
	if (period_ends)
		link_flows_clean(manager);
	return period_ends;
}
