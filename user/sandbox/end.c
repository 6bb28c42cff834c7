#include "sandbox/end.h"

#include "events/event_bus.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/tally_reader.h"
#include "sandbox/core/commit.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/requests.h"
#include "sandbox/tables/store.h"
#include "sandbox/targets/connections.h"
#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/netns_handles.h"
#include "sandbox/targets/targets.h"
#include "util/cgroup.h"
#include "util/clock.h"

/* How long the kernel gets to deliver what a command wrote just before it ended. */
#define LINGER (30 * SECOND)
#define FIRST_PAUSE_US 500
#define LONGEST_PAUSE_US 100000

struct ending {
	const char *why;
	struct farewell *farewells;
	size_t farewell_count;
	__u64 deadline;
	long pause;
};

static void unhook(struct sandbox *sandbox)
{
	/* Closed sockets can outlive the cgroup of a run. They stay stopped. */
	if (sandbox->runner.pid) {
		sandbox_flag(sandbox, WORD_LOCKDOWN, true);
		cgroup_destroy(sandbox->cgroups[0].path);
		return;
	}
	/* A removed cgroup's closed sockets keep its hooks, and may hold denied bytes if they could
	 * not be aborted. Dormant hooks would pass those. */
	if (targets_remain(sandbox))
		sandbox_flag(sandbox, WORD_BYPASS, true);
	connections_restore_resolvers(sandbox);
	targets_unhook(sandbox);
}

static void erase(struct sandbox *sandbox)
{
	__u32 epoch = WORD_EPOCH(sandbox->slot->word);

	slot_store_word(sandbox->slot, 0);
	link_flows_forget(sandbox);
	sandbox->slot->sandbox = 0;
	store_remove(STORE_SANDBOX, sandbox->subject.id, epoch);
	sites_close_of(sandbox);
	bindings_free(sandbox->bindings);
	rules_drop_later(sandbox->rules);
	sandbox_free(sandbox);
}

void sandbox_discard(struct sandbox *sandbox)
{
	if (sandbox->slot->word)
		unhook(sandbox);
	else
		links_unhook(sandbox);
	erase(sandbox);
}

static void finish(struct sandbox *sandbox)
{
	AUTO_FREE struct ending *ending = sandbox->ending;
	json_t *details = json_pack("{s:I}", "sent", (json_int_t)sandbox->slot->sent);

	if (ending->farewell_count)
		json_object_set_new(details, "uid", json_integer(ending->farewells[0].uid));
	requests_drain();
	dns_service_forget(lookups_service(), sandbox->subject.id);
	unhook(sandbox);
	sightings_finish(sandbox);
	ledger_flush(sandbox);
	ledger_notice(sandbox, "detach", details, "%s", ending->why);
	event_bus_finish(sandbox->subject.id);
	erase(sandbox);
	for (size_t i = 0; i < ending->farewell_count; i++)
		ending->farewells[i].done(ending->farewells[i].context);
	free(ending->farewells);
}

static void proceed(int fd, short what, void *context)
{
	struct sandbox *sandbox = context;
	struct ending *ending = sandbox->ending;

	(void)fd, (void)what;
	if (!sandbox->runner.pid ||
	    (!cgroup_destroy(sandbox->cgroups[0].path) &&
	     (clock_now() > ending->deadline || !connections_are_closing(sandbox)))) {
		finish(sandbox);
		return;
	}
	event_base_once(sandbox_loop, -1, EV_TIMEOUT, proceed, sandbox,
	                &(struct timeval){ .tv_usec = ending->pause });
	ending->pause = ending->pause < LONGEST_PAUSE_US ? 2 * ending->pause : ending->pause;
}

void sandbox_end(struct sandbox *sandbox, const char *why, const struct farewell *farewell)
{
	bool first = !sandbox->ending;

	if (first)
		sandbox->ending = xmemdup(&(struct ending){ .why = why,
		                                            .deadline = clock_now() + LINGER,
		                                            .pause = FIRST_PAUSE_US },
		                          sizeof(struct ending));
	if (farewell)
		*APPEND(sandbox->ending->farewells, sandbox->ending->farewell_count) = *farewell;
	if (first)
		proceed(-1, 0, sandbox);
}

/* Closed sockets outlive their cgroup and keep its hooks, which drop everything once the sandbox
 * has ended. */
static bool is_delivering(struct sandbox *sandbox)
{
	sandbox->deserted = sandbox->deserted ?: clock_now();
	return clock_now() - sandbox->deserted < LINGER && connections_are_closing(sandbox);
}

bool sandbox_end_deserted(bool at_once)
{
	size_t before = sandboxes()->count;
	struct sandbox *sandbox;

	table_foreach(sandboxes(), sandbox)
		if (!sandbox->runner.pid && !targets_remain(sandbox) &&
		    (at_once || !is_delivering(sandbox)))
			sandbox_end(sandbox, "its targets are gone", NULL);
	return sandboxes()->count < before;
}
