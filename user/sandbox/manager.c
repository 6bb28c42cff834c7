#include "sandbox/manager.h"

#include "events/event_bus.h"
#include "kernel/own_addresses.h"
#include "sandbox/adopt.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/tally_reader.h"
#include "sandbox/create.h"
#include "sandbox/end.h"
#include "sandbox/expiry.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/lookup/quota.h"
#include "sandbox/lookup/requests.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/netns_handles.h"
#include "sandbox/targets/targets.h"
#include "sandbox/watch.h"
#include "util/clock.h"
#include "util/worker.h"

#define TICKS_PER_SURVEY 2
#define TICKS_PER_RESCAN 25
#define TICKS_PER_CLEANING 150

/* Look-ups wait this long for a daemon that is stalled or being replaced. */
#define HEARTBEAT (4 * SECOND)

static struct event *timer;

static void beat(void)
{
	kernel_settings()->alive_until = clock_now() + HEARTBEAT;
}

/* Catches up with what happened to a sandbox while no daemon ran. */
static void resume(struct sandbox *sandbox)
{
	if (sandbox->runner.pid ? !sandbox_follow_runner(sandbox) : !targets_remain(sandbox)) {
		sandbox_end(sandbox, "it ended while no daemon ran", NULL);
		return;
	}
	discovery_revisit(sandbox);
	if (sandbox->slot->word & WORD_PREFETCHING)
		prefetch_start(sandbox, NULL);
	alarm_check(sandbox);
	alarm_set(sandbox);
}

static void tick(int fd, short what, void *unused)
{
	static __u32 ticks;
	struct sandbox *sandbox;

	(void)fd, (void)what, (void)unused;
	ticks++;
	beat();
	sightings_tick();
	table_foreach(sandboxes(), sandbox) {
		ledger_flush(sandbox);
		alarm_check(sandbox);
		watch_poll(sandbox);
		if ((ticks + sandbox->index) % TICKS_PER_CLEANING == 0)
			quota_remove_expired(sandbox);
		if ((ticks + sandbox->index) % TICKS_PER_RESCAN == 0)
			discovery_revisit(sandbox);
	}
	if (ticks % TICKS_PER_SURVEY == 0) {
		sandbox_end_deserted(false);
		sites_close_deserted();
	}
	if (ticks % TICKS_PER_RESCAN == 0) {
		link_flows_clean();
		adopt_postponed(resume);
	}
	event_bus_tick();
}

int upkeep_start(struct event_base *loop, __u64 least_life, struct error *error)
{
	struct sandbox *sandbox;
	int result = worker_start(loop);

	if (result)
		return fail(error, -result, "cannot start a thread: %m");
	sandbox_loop = loop;
	result = link_hooks_route(error);
	result = result ?: own_addresses_start(loop, error);
	result = result ?: lookups_start(least_life, error);
	result = result ?: requests_start(error);
	result = result ?: adopt_all(error);
	result = result ?: sightings_start(error);
	if (result)
		return result;
	beat();
	if (sandboxes()->count)
		event_bus_publish(0,
		                  event_of_notice(NULL, "daemon-started",
		                                  "Postern " VERSION " took over the sandboxes"));
	table_foreach(sandboxes(), sandbox)
		resume(sandbox);
	timer = event_new(loop, -1, EV_PERSIST, tick, NULL);
	return event_add(timer, &(struct timeval){ .tv_usec = UPKEEP_TICK / 1000 });
}

void upkeep_stop(void)
{
	struct sandbox *sandbox;

	worker_stop();
	if (timer)
		event_free(TAKE(timer));
	lookups_stop();
	table_foreach(sandboxes(), sandbox)
		ledger_flush(sandbox);
	sightings_stop();
	requests_stop();
	own_addresses_stop();
}
