#include "sandbox/begin.h"

#include <errno.h>
#include <sys/stat.h>

#include "events/journal.h"
#include "kernel/cgroup_hooks.h"
#include "sandbox/commit.h"
#include "sandbox/end.h"
#include "util/cgroup.h"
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

	if (fd < 0 || process_start_time(runner->pid) != runner->started)
		return false;
	runner->gone = event_new(sandbox_loop, take_fd(&fd), EV_READ, on_runner_gone, sandbox);
	return !event_add(runner->gone, NULL);
}

int sandbox_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < sandbox->cgroup_count; i++) {
		struct cgroup_target *cgroup = &sandbox->cgroups[i];

		cgroup->id = cgroup->id ?: cgroup_id(cgroup->path);
		if (cgroup->id && cgroup->id == cgroup_id(cgroup->path))
			result = cgroup_hooks_attach(
				cgroup->path,
				&(struct owner){ cgroup->id, sandbox->index, sandbox->subject.id },
				error);
	}
	return result;
}

/* Below the caller's own cgroup, the command stays under the same limits and the same service. */
static int plan_own_cgroup(struct sandbox *sandbox, pid_t caller, struct error *error)
{
	AUTO_FREE char *parent = NULL;
	int result = cgroup_of_process(caller, &parent, error);

	if (result)
		return result;
	if (cgroup_hooks_cover(parent))
		return fail(
			error, EEXIST,
			"this process is in a sandbox already, and one cannot be inside another; "
			"start it from outside");
	APPEND(sandbox->cgroups, sandbox->cgroup_count)->path =
		xasprintf("%s/postern-%s", parent, subject_id_text(sandbox->subject.id).text);
	sandbox->runner = (struct runner){ .pid = caller, .started = process_start_time(caller) };
	return sandbox_follow_runner(sandbox) ? 0
	                                      : fail(error, ESRCH, "process %d has ended", caller);
}

static int make_own_cgroup(const struct sandbox *sandbox, struct error *error)
{
	const char *path = sandbox->cgroups[0].path;

	if (mkdir(path, 0755))
		return fail(error, errno, "cannot make the cgroup %s: %m", path);
	return 0;
}

/* The record comes first, so that whatever follows can be undone after a crash. */
int sandbox_begin(const struct plan *plan, struct sandbox **out, struct error *error)
{
	struct sandbox *sandbox;
	int result = sandbox_new(plan->name, &sandbox, error);

	if (result)
		return result;
	sandbox->subject.labels = json_incref(plan->labels);
	sandbox->bindings = bindings_new(0, plan->rules->ruleset);
	sandbox->attach_event = event_of_notice(
		&sandbox->subject, "attach", plan->rules->policy->audit ? "auditing" : "enforcing");
	json_object_set_new(sandbox->attach_event, "uid", json_integer(plan->caller.uid));

	result = plan_own_cgroup(sandbox, plan->caller.pid, error)
	                 ?: sandbox_commit(sandbox, plan->rules, plan->source, error)
	                 ?: make_own_cgroup(sandbox, error) ?: sandbox_hook(sandbox, error);
	if (result) {
		sandbox_discard(sandbox);
		return result;
	}
	sandbox_flag(sandbox, WORD_DORMANT, false);
	journal_publish(sandbox->subject.id, json_incref(sandbox->attach_event));
	*out = sandbox;
	return 0;
}
