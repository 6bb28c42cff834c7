#include "sandbox/change.h"

#include <errno.h>

#include "policy/difference.h"
#include "policy/grant.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/statistics.h"
#include "sandbox/expiry.h"
#include "sandbox/lookup/prefetch.h"
#include "sandbox/targets/cut.h"
#include "sandbox/watch.h"
#include "util/clock.h"
#include "util/units.h"
#include "util/worker.h"

/* The worker sees only this, never the sandbox, which may end meanwhile. */
struct change {
	struct change *next; /* for the same sandbox */
	struct change_order order;
	__u32 sandbox;
	json_t *details; /* for its notice */
	json_t *source, *report;
	struct rules *old, *new;
	__u64 began; /* by the calendar */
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

static int next_policy(struct change *change, struct policy **policy)
{
	const struct policy *old = change->old->policy;
	struct rule *grant = &change->order.grant;
	struct error *error = &change->error;

	if (change->order.kind == CHANGE_RELOAD)
		return policy_load(change->source, policy, error)
		               ?: grants_carry(old, *policy, clock_now(), error);

	AUTO_JSON json_t *copy = policy_to_json(old);
	int result = policy_from_json(copy, policy, error);

	if (result || change->order.kind == CHANGE_REVOKE)
		return result ?: grant_remove(*policy, grant, error);
	grant->until = clock_now() + change->order.duration;
	return grant_add(*policy, grant, clock_now(), error);
}

static void compile(void *context)
{
	struct change *change = context;
	AUTO(policy_release) struct policy *policy = NULL;

	change->result = next_policy(change, &policy);
	if (change->result)
		return;
	change->report = policy_difference(change->old->policy, policy);
	change->result = rules_install(TAKE(policy), &change->new, &change->error);
}

static void announce(const struct sandbox *sandbox, struct change *change, size_t cut)
{
	const struct change_order *order = &change->order;
	json_int_t added = json_integer_value(json_object_get(change->report, "added_count"));
	json_int_t removed = json_integer_value(json_object_get(change->report, "removed_count"));

	json_object_set_new(change->details, "cut", json_integer(cut));
	if (order->kind != CHANGE_RELOAD)
		json_object_set_new(change->details, "rule", json_string(order->grant.text));
	if (order->kind == CHANGE_GRANT)
		ledger_notice(sandbox, "grant", TAKE(change->details), "granted for %s",
		              duration_format(order->duration).text);
	else if (order->kind == CHANGE_REVOKE)
		ledger_notice(sandbox, "revoke", TAKE(change->details), "revoked; %zu cut", cut);
	else if (added || removed || !order->only_news)
		ledger_notice(sandbox, "reload", TAKE(change->details),
		              "%lld added, %lld removed, %zu cut", added, removed, cut);
}

static void note_reload(struct ledger *ledger, const struct change *change)
{
	statistics.reloads[!!change->result]++;
	free(ledger->reload_failure);
	ledger->reload_failure =
		change->result
			? xasprintf("the last reload failed, so the policy from before holds: %s",
	                            change->error.text)
			: NULL;
}

static json_t *apply(struct sandbox *sandbox, struct change *change)
{
	bool reload = change->order.kind == CHANGE_RELOAD;

	change->result =
		change->result
			?: sandbox_commit(sandbox, change->new, change->source, &change->error);
	if (reload)
		note_reload(sandbox->ledger, change);
	if (change->result) {
		if (reload)
			ledger_notice(sandbox, "reload-failed", TAKE(change->details), "%s",
			              change->error.text);
		return NULL;
	}

	size_t cut = cut_connections(sandbox);

	announce(sandbox, change, cut);
	if (reload)
		watch_note_files(sandbox, change->began);
	prefetch_start(sandbox, change->old->ruleset);
	alarm_set(sandbox);
	return report_of(sandbox, change->report, cut);
}

static void conclude(struct change *change, json_t *report)
{
	if (change->order.done)
		change->order.done(change->result, report, &change->error, change->order.context);
	else
		json_decref(report);
	rules_drop_later(change->old);
	rules_drop_later(change->new);
	rule_clear(&change->order.grant);
	json_decref(change->order.files);
	json_decref(change->details);
	json_decref(change->source);
	json_decref(change->report);
	free(change);
}

static void start(struct sandbox *sandbox, struct change *change);

static void finish(void *context)
{
	struct change *change = context, *next = change->next;
	struct sandbox *sandbox = sandbox_by_id(change->sandbox);

	if (sandbox) {
		sandbox->changes = next;
		conclude(change, apply(sandbox, change));
		if (next)
			start(sandbox, next);
		return;
	}
	for (; change; change = next) {
		next = change->next;
		change->result = fail(&change->error, ESRCH, "the sandbox has ended");
		conclude(change, NULL);
	}
}

static void start(struct sandbox *sandbox, struct change *change)
{
	change->old = rules_hold(sandbox->rules);
	change->began = clock_read(CLOCK_REALTIME_COARSE);
	change->source = json_deep_copy(sandbox->source);
	if (change->order.files) {
		json_object_del(change->source, "files");
		json_object_del(change->source, "documents");
		json_object_update(change->source, change->order.files);
	}
	worker_submit(compile, finish, change);
}

void change_submit(struct sandbox *sandbox, const struct change_order *order)
{
	struct change *change = xalloc(sizeof(*change)), **last = &sandbox->changes;

	change->order = *order;
	change->sandbox = sandbox->subject.id;
	change->details = details_of(order->caller);
	while (*last)
		last = &(*last)->next;
	*last = change;
	if (sandbox->changes == change)
		start(sandbox, change);
}

json_t *change_lockdown(struct sandbox *sandbox, bool on, const struct api_peer *caller)
{
	AUTO_JSON json_t *nothing = json_pack("{s:[], s:[], s:i, s:i}", "added", "removed",
	                                      "added_count", 0, "removed_count", 0);
	json_t *details = details_of(caller);

	if (!on && sandbox->slot->deadline <= clock_now())
		sandbox->slot->deadline = FOREVER;
	sandbox->notes->cut_pending = true;
	sandbox_flag(sandbox, WORD_LOCKDOWN, on);

	size_t cut = cut_connections(sandbox);

	json_object_set_new(details, "cut", json_integer(cut));
	if (on)
		ledger_notice(sandbox, "lockdown", details, "locked down; %zu cut", cut);
	else
		ledger_notice(sandbox, "lockdown-lifted", details, "its policy applies again");
	return report_of(sandbox, nothing, cut);
}

void change_reload_all(void)
{
	struct sandbox *sandbox;

	table_foreach(sandboxes(), sandbox)
		change_submit(sandbox, &(struct change_order){ .kind = CHANGE_RELOAD });
}
