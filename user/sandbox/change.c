/* Changes to a live sandbox. Those that need compiling take turns, and compile on the worker. */
#include <errno.h>

#include "policy/diff.h"
#include "policy/grant.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/worklist.h"
#include "sandbox/expiry.h"
#include "sandbox/gateway/asks.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/gateway/overview.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/keep.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/lookup/proxies.h"
#include "sandbox/save.h"
#include "sandbox/targets/cut.h"
#include "sandbox/watch.h"
#include "util/clock.h"
#include "util/file_guard.h"
#include "util/process.h"
#include "util/text.h"
#include "util/units.h"
#include "util/worker.h"

/* The worker sees only this, never the sandbox, which may end meanwhile. */
struct change {
	struct sandbox_manager *manager;
	struct change *next; /* for the same sandbox */
	struct change_request request;
	__u32 sandbox;
	pid_t caller;    /* or zero */
	json_t *details; /* for its notice */
	json_t *source, *report;
	struct file_guard guard; /* of a reload under `run`; otherwise its descriptor is -1 */
	struct rules *old, *new;
	struct search_list search;
	struct save_target save; /* of an approval that is saved */
	__u64 read_at;           /* CLOCK_REALTIME before the policy's files were read */
	int result;
	struct error error;
};

static json_t *details_of(const struct api_peer *caller)
{
	return caller ? json_pack("{s:I}", "uid", (json_int_t)caller->uid) : json_object();
}

static json_t *report_of(const struct sandbox *sandbox, json_t *difference, size_t cut)
{
	json_t *report =
		json_pack("{s:s, s:s, s:I}", "id", subject_id_text(sandbox->subject.id).text,
	                  "name", sandbox->subject.name, "cut", (json_int_t)cut);

	json_object_update(report, difference);
	return report;
}

static int check_files(struct change *change, const struct policy *policy)
{
	int result = 0;

	for (size_t i = 0; !result && change->guard.inotify >= 0 && i < policy->file_count; i++)
		result = file_guard_check(&change->guard, policy->files[i], &change->error);
	if (result)
		return fail(&change->error, -result,
		            "%s; if you trust its text, pipe that to 'postern reload SANDBOX -p -'",
		            change->error.text);
	return 0;
}

static int next_policy(struct change *change, const json_t *source, bool small,
                       struct policy **policy)
{
	const struct policy *old = change->old->policy;
	struct rule *grant = &change->request.grant;
	struct error *error = &change->error;

	if (change->request.kind == CHANGE_RELOAD)
		return policy_load_if(small, source, policy, error) ?: check_files(change, *policy)
		               ?: grants_carry(old, *policy, change->manager->now(), error);

	AUTO_JSON json_t *copy = policy_to_json(old);
	int result = policy_from_json(copy, policy, error);

	if (result || change->request.kind == CHANGE_REVOKE)
		return result ?: grant_remove(*policy, grant, error);
	grant->until = change->manager->now() + change->request.duration;
	return grant_add(*policy, grant, &change->search, change->manager->now(), error);
}

/* Grants make a policy the sandbox's own. Without them, others may have compiled it already. */
static int next_rules(struct change *change, bool small)
{
	struct policy_tables *tables = &change->manager->tables;
	AUTO_JSON json_t *source = sandbox_source_to_load(change->manager, change->source);
	AUTO(policy_release) struct policy *policy = NULL;

	if (change->request.kind == CHANGE_RELOAD && !rules_have_grants(change->old, tables->now()))
		return rules_load(tables, source, small, &change->new, &change->error)
		               ?: check_files(change, change->new->policy);

	int result = next_policy(change, source, small, &policy);

	return result ?: rules_install(tables, TAKE(policy), &change->new, &change->error);
}

static bool saves(const struct change *change)
{
	return change->request.kind == CHANGE_RELOAD && change->request.approves;
}

/* An approval must not bring in other edits with it, which the sandbox itself may have made. */
static int load_only_approved(struct change *change, const json_t *source, struct policy **policy)
{
	int result = next_policy(change, source, false, policy);

	if (result || save_adds_only(change->old->policy, *policy, &change->request.grant))
		return result;
	return fail(&change->error, EEXIST,
	            "the policy's files have changed since they were loaded; check them, run "
	            "'postern reload', and approve again");
}

static int save_approval(struct change *change)
{
	AUTO_JSON json_t *source = sandbox_source_to_load(change->manager, change->source);
	AUTO(policy_release) struct policy *before = NULL, *after = NULL;
	struct rule *rule = &change->request.grant;
	struct error *error = &change->error;
	int result = load_only_approved(change, source, &before);

	rule->until = FOREVER;
	/* As a grant would, this fails if a deny rule overrides it. */
	result = result ?: grant_add(before, rule, &change->search, change->manager->now(), error);
	result = result ?: save_rule(&change->save, rule, error);
	result = result ?: load_only_approved(change, source, &after);
	return result ?: rules_install(&change->manager->tables, TAKE(after), &change->new, error);
}

