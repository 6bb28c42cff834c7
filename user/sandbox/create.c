#include "sandbox/create.h"

#include <errno.h>
#include <sys/stat.h>

#include "events/event_bus.h"
#include "sandbox/core/commit.h"
#include "sandbox/end.h"
#include "sandbox/expiry.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/targets.h"
#include "sandbox/watch.h"
#include "util/clock.h"
#include "util/process.h"

static void on_runner_gone(int fd, short what, void *sandbox)
{
	(void)fd, (void)what;
	sandbox_end(sandbox, "its run has ended", NULL);
}

bool sandbox_follow_runner(struct sandbox *sandbox)
{
	struct runner *runner = &sandbox->runner;
	AUTO_CLOSE int fd = process_open(runner->pid);

	if (fd < 0 || !process_started_at(runner->pid, runner->started))
		return false;
	runner->gone = event_new(sandbox_loop, take_fd(&fd), EV_READ, on_runner_gone, sandbox);
	return !event_add(runner->gone, NULL);
}

static int plan_run(struct sandbox *sandbox, pid_t caller, struct error *error)
{
	int result = targets_add_own_cgroup(sandbox, caller, error);

	if (result)
		return result;
	sandbox->runner = (struct runner){ .pid = caller, .started = process_start_time(caller) };
	return sandbox_follow_runner(sandbox) ? 0
	                                      : fail(error, ESRCH, "process %d has ended", caller);
}

static int plan_targets(struct sandbox *sandbox, const struct plan *plan, json_t *warnings,
                        struct error *error)
{
	int result = plan->targets ? 0 : plan_run(sandbox, plan->caller.pid, error);

	for (size_t i = 0; !result && i < json_array_size(plan->targets); i++)
		result = targets_add_given(sandbox, json_array_get(plan->targets, i), !plan->fresh,
		                           error);
	result = result ?: discovery_survey(sandbox, !plan->fresh, error);
	if (result)
		return result;

	AUTO_JSON json_t *gaps = coverage_gaps(sandbox, plan->caller.pid);

	return json_array_extend(warnings, gaps);
}

static int make_own_cgroup(const struct sandbox *sandbox, struct error *error)
{
	if (sandbox->runner.pid && mkdir(sandbox->cgroups[0].path, 0755))
		return fail(error, errno, "cannot make the cgroup %s: %m",
		            sandbox->cgroups[0].path);
	return 0;
}

static int inherit(struct sandbox *sandbox, const struct plan *plan, struct error *error)
{
	const struct sandbox *model = plan->like ? sandbox_by_id(plan->like) : NULL;

	if (plan->like && !model)
		return fail(error, ESRCH, "the sandbox that this one was to be like has ended");

	int result = model ? bindings_copy(model->bindings, sandbox->bindings) : 0;

	return result ? fail(error, -result, "the kernel has no room for the learned addresses: %m")
	              : 0;
}

static void fill_in(struct sandbox *sandbox, const struct plan *plan)
{
	sandbox->subject.labels = json_incref(plan->labels);
	sandbox->engine = json_incref(plan->engine);
	sandbox->watched = plan->watch;
	sandbox->slot->deadline = plan->timeout ? clock_now() + plan->timeout : FOREVER;
	sandbox->bindings = bindings_new(sandbox_next_epoch(), plan->rules->ruleset);
	sandbox->attach_event = event_of_notice(
		&sandbox->subject, "attach", plan->rules->policy->audit ? "auditing" : "enforcing");
	json_object_set_new(sandbox->attach_event, "uid", json_integer(plan->caller.uid));
}

static void wake(struct sandbox *sandbox, const struct plan *plan, json_t *warnings)
{
	bool running = plan->targets && !plan->fresh && sandbox_is_populated(sandbox);

	/* Even an empty cgroup may have made sockets that live on. */
	sandbox_flag(sandbox, WORD_PREEXISTING | (running ? WORD_PREFETCHING : 0), plan->targets);
	sandbox->notes->cut_pending = false;
	sandbox_flag(sandbox, WORD_BYPASS, false);

	event_bus_publish(sandbox->subject.id, json_incref(sandbox->attach_event));
	watch_note_files(sandbox, plan->began);
	alarm_set(sandbox);
	if (running)
		prefetch_start(sandbox, NULL);
	if (plan->watch)
		coverage_check_files(sandbox, plan->caller.pid, warnings);
}

/* The record comes first, so that whatever follows can be undone after a crash. */
static int try_to_begin(const struct plan *plan, struct sandbox **out, json_t *warnings,
                        struct error *error)
{
	struct sandbox *sandbox;
	int result = sandbox_new(plan->name, &sandbox, error);

	if (result)
		return result;
	fill_in(sandbox, plan);
	result = plan_targets(sandbox, plan, warnings, error);
	result = result ?: inherit(sandbox, plan, error);
	result = result ?: sandbox_commit(sandbox, plan->rules, plan->source, error);
	result = result ?: make_own_cgroup(sandbox, error);
	result = result ?: targets_hook(sandbox, error);
	if (result) {
		sandbox_discard(sandbox);
		return result;
	}
	wake(sandbox, plan, warnings);
	*out = sandbox;
	return 0;
}

int sandbox_begin(const struct plan *plan, struct sandbox **out, json_t *warnings,
                  struct error *error)
{
	if (plan->watch && !plan->rules->policy->file_count)
		return fail(error, EINVAL,
		            "there is no file to watch; give the policy with -p FILE");

	int result = try_to_begin(plan, out, warnings, error);

	/* A workload can restart, and want its old name or tap, before upkeep sees that it went. */
	if (result == -EEXIST && sandbox_end_deserted(true))
		result = try_to_begin(plan, out, warnings, error);
	return result;
}
