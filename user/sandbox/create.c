#include "sandbox/create.h"

#include <errno.h>
#include <sys/stat.h>

#include "events/event_bus.h"
#include "sandbox/adopt.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/worklist.h"
#include "sandbox/end.h"
#include "sandbox/expiry.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/gateway/overview.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/keep.h"
#include "sandbox/lookup/container_dns.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/lookup/proxies.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/older_sockets.h"
#include "sandbox/targets/orphans.h"
#include "sandbox/targets/targets.h"
#include "sandbox/upkeep.h"
#include "sandbox/watch.h"
#include "util/clock.h"
#include "util/worker.h"

#define MAX_LABELS_SIZE 4096   /* they are in each of its events */
#define MAX_COMMAND_SIZE 16384 /* it is in each list of the sandboxes */

struct creation {
	struct sandbox_manager *manager;
	struct sandbox_spec spec;
	json_t *source;
	__u64 read_at; /* CLOCK_REALTIME before the policy's files were read */
	struct rules *rules;
	__u32 model_id; /* of the sandbox to copy from, or zero */
	struct rules *model_rules;
	int result;
	struct error error;
	sandbox_done *done;
	void *context;
};

static void on_runner_gone(int fd, short what, void *sandbox)
{
	(void)fd, (void)what;
	sandbox_end(sandbox, "its run has ended");
}

/* -ESRCH means that the process has exited. */
static int watch_runner(struct sandbox *sandbox)
{
	struct run_process *runner = &sandbox->runner;
	AUTO_CLOSE int fd = process_open(runner->pid);
	int result = process_started_at(runner->pid, runner->started);

	if (result <= 0)
		return result ?: -ESRCH;
	/* With EINVAL, the pid has been reused for a thread. */
	if (fd < 0)
		return fd == -EINVAL ? -ESRCH : process_unless_gone(runner->pid, fd) ?: -ESRCH;
	runner->gone = event_new(sandbox->manager->loop, fd, EV_READ, on_runner_gone, sandbox);
	if (event_add(runner->gone, NULL)) {
		event_free(TAKE(runner->gone));
		return -ENOMEM;
	}
	take_fd(&fd);
	return 0;
}

static void follow_runner_again(int fd, short what, void *context)
{
	struct sandbox *sandbox = context;

	event_free(TAKE(sandbox->runner.gone));
	if (!sandbox_follow_runner(sandbox))
		on_runner_gone(fd, what, sandbox);
}

bool sandbox_follow_runner(struct sandbox *sandbox)
{
	int result = watch_runner(sandbox);

	if (result && result != -ESRCH) {
		sandbox->runner.gone =
			evtimer_new(sandbox->manager->loop, follow_runner_again, sandbox);
		evtimer_add(sandbox->runner.gone, &(struct timeval){ .tv_sec = 1 });
	}
	return result != -ESRCH;
}

static int add_run_target(struct sandbox *sandbox, pid_t caller, struct error *error)
{
	int result = targets_add_own_cgroup(sandbox, caller, error);

	if (result)
		return result;
	sandbox->runner.pid = caller;
	result = process_start_time(caller, &sandbox->runner.started) ?: watch_runner(sandbox);
	if (result == -ESRCH)
		return fail(error, ESRCH, "process %d has ended", caller);
	return result ? fail(error, -result, "cannot watch process %d: %m", caller) : 0;
}

static int add_targets(struct sandbox *sandbox, const struct creation *creation, json_t *warnings,
                       struct error *error)
{
	int result = creation->spec.targets
	                     ? 0
	                     : add_run_target(sandbox, creation->spec.caller.pid, error);

	for (size_t i = 0; !result && i < json_array_size(creation->spec.targets); i++)
		result = targets_add_given(sandbox, json_array_get(creation->spec.targets, i),
		                           !creation->spec.fresh, error);
	result = result ?: discovery_scan(sandbox, !creation->spec.fresh, error);
	if (result)
		return result;

	AUTO_JSON json_t *gaps = coverage_gaps(sandbox, creation->spec.caller.pid);

	return json_array_extend(warnings, gaps);
}

static int make_own_cgroup(const struct sandbox *sandbox, struct error *error)
{
	if (sandbox->runner.pid && mkdir(sandbox->cgroups[0].path, 0755))
		return fail(error, errno, "cannot make the cgroup %s: %m",
		            sandbox->cgroups[0].path);
	return 0;
}

static int copy_bindings(struct sandbox *sandbox, const struct creation *creation,
                         struct error *error)
{
	const struct sandbox *model =
		creation->model_id ? sandbox_by_id(sandbox->manager, creation->model_id) : NULL;

	if (creation->model_id && !model)
		return fail(error, ESRCH, "the sandbox that this one was to be like has ended");

	int result = model ? bindings_copy(model->bindings, sandbox->bindings) : 0;

	return result ? fail(error, -result, "the kernel has no room for the learned addresses: %m")
	              : 0;
}