static bool compile(void *context, bool quick)
{
	struct change *change = context;

	if (change->result)
		return true;

	int result = quick && (saves(change) || rules_are_large(change->old)) ? -EFBIG
	             : saves(change) ? save_approval(change)
	                             : next_rules(change, quick);

	if (quick && result == -EFBIG && !change->new)
		return false;
	change->result = result;
	if (!result)
		change->report = policy_difference(change->old->policy, change->new->policy);
	return true;
}

static void log_change(const struct sandbox *sandbox, struct change *change, size_t cut)
{
	const struct change_request *request = &change->request;
	const char *reason = request->grant.reason;
	json_int_t added = json_integer_value(json_object_get(change->report, "added_count"));
	json_int_t removed = json_integer_value(json_object_get(change->report, "removed_count"));

	json_object_set_new(change->details, "cut", json_integer(cut));
	if (request->kind != CHANGE_RELOAD)
		json_object_set_new(change->details, "rule", json_string(request->grant.text));
	if (reason)
		json_object_set_new(change->details, "reason", json_string(reason));
	if (request->kind == CHANGE_GRANT)
		sandbox_notice(sandbox, "grant", TAKE(change->details), "granted for %s%s%s",
		               duration_format(request->duration).text, reason ? ": " : "",
		               reason ?: "");
	else if (request->kind == CHANGE_REVOKE)
		sandbox_notice(sandbox, "revoke", TAKE(change->details), "revoked; %zu cut", cut);
	else if (added || removed || !request->quiet_if_unchanged)
		sandbox_notice(sandbox, "reload", TAKE(change->details),
		               "%lld added, %lld removed, %zu cut", added, removed, cut);
}

static void note_reload(struct event_builder *builder, const struct change *change)
{
	change->manager->statistics.reloads[!!change->result]++;
	free(builder->reload_failure);
	builder->reload_failure =
		change->result
			? xasprintf("the last reload failed, so the policy from before holds: %s",
	                            change->error.text)
			: NULL;
}

/* A grant or a revoke leaves the secrets alone. */
static int commit(struct sandbox *sandbox, struct change *change)
{
	struct secrets_input input = { .values = change->request.secrets,
		                       .read_as = change->request.read_as };
	bool reload = change->request.kind == CHANGE_RELOAD;
	struct error *error = &change->error;
	struct secrets_undo undo;
	int result = reload ? secrets_stage(sandbox, change->new->policy, &input, &undo, error) : 0;

	if (result)
		return result;
	result = sandbox_commit(sandbox, change->new, change->source, lookups_bind_hosts, error);
	if (!result && sandbox->job && policy_widens(change->old->policy, change->new->policy))
		sandbox->notes->widened = true;
	if (reload)
		secrets_settle(sandbox, &undo, !result);
	return result;
}

/* They are logged too, since nobody reads the report of a reload by SIGHUP or --watch. */
static void add_warnings(const struct sandbox *sandbox, struct change *change)
{
	AUTO_JSON json_t *warnings = json_array();
	const json_t *warning;
	size_t i;

	overview_warn_of_reload(sandbox, change->old->policy, warnings);
	overview_warn_of_files(sandbox, change->old->policy, change->caller, warnings);
	json_array_foreach(warnings, i, warning)
		sandbox_notice(sandbox, "reload-warning", NULL, "%s", json_string_value(warning));
	if (json_array_size(warnings))
		json_object_set(change->report, "warnings", warnings);
}

static void answer_requests(struct sandbox *sandbox, const struct change *change, json_t *details)
{
	const struct change_request *request = &change->request;

	/* The relay must also end what it carries for an approval when ask mode is left. */
	if (change->old->policy->ask && !sandbox->rules->policy->ask)
		asks_recheck(sandbox);
	if (!request->approves) {
		asks_review(sandbox, details);
		return;
	}
	json_object_set_new(details, "rule", json_string(request->grant.text));
	if (saves(change)) {
		json_object_set_new(details, "file", text_json(change->save.path));
		json_object_set_new(change->report, "file", text_json(change->save.path));
	}
	if (!asks_review(sandbox, details))
		asks_log_approval(sandbox, request->grant.text, details);
}

static json_t *apply(struct sandbox *sandbox, struct change *change)
{
	bool reload = change->request.kind == CHANGE_RELOAD;

	if (!change->result)
		change->result =
			gateway_prepare(sandbox->manager, change->new->policy, &change->error)
				?: commit(sandbox, change);
	if (change->result && saves(change))
		return NULL;
	if (reload)
		note_reload(sandbox->events, change);
	if (change->result) {
		if (reload)
			sandbox_notice(sandbox, "reload-failed", TAKE(change->details), "%s",
			               change->error.text);
		return NULL;
	}

	AUTO_JSON json_t *caller = json_copy(change->details);
	size_t cut = cut_connections(sandbox);

	log_change(sandbox, change, cut);
	if (reload) {
		add_warnings(sandbox, change);
		watch_note_files(sandbox, change->read_at);
	}
	if (change->request.files)
		keep_policy(sandbox, change->request.whole, change->report);
	gateway_follow(sandbox);
	answer_requests(sandbox, change, caller);
	prefetch_start(sandbox, change->old->ruleset);
	expiry_arm(sandbox);
	return report_of(sandbox, change->report, cut);
}

