#include "sandbox/end.h"

#include <errno.h>
#include <string.h>

#include "events/event_bus.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/audit/tally_reader.h"
#include "sandbox/audit/usage.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/worklist.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/requests.h"
#include "sandbox/tables/store.h"
#include "sandbox/targets/connections.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/local_nets.h"
#include "sandbox/targets/netns_handles.h"
#include "sandbox/targets/presence.h"
#include "sandbox/targets/targets.h"
#include "sandbox/watch.h"
#include "util/cgroup.h"

/* How long the kernel gets to deliver what a command wrote just before it ended. */
#define LINGER (30 * SECOND)
#define UNHOOK_TIMEOUT (5 * SECOND) /* how long a failed detach is retried */
#define FIRST_PAUSE_US 500
#define LONGEST_PAUSE_US 100000

/* An API call that waits for the end. */
struct waiter {
	sandbox_done *done;
	void *context;
	uid_t uid;
};

struct ending {
	const char *why;
	struct waiter *waiters;
	size_t waiter_count;
	__u64 deadline;        /* for closed sockets to deliver their data */
	__u64 read_by;         /* for the resolver to read its last queries */
	__u64 unhook_deadline; /* or zero before the first try */
	struct event *retry;
	long pause;
};

/* After a failure, this may be repeated. */
static int unhook(struct sandbox *sandbox)
{
	/* Closed sockets can outlive the cgroup of a run. They stay stopped. */
	if (sandbox->runner.pid) {
		sandbox_flag(sandbox, WORD_LOCKDOWN, true);
		return cgroup_destroy(sandbox->cgroups[0].path);
	}

	int result = targets_remain(sandbox);

	if (result < 0)
		return result;
	/* A removed cgroup's closed sockets keep its hooks, and may hold denied bytes if they could
	 * not be aborted. Bypassed hooks would pass those. */
	if (result)
		sandbox_flag(sandbox, WORD_BYPASS, true);
	result = connections_restore_resolvers(sandbox);
	if (result)
		complain("cannot reconnect the DNS sockets of %s to their servers: %s. One that is "
		         "in use may get no answers until it is opened again",
		         sandbox->subject.name, strerror(-result));
	return targets_unhook(sandbox);
}

static void report_leftover_hooks(const struct sandbox *sandbox, int result, struct error *error)
{
	error_format(error, -result,
	             "cannot take all the hooks off %s: %m. Those that are left deny everything, "
	             "until their cgroup or device is removed",
	             sandbox->subject.name);
	complain("%s", error->text);
}

/* Answers the waiters, and frees the ending. */
static void answer_waiters(struct ending *ending, __u32 id, int result, const struct error *error)
{
	if (!ending)
		return;
	for (size_t i = 0; i < ending->waiter_count; i++)
		ending->waiters[i].done(
			result, result ? NULL : json_pack("{s:s}", "id", subject_id_text(id).text),
			error, ending->waiters[i].context);
	event_free(ending->retry);
	free(ending->waiters);
	free(ending);
}

void sandbox_forget(struct sandbox *sandbox)
{
	static const struct error stopping = { "the daemon is stopping" };

	answer_waiters(sandbox->ending, sandbox->subject.id, -ECANCELED, &stopping);
	watch_forget(sandbox);
	secrets_forget(sandbox);
	gateway_forget(sandbox);
	presence_forget(sandbox);
	links_unindex(sandbox);
	netns_release_all(sandbox);
	worklist_remove_everywhere(sandbox);
	event_builder_free(sandbox->events);
	registry_remove(sandbox);
}

static void erase(struct sandbox *sandbox)
{
	__u32 epoch = WORD_EPOCH(sandbox->slot->word);

	slot_store_word(sandbox->slot, 0);
	sandbox->slot->sandbox = 0;
	link_flows_forget(sandbox);
	local_nets_erase(sandbox);
	secrets_erase(sandbox);
	gateway_cut(sandbox);
	store_remove(&sandbox->manager->tables, STORE_SANDBOX, sandbox->subject.id, epoch);
	sandbox_forget(sandbox);
}

void sandbox_discard(struct sandbox *sandbox)
{
	int result = sandbox->slot->word ? unhook(sandbox) : links_unhook(sandbox);
	struct error error;

	/* The hooks are bypassed. Only a sandbox with rules can stay registered for a retry. */
	if (result && sandbox->rules) {
		sandbox->notes->cut_pending = sandbox->watched = false;
		sandbox_end(sandbox, "its attach failed");
		return;
	}
	if (result)
		report_leftover_hooks(sandbox, result, &error);
	erase(sandbox);
}

