/* Sandboxes as the API and the metrics show them. */
#include <string.h>

#include "events/log.h"
#include "policy/diff.h"
#include "policy/words.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/gateway/gateway.h"
#include "sandbox/gateway/overview.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/keep.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/older_sockets.h"
#include "sandbox/targets/targets.h"
#include "shared/address.h"
#include "shared/gate.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"

/* NULL for what does not end. */
static json_t *time_left(const struct sandbox *sandbox, __u64 end)
{
	__u64 now = sandbox_now(sandbox), milliseconds = end > now ? (end - now) / MILLISECOND : 0;

	return end == FOREVER ? NULL : json_real(milliseconds / 1000.0);
}

static const char *state_word(const struct sandbox *sandbox)
{
	struct verdict verdict;

	if (sandbox->ending)
		return "ending";
	if (!gate_shut(sandbox->slot, sandbox->slot->word, sandbox_now(sandbox), &verdict))
		return "active";
	return verdict.reason == REASON_DEADLINE ? "timed-out" : reason_word(verdict.reason);
}

static json_t *counts_of(const struct sandbox *sandbox)
{
	const struct slot *slot = sandbox->slot;
	json_t *counts = json_object();

	for (enum outcome outcome = 0; outcome < OUTCOME_COUNT; outcome++)
		json_object_set_new(counts, outcome_word(outcome),
		                    json_integer(sandbox->notes->counts[outcome]));
	json_object_set_new(
		counts, "lost",
		json_integer(slot->lost[OUTCOME_DENY] + slot->lost[OUTCOME_WOULD_DENY]));
	return counts;
}

json_t *sandbox_manager_problems(const struct sandbox_manager *manager)
{
	json_t *problems = json_array();
	size_t postponed = sandbox_count_postponed(manager);

	if (log_fault())
		json_array_append_new(
			problems,
			json_sprintf("the log cannot be written: %s; make room on its disk",
		                     strerror(log_fault())));
	if (lookups_recent_failure(manager))
		json_array_append_new(problems,
		                      json_sprintf("the resolver process ended in the last minute "
		                                   "(%s); if look-ups fail, run 'postern doctor'",
		                                   lookups_recent_failure(manager)));
	if (gateway_recent_failure(manager))
		json_array_append_new(problems, json_string(gateway_recent_failure(manager)));
	if (postponed)
		json_array_append_new(
			problems,
			json_sprintf("%zu sandboxes of an earlier daemon could not be taken "
		                     "over, and have no look-ups; see the daemon's output",
		                     postponed));
	return problems;
}

static json_t *problems_of(const struct sandbox *sandbox)
{
	const struct event_builder *builder = sandbox->events;
	json_t *problems = sandbox_manager_problems(sandbox->manager);

	if (builder->reload_failure)
		json_array_append_new(problems, text_json(builder->reload_failure));
	if (sandbox_is_recent(sandbox, builder->lookup_failed))
		json_array_append_new(
			problems, json_string("look-ups have failed in the last minute; check that "
		                              "the upstream resolver answers"));
	secrets_add_problems(sandbox, problems);
	overload_describe(sandbox, problems);
	return problems;
}

json_t *sandbox_summary(const struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->rules->policy;
	const struct slot *slot = sandbox->slot;
	json_t *files = json_array();

	for (size_t i = 0; i < policy->file_count; i++)
		json_array_append_new(files, text_json(policy->files[i]));
	return json_pack(
		"{s:s, s:s, s:O*, s:O*, s:s, s:s, s:s, s:o, s:s*, s:o, s:b, s:I, s:o*, s:o*, s:o, "
		"s:O*, s:O*, s:o, s:o*}",
		"id", subject_id_text(sandbox->subject.id).text, "name", sandbox->subject.name,
		"labels", sandbox->subject.labels, "started",
		json_object_get(sandbox->attach_event, "time"), "mode", policy_mode(policy),
		"state", state_word(sandbox), "coverage", sandbox->partial ? "partial" : "full",
		"targets", targets_describe(sandbox), "cgroup",
		sandbox->runner.pid ? sandbox->cgroups[0].path : NULL, "files", files, "watch",
		sandbox->watched, "sent", (json_int_t)slot->sent, "max_sent",
		slot->budget == FOREVER ? NULL : json_integer(slot->budget), "time_left",
		time_left(sandbox, slot->deadline), "counts", counts_of(sandbox), "command",
		sandbox->command, "user", sandbox->user, "problems", problems_of(sandbox), "job",
		sandbox->job ? json_pack("{s:b}", "widened", sandbox->notes->widened) : NULL);
}

static json_t *rules_of(const struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->rules->policy;
	json_t *rules = json_array();

	for (const struct rule *rule = policy->rules; rule < policy->rules + policy->rule_count;
	     rule++)
		json_array_append_new(
			rules,
			json_pack("{s:s, s:o, s:o, s:I, s:o*, s:s*}", "effect", rule_effect(rule),
		                  "rule", text_json(rule->text), "origin", text_json(rule->origin),
		                  "hits", (json_int_t)event_builder_hits(sandbox->events, rule),
		                  "time_left", time_left(sandbox, rule->until), "reason",
		                  rule->reason));
	return rules;
}

static json_t *learned_of(const struct sandbox *sandbox)
{
	const struct binding *binding;
	json_t *learned = json_array();

	TAILQ_FOREACH(binding, &sandbox->bindings->by_age, by_age)
		json_array_append_new(learned,
		                      json_pack("{s:o, s:s, s:o*}", "name",
		                                text_json(binding->name->text), "addr",
		                                address_format(&binding->at->address).text,
		                                "time_left", time_left(sandbox, binding->expires)));
	return learned;
}