/* A create that fails later erases the secrets with the sandbox. */
static int add_secrets(struct sandbox *sandbox, const struct creation *creation,
                       struct error *error)
{
	struct secrets_input input = { creation->spec.secrets, creation->spec.read_as,
		                       sandbox_by_id(sandbox->manager, creation->model_id),
		                       creation->spec.placeholders };
	struct secrets_undo undo;
	int result = secrets_stage(sandbox, creation->rules->policy, &input, &undo, error);

	if (!result)
		secrets_settle(sandbox, &undo, true);
	return result;
}

/* This comes before the hooks, so a container that was locked down has no open moment. */
static int resume_lockdown(struct sandbox *sandbox, struct error *error)
{
	int result = keep_has_lockdown(sandbox, error);

	if (result > 0)
		sandbox_flag(sandbox, WORD_LOCKDOWN, true);
	return result < 0 ? result : 0;
}

static void fill_in(struct sandbox *sandbox, const struct creation *creation)
{
	sandbox->events = event_builder_new();
	sandbox->subject.labels = json_incref(creation->spec.labels);
	sandbox->digests = json_incref(creation->spec.digests);
	sandbox->engine = json_incref(creation->spec.engine);
	sandbox->keep = json_incref(creation->spec.keep);
	sandbox->job = json_incref(creation->spec.job);
	sandbox->command = json_incref(creation->spec.command);
	sandbox->user = json_incref(creation->spec.user);
	sandbox->guard = json_incref(creation->spec.guard);
	sandbox->watched = creation->spec.watch;
	sandbox->slot->deadline =
		creation->spec.timeout ? sandbox_now(sandbox) + creation->spec.timeout : FOREVER;
	sandbox->bindings = bindings_new(&sandbox->manager->tables, creation->rules->ruleset,
	                                 sandbox_search_list(sandbox));
	sandbox->attach_event =
		event_of_notice(&sandbox->subject, "attach",
	                        creation->rules->policy->audit ? "auditing" : "enforcing");
	json_object_set_new(sandbox->attach_event, "uid", json_integer(creation->spec.caller.uid));
}

static void start_enforcing(struct sandbox *sandbox, const struct creation *creation,
                            json_t *warnings)
{
	bool running =
		creation->spec.targets && !creation->spec.fresh && sandbox_is_populated(sandbox);

	/* Even an empty cgroup may have made sockets that live on. */
	sandbox_flag(sandbox, WORD_PREEXISTING | (running ? WORD_PREFETCHING : 0),
	             creation->spec.targets);
	sandbox->notes->cut_pending = false;
	sandbox_flag(sandbox, WORD_BYPASS | (running ? 0 : WORD_PREFETCHING), false);
	orphans_hand_over(sandbox);
	if (running)
		older_sockets_claim(sandbox);
	if (sandbox->job)
		older_sockets_spare_runner(sandbox, creation->spec.caller.pid);

	event_bus_publish(sandbox->subject.id, json_incref(sandbox->attach_event));
	if (sandbox->slot->word & WORD_LOCKDOWN)
		sandbox_notice(sandbox, "lockdown", json_pack("{s:i}", "cut", 0),
		               "locked down, as its container was before");
	coverage_log_first(sandbox, creation->spec.fresh);
	upkeep_add(sandbox);
	gateway_follow(sandbox);
	watch_note_files(sandbox, creation->read_at);
	expiry_arm(sandbox);
	discovery_retry_if_failed(sandbox);
	if (running)
		prefetch_start(sandbox, NULL);
	if (creation->spec.watch)
		coverage_check_files(sandbox, creation->spec.caller.pid, warnings);
	/* `run` hides the files, and a new container does not have its own root folder yet. */
	if (creation->spec.targets && !creation->spec.fresh)
		overview_warn_of_files(sandbox, NULL, creation->spec.caller.pid, warnings);
}

/* The record comes first, so that whatever follows can be undone after a crash. */
static int try_to_create(const struct creation *creation, struct sandbox **out, json_t *warnings,
                         struct error *error)
{
	struct sandbox *sandbox;
	int result = registry_add(creation->manager, creation->spec.name, &sandbox, error);

	if (result)
		return result;
	fill_in(sandbox, creation);
	result = add_targets(sandbox, creation, warnings, error);
	sandbox->slot->refusals_forgotten = sandbox->mending;
	result = result ?: copy_bindings(sandbox, creation, error);
	result = result ?: add_secrets(sandbox, creation, error);
	result = result ?: gateway_prepare(sandbox->manager, creation->rules->policy, error);
	result = result
	                 ?: sandbox_commit(sandbox, creation->rules, creation->source,
	                                   lookups_bind_hosts, error);
	result = result ?: resume_lockdown(sandbox, error);
	result = result ?: make_own_cgroup(sandbox, error);
	result = result ?: targets_hook(sandbox, error);
	if (result && sandbox->mending && sandbox->rules) {
		adopt_as_orphan(sandbox);
		return fail(error, EIO, "%s. The targets stay closed, as orphans", error->text);
	}
	if (result) {
		sandbox_discard(sandbox);
		return result;
	}
	start_enforcing(sandbox, creation, warnings);
	*out = sandbox;
	return 0;
}