/* `result` is that of taking the hooks off. */
static void finish(struct sandbox *sandbox, int result)
{
	json_t *details = json_pack("{s:I}", "sent", (json_int_t)sandbox->slot->sent);
	const struct ending *ending = sandbox->ending;
	__u32 id = sandbox->subject.id;
	struct error error = { "" };

	if (result)
		report_leftover_hooks(sandbox, result, &error);
	if (ending->waiter_count)
		json_object_set_new(details, "uid", json_integer(ending->waiters[0].uid));
	tally_reader_finish(sandbox);
	usage_finish(sandbox);
	event_builder_flush(sandbox);
	overload_flush(sandbox);
	sandbox_notice(sandbox, "detach", details, "%s", ending->why);
	event_bus_finish(id);

	struct ending *ended = TAKE(sandbox->ending);

	erase(sandbox);
	answer_waiters(ended, id, result, &error);
}

/* A query that its sender did not wait for may still have to be logged as denied. */
static bool queries_are_read(const struct sandbox *sandbox)
{
	return !(requests_are_waiting(sandbox) || lookups_is_reading(sandbox)) ||
	       sandbox_now(sandbox) > sandbox->ending->read_by;
}

/* The cgroup of a `run` has to be empty first, and its last data sent. */
static bool is_ready_to_unhook(const struct sandbox *sandbox)
{
	return !sandbox->runner.pid || (!cgroup_destroy(sandbox->cgroups[0].path) &&
	                                (sandbox_now(sandbox) > sandbox->ending->deadline ||
	                                 !connections_are_closing(sandbox)));
}

static bool gateway_is_flushed(struct sandbox *sandbox)
{
	const struct ending *ending = sandbox->ending;

	return gateway_flush(sandbox) ||
	       sandbox_now(sandbox) > (sandbox->runner.pid ? ending->deadline : ending->read_by);
}

/* The pauses between tries back off exponentially. */
static void try_to_finish(int fd, short what, void *context)
{
	struct sandbox *sandbox = context;
	struct ending *ending = sandbox->ending;

	(void)fd, (void)what;
	if (is_ready_to_unhook(sandbox) && gateway_is_flushed(sandbox) &&
	    queries_are_read(sandbox)) {
		lookups_forget(sandbox);

		int result = unhook(sandbox);

		ending->unhook_deadline =
			ending->unhook_deadline ?: sandbox_now(sandbox) + UNHOOK_TIMEOUT;
		if (!result || sandbox_now(sandbox) > ending->unhook_deadline) {
			finish(sandbox, result);
			return;
		}
	}
	evtimer_add(ending->retry, &(struct timeval){ .tv_usec = ending->pause });
	ending->pause = ending->pause < LONGEST_PAUSE_US ? 2 * ending->pause : ending->pause;
}

static void end(struct sandbox *sandbox, const char *why, const struct waiter *waiter)
{
	bool first = !sandbox->ending;

	if (first) {
		sandbox->ending = xalloc(sizeof(struct ending));
		*sandbox->ending = (struct ending){
			.why = why,
			.deadline = sandbox_now(sandbox) + LINGER,
			.read_by = sandbox_now(sandbox) + SECOND,
			.retry = evtimer_new(sandbox->manager->loop, try_to_finish, sandbox),
			.pause = FIRST_PAUSE_US,
		};
	}
	if (waiter)
		*APPEND(sandbox->ending->waiters, sandbox->ending->waiter_count) = *waiter;
	if (first)
		try_to_finish(-1, 0, sandbox);
}

void sandbox_end(struct sandbox *sandbox, const char *why)
{
	end(sandbox, why, NULL);
}

void sandbox_detach(struct sandbox *sandbox, const struct api_peer *caller, sandbox_done *done,
                    void *context)
{
	/* This is the only end that can leave processes to examine. */
	if (!sandbox->runner.pid && !sandbox->ending && sandbox_is_populated(sandbox))
		json_decref(coverage_gaps(sandbox, caller->pid));
	end(sandbox, sandbox->runner.pid == caller->pid ? "its run has ended" : "detached",
	    &(struct waiter){ done, context, caller->uid });
}

/* Closed sockets outlive their cgroup and keep its hooks, which drop everything once the sandbox
 * has ended. */
static bool is_delivering(struct sandbox *sandbox)
{
	sandbox->targets_gone_at = sandbox->targets_gone_at ?: sandbox_now(sandbox);
	return sandbox_now(sandbox) - sandbox->targets_gone_at < LINGER &&
	       connections_are_closing(sandbox);
}

void sandbox_check_targets(struct sandbox *sandbox)
{
	if (sandbox->runner.pid || sandbox->ending)
		return;

	int remain = targets_remain(sandbox);

	if (!remain && !is_delivering(sandbox))
		sandbox_end(sandbox, "its targets are gone");
	else if (remain <= 0 || presence_needs_polling(sandbox))
		worklist_add(sandbox, WAITING_TARGET_CHECK);
}

bool sandbox_end_abandoned(struct sandbox_manager *manager)
{
	size_t before = manager->by_id.count;

	for (struct sandbox *sandbox; (sandbox = worklist_take(manager, DUE_TARGET_CHECK));) {
		if (sandbox->runner.pid)
			continue;
		if (targets_remain(sandbox) == 0)
			sandbox_end(sandbox, "its targets are gone");
		else
			worklist_add(sandbox, WAITING_TARGET_CHECK);
	}
	return manager->by_id.count < before;
}