json_t *sandbox_status(struct sandbox *sandbox, pid_t caller)
{
	secrets_refresh(sandbox);

	json_t *gaps = coverage_gaps(sandbox, caller), *status = sandbox_summary(sandbox);
	AUTO_JSON json_t *more =
		json_pack("{s:o, s:s, s:o, s:o, s:i, s:I}", "gaps", gaps, "inbound",
	                  sandbox->rules->policy->no_inbound ? "deny" : "allow", "rules",
	                  rules_of(sandbox), "learned", learned_of(sandbox), "learned_quota",
	                  SANDBOX_MAX_BINDINGS, "evicted", (json_int_t)sandbox->overloads.evicted);

	json_object_update(status, more);
	overview_add_setup(sandbox, status);
	overview_add_status(sandbox, status);
	keep_add_status(sandbox, status);
	return status;
}

/* An address is judged with the names that the sandbox has learned for it. */
static void name_address(const struct sandbox *sandbox, const struct address *address,
                         struct query *query)
{
	const struct bound_address *at = bindings_at(sandbox->bindings, address);
	const struct binding *binding = at ? LIST_FIRST(&at->names) : NULL;

	for (; binding; binding = LIST_NEXT(binding, by_address)) {
		struct destination to = { binding->name->text, address, query->own_address,
			                  query->service, query->search };
		bool allows = ruleset_explain(sandbox->rules->ruleset, &to, sandbox_now(sandbox))
		                      .verdict.until;

		if (binding->expires <= sandbox_now(sandbox))
			continue;
		if (allows || !query->name[0])
			snprintf(query->name, sizeof(query->name), "%s", to.name);
		if (allows)
			return;
	}
}

static bool is_bound(const struct sandbox *sandbox, const char *name)
{
	const struct binding *binding;

	TAILQ_FOREACH(binding, &sandbox->bindings->by_age, by_age)
		if (!strcmp(binding->name->text, name))
			return true;
	return false;
}

/* Only the kernel knows which addresses those are. */
static bool is_inside_job(const struct sandbox *sandbox, const struct query *query)
{
	struct decision decision = { .question = { .address = query->address,
		                                   .service = query->service },
		                     .slot = sandbox->index };

	return sandbox->job && query->has_address && !kernel_of(sandbox)->evaluate(&decision) &&
	       decision.verdict.internal;
}

/* For a verdict that no rule gave. */
static void overrule(json_t *answer, enum outcome outcome, const char *key, const char *text)
{
	static const char *const irrelevant[] = { "rule", "origin", "held_by", "checks",
		                                  "hint", "quiet",  "detail",  "reason" };

	for (size_t i = 0; i < ARRAY_SIZE(irrelevant); i++)
		json_object_del(answer, irrelevant[i]);
	json_object_set_new(answer, "verdict", json_string(outcome_word(outcome)));
	json_object_set_new(answer, key, json_string(text));
}

json_t *sandbox_explain(const struct sandbox *sandbox, struct query *query)
{
	struct address address = address_canonical(&query->address);
	struct verdict shut;

	query->own_address = query->has_address && kernel_of(sandbox)->own_addresses_have(&address);
	query->search = &sandbox->bindings->search;
	if (!query->name[0])
		name_address(sandbox, &address, query);
	query->as_is = is_bound(sandbox, query->name);

	json_t *answer = query_answer(query, sandbox->rules->policy, sandbox->rules->ruleset,
	                              sandbox_now(sandbox));

	if (gate_shut(sandbox->slot, sandbox->slot->word, sandbox_now(sandbox), &shut))
		overrule(answer, verdict_outcome(&shut, sandbox->slot->word), "reason",
		         reason_word(shut.reason));
	else if (is_inside_job(sandbox, query))
		overrule(answer, OUTCOME_ALLOW, "detail",
		         "it is inside the job, and needs no rule");
	return answer;
}

int sandbox_scan(struct sandbox *sandbox, const json_t *links, const json_t *pids,
                 const struct api_peer *caller, json_t **summary, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < json_array_size(pids); i++)
		result = targets_join(sandbox, (pid_t)json_integer_value(json_array_get(pids, i)),
		                      error);
	result = result ?: discovery_add_links(sandbox, links, error);
	if (!result && pids)
		older_sockets_claim(sandbox);
	result = result ?: discovery_rescan(sandbox, error);
	if (result)
		return result;

	json_t *gaps = coverage_gaps(sandbox, caller->pid);

	*summary = sandbox_summary(sandbox);
	overview_add_setup(sandbox, *summary);
	json_object_set_new(*summary, "warnings", gaps);
	return 0;
}

const struct sandbox_statistics *sandbox_statistics(const struct sandbox_manager *manager)
{
	return &manager->statistics;
}

struct sandbox_usage sandbox_usage(const struct sandbox *sandbox)
{
	const struct notes *notes = sandbox->notes;
	const struct slot *slot = sandbox->slot;

	return (struct sandbox_usage){
		.bindings = sandbox->bindings->by_key.count,
		.sent = slot->sent,
		.denied = notes->counts[OUTCOME_DENY] + slot->lost[OUTCOME_DENY],
		.would_deny = notes->counts[OUTCOME_WOULD_DENY] + slot->lost[OUTCOME_WOULD_DENY],
	};
}