static void reply_and_free(struct change *change, json_t *report)
{
	if (change->request.done)
		change->request.done(change->result, report, &change->error,
		                     change->request.context);
	else
		json_decref(report);
	rules_drop_later(change->old);
	rules_drop_later(change->new);
	file_guard_release(&change->guard);
	rule_clear(&change->request.grant);
	search_clear(&change->search);
	save_target_clear(&change->save);
	json_decref(change->request.files);
	json_decref(change->request.secrets);
	json_decref(change->request.read_as);
	json_decref(change->details);
	json_decref(change->source);
	json_decref(change->report);
	free(change);
}

static void start(struct sandbox *sandbox, struct change *change);

static void finish(void *context)
{
	struct change *change = context, *next = change->next;
	struct sandbox *sandbox = sandbox_by_id(change->manager, change->sandbox);

	if (sandbox) {
		sandbox->changes = next;
		reply_and_free(change, apply(sandbox, change));
		if (next)
			start(sandbox, next);
		return;
	}
	for (; change; change = next) {
		next = change->next;
		change->result = fail(&change->error, ESRCH, "the sandbox has ended");
		reply_and_free(change, NULL);
	}
}

static void on_proxy_resolved(int result, const struct error *error, void *context)
{
	struct change *change = context;

	change->result = result;
	change->error = *error;
	finish(change);
}

static void resolve_proxy(void *context)
{
	struct change *change = context;

	if (change->result || change->request.kind != CHANGE_RELOAD)
		finish(change);
	else
		proxies_resolve(change->manager, change->new->policy, on_proxy_resolved, change);
}

static int borrow_guard(const struct sandbox *sandbox, struct change *change)
{
	AUTO_CLOSE int runner = process_open(sandbox->runner.pid);
	int same = runner < 0 ? runner
	                      : process_started_at(sandbox->runner.pid, sandbox->runner.started);

	if (same <= 0)
		return fail(&change->error, same ? -same : ESRCH,
		            "cannot find its 'postern run': %m");
	return file_guard_borrow(&change->guard, runner, sandbox->guard, &change->error);
}

static void start(struct sandbox *sandbox, struct change *change)
{
	if (sandbox->guard && change->request.kind == CHANGE_RELOAD)
		change->result = borrow_guard(sandbox, change);
	if (!change->result && saves(change))
		change->result = save_target_of(sandbox, &change->save, &change->error);
	change->old = rules_hold(sandbox->rules);
	change->search = sandbox_search_list(sandbox);
	change->read_at = clock_read(CLOCK_REALTIME_COARSE);
	change->source = change->request.whole ? json_object() : json_copy(sandbox->source);
	if (change->request.files) {
		json_object_del(change->source, "files");
		json_object_del(change->source, "documents");
		json_object_update(change->source, change->request.files);
	}
	worker_submit(compile, resolve_proxy, change);
}

void sandbox_change(struct sandbox *sandbox, const struct change_request *request)
{
	struct change *change = xalloc(sizeof(*change)), **last = &sandbox->changes;

	change->manager = sandbox->manager;
	change->request = *request;
	change->guard.inotify = -1;
	change->sandbox = sandbox->subject.id;
	change->caller = request->caller ? request->caller->pid : 0;
	change->details = details_of(request->caller);
	while (*last)
		last = &(*last)->next;
	*last = change;
	if (sandbox->changes == change)
		start(sandbox, change);
}

json_t *sandbox_lockdown(struct sandbox *sandbox, bool on, const struct api_peer *caller)
{
	AUTO_JSON json_t *nothing = json_pack("{s:[], s:[], s:i, s:i}", "added", "removed",
	                                      "added_count", 0, "removed_count", 0);
	json_t *details = details_of(caller);

	if (!on && sandbox->slot->deadline <= sandbox_now(sandbox)) {
		sandbox->slot->deadline = FOREVER;
		sandbox->notes->widened = true;
	}
	sandbox->notes->cut_pending = true;
	sandbox_flag(sandbox, WORD_LOCKDOWN, on);

	size_t cut = cut_connections(sandbox);

	json_object_set_new(details, "cut", json_integer(cut));
	if (on)
		sandbox_notice(sandbox, "lockdown", details, "locked down; %zu cut", cut);
	else
		sandbox_notice(sandbox, "lockdown-lifted", details, "its policy applies again");
	asks_review(sandbox, NULL);
	keep_lockdown(sandbox, on, nothing);
	return report_of(sandbox, nothing, cut);
}

void sandbox_reload_all(struct sandbox_manager *manager)
{
	worklist_add_all(manager, DUE_RELOAD);
}