static int create(const struct creation *creation, struct sandbox **out, json_t *warnings,
                  struct error *error)
{
	if (creation->spec.watch && !creation->rules->policy->file_count)
		return fail(error, EINVAL,
		            "there is no file to watch; give the policy with -p FILE");

	int result = try_to_create(creation, out, warnings, error);
	struct sandbox *namesake = result == -EEXIST && creation->spec.name
	                                   ? sandbox_find(creation->manager, creation->spec.name)
	                                   : NULL;

	/* A restarted workload may ask for its name or tap before its old sandbox has ended. */
	if (namesake)
		worklist_add(namesake, DUE_TARGET_CHECK);
	if (result == -EEXIST && sandbox_end_abandoned(creation->manager))
		result = try_to_create(creation, out, warnings, error);
	return result;
}

/* On a worker thread. */
static bool compile(void *context, bool quick)
{
	struct creation *creation = context;
	struct error *error = &creation->error;
	AUTO_JSON json_t *source = sandbox_source_to_load(creation->manager, creation->source);

	if (quick && rules_are_large(creation->model_rules))
		return false;
	creation->result = creation->model_rules ? rules_without_grants(creation->model_rules,
	                                                                &creation->rules, error)
	                                         : rules_load(&creation->manager->tables, source,
	                                                      quick, &creation->rules, error);
	return !quick || creation->result != -EFBIG;
}

static void finish(void *context)
{
	AUTO_FREE struct creation *creation = context;
	AUTO_JSON json_t *warnings = json_array();
	struct sandbox *sandbox = NULL;
	int result = creation->result ?: create(creation, &sandbox, warnings, &creation->error);
	json_t *summary = result ? NULL : sandbox_summary(sandbox);

	if (summary)
		overview_add_setup(sandbox, summary);
	json_object_set(summary, "warnings", warnings);
	rules_drop_later(creation->model_rules);
	rules_drop_later(creation->rules);
	json_decref(creation->source);
	creation->done(result, summary, &creation->error, creation->context);
}

static void on_proxy_resolved(int result, const struct error *error, void *context)
{
	struct creation *creation = context;

	creation->result = result;
	creation->error = *error;
	finish(creation);
}

static void resolve_proxy(void *context)
{
	struct creation *creation = context;

	if (creation->result)
		finish(creation);
	else
		proxies_resolve(creation->manager, creation->rules->policy, on_proxy_resolved,
		                creation);
}

static bool are_labels(json_t *labels)
{
	const char *key;
	const json_t *value;

	json_object_foreach(labels, key, value)
		if (!*key || !json_is_string(value))
			return false;
	return json_is_object(labels) &&
	       json_dumpb(labels, NULL, 0, JSON_COMPACT) <= MAX_LABELS_SIZE;
}

static bool are_absolute(const json_t *paths)
{
	const json_t *path;
	size_t i;

	json_array_foreach(paths, i, path)
		if (*(json_string_value(path) ?: "") != '/')
			return false;
	return true;
}

static int check_spec(const struct sandbox_spec *spec, struct error *error)
{
	if (json_dumpb(spec->command, NULL, 0, JSON_COMPACT) + json_string_length(spec->user) >
	    MAX_COMMAND_SIZE)
		return fail(error, EINVAL, "\"command\" and \"user\" may have %d bytes together",
		            MAX_COMMAND_SIZE);
	if (spec->guard && spec->targets)
		return fail(error, EINVAL, "a \"guard\" goes with \"run\": true");
	if (!are_absolute(spec->keep))
		return fail(error, EINVAL, "\"keep\" takes absolute paths");
	if (spec->job && (!spec->targets || spec->engine))
		return fail(error, EINVAL, "a \"job\" has \"targets\", and no \"engine\"");
	if (spec->labels && !are_labels(spec->labels))
		return fail(error, EINVAL, "labels are an object of strings, of %d bytes at most",
		            MAX_LABELS_SIZE);
	return spec->engine ? container_dns_check(spec->engine, error) : 0;
}

static int choose_source(struct creation *creation)
{
	const struct sandbox_spec *spec = &creation->spec;

	if (!spec->like) {
		creation->source = json_incref(spec->source) ?: json_object();
		return 0;
	}

	const struct sandbox *model = sandbox_find(creation->manager, spec->like);

	if (spec->source)
		return fail(&creation->error, EINVAL, "give either a \"policy\" or \"like\"");
	if (!model)
		return fail(&creation->error, ESRCH,
		            "there is no sandbox '%s'; 'postern ls' lists them", spec->like);
	creation->model_id = model->subject.id;
	creation->model_rules = rules_hold(model->rules);
	creation->source = json_incref(model->source);
	return 0;
}

void sandbox_create(struct sandbox_manager *manager, const struct sandbox_spec *spec,
                    sandbox_done *done, void *context)
{
	struct creation creation = { .manager = manager,
		                     .spec = *spec,
		                     .read_at = clock_read(CLOCK_REALTIME_COARSE),
		                     .done = done,
		                     .context = context };
	int result = check_spec(spec, &creation.error) ?: choose_source(&creation);

	if (result)
		done(result, NULL, &creation.error, context);
	else
		worker_submit(compile, resolve_proxy, xmemdup(&creation, sizeof(creation)));
}
