#include "sandbox/audit/event_builder.h"

#include <arpa/nameser.h>
#include <stdarg.h>
#include <string.h>

#include "events/event_bus.h"
#include "policy/grant.h"
#include "policy/words.h"
#include "sandbox/audit/attribution.h"
#include "sandbox/audit/usage.h"
#include "sandbox/core/worklist.h"
#include "shared/address.h"
#include "shared/gate.h"

#define MAX_DISTINCT_DENIALS 512
#define MAX_USED 4096
#define MAX_GATEWAY_ERRORS 16
#define RECENT (60 * SECOND)

/* A denial that has been logged in this tick, and how often it has come again. */
struct repeats {
	json_t *event;
	__u64 count;
};

struct event_builder *event_builder_new(void)
{
	return xalloc(sizeof(struct event_builder));
}

static void repeats_free(void *entry)
{
	json_decref(((struct repeats *)entry)->event);
	free(entry);
}

void event_builder_free(struct event_builder *builder)
{
	if (!builder)
		return;
	table_clear(&builder->repeats, repeats_free);
	table_clear(&builder->used, NULL);
	table_clear(&builder->hits, free);
	table_clear(&builder->gateway_errors, NULL);
	free(builder->reload_failure);
	free(builder);
}

static __u64 rule_key(const struct rule *rule)
{
	return hash_bytes(rule->text, strlen(rule->text)) + rule->deny + 2 * rule_is_grant(rule);
}

__u64 event_builder_hits(const struct event_builder *builder, const struct rule *rule)
{
	const __u64 *hits = table_get(&builder->hits, &(__u64){ rule_key(rule) }, sizeof(__u64));

	return hits ? *hits : 0;
}

static void count_hits(struct event_builder *builder, const struct rule *rule, __u64 count)
{
	__u64 key = rule_key(rule), *hits = table_get(&builder->hits, &key, sizeof(key));

	if (!hits)
		table_put(&builder->hits, &key, sizeof(key), hits = xalloc(sizeof(*hits)));
	*hits += count;
}

static void count_events(struct sandbox *sandbox, const struct tally_key *key, __u64 count)
{
	sandbox->notes->counts[key->outcome] += count;
	sandbox->manager->statistics.verdicts[key->outcome][key->reason] += count;
}

static bool is_new_use(struct event_builder *builder, const struct tally_key *key)
{
	if (builder->used.count >= MAX_USED)
		table_clear(&builder->used, NULL);
	return !table_put(&builder->used, key, sizeof(*key), builder);
}

static bool is_first_use(struct event_builder *builder, const struct destination *to)
{
	struct tally_key key = { .address = to->address ? *to->address
		                                        : (struct address){ .halves = { 0 } },
		                 .name = to->name ? hash_bytes(to->name, strlen(to->name)) : 0,
		                 .service = to->service };

	return is_new_use(builder, &key);
}

/* The rule that decided, if it bears out the verdict: the policy may have changed since. */
static const struct rule *deciding_rule(const struct attribution *found,
                                        const struct tally_key *key)
{
	const struct rule *rule = found->rule;

	if (!rule || key->outcome == OUTCOME_ALLOW)
		return rule && !rule->deny ? rule : NULL;
	return rule->deny && (found->forbidden || key->reason == REASON_DENY_RULE) ? rule : NULL;
}

/* An event for `count` of the tally's verdicts. NULL for a destination that has been used before.
 */
static json_t *describe(struct sandbox *sandbox, const struct tally_key *key,
                        const struct tally *tally, __u64 count, __u64 time)
{
	bool allowed = key->outcome == OUTCOME_ALLOW,
	     inbound = !allowed && key->reason == REASON_INBOUND;
	bool nowhere =
		SERVICE_PROTO(key->service) == PROTO_OTHER && address_is_unspecified(&key->address);
	struct attribution found = attribute(sandbox, key, tally);
	const struct rule *rule = deciding_rule(&found, key);

	if (rule)
		count_hits(sandbox->events, rule, count);

	bool repeated = allowed && !is_first_use(sandbox->events, &found.use.to);

	if (allowed || (key->outcome == OUTCOME_WOULD_DENY && !inbound))
		usage_note(sandbox, key, &tally->process, found.name, rule, repeated ? count : 0);
	if (repeated)
		return NULL;

	AUTO_FREE char *hint =
		allowed || found.forbidden
			? NULL
			: hint_for(sandbox->rules->ruleset, &found.use, sandbox_now(sandbox));
	AUTO_JSON json_t *others = sandbox->rules->policy->audit && !inbound
	                                   ? attribution_other_names(sandbox, &found, tally->time)
	                                   : NULL;
	struct decision_event event = {
		.time = time,
		.outcome = key->outcome,
		.reason = key->reason,
		.service = key->service,
		.name = found.name,
		.dialled = found.dialled,
		.other_names = others,
		.address = nowhere ? NULL : &key->address,
		.process = &tally->process,
		.presented = key->inspected ? check_word(key->presented) : NULL,
		.rule = inbound ? "inbound: deny" : NULL,
		.hint = hint,
		.count = count,
	};

	if (rule)
		event.rule = rule->text;
	return event_of_decision(&sandbox->subject, &event);
}

static void log_tally(struct sandbox *sandbox, const struct tally_key *key,
                      const struct tally *tally, __u64 count, __u64 time)
{
	json_t *event = describe(sandbox, key, tally, count, time);

	count_events(sandbox, key, count);
	if (event)
		event_bus_publish(sandbox->subject.id, event);
}

/* The hooks pass a connection to a stand-in of ask mode before anybody has allowed it. */
void event_builder_tally(struct sandbox *sandbox, const struct tally_key *key,
                         const struct tally *tally, __u64 count, __u64 time)
{
	if (key->outcome != OUTCOME_ALLOW || !bindings_held_at(sandbox->bindings, &key->address))
		log_tally(sandbox, key, tally, count, time);
}

void event_builder_released(struct sandbox *sandbox, const struct decision *decision,
                            const struct process *process)
{
	struct tally tally = { .time = sandbox_now(sandbox), .process = *process };
	struct tally_key key = tally_key_of(decision, process);

	log_tally(sandbox, &key, &tally, 1, tally.time);
}

/* Counts equal denials. True if they are no repeats: the caller then passes the event to
 * log_first(). */
static bool count_denials(struct sandbox *sandbox, const struct tally_key *key, __u64 count)
{
	struct event_builder *builder = sandbox->events;
	struct repeats *entry = table_get(&builder->repeats, key, sizeof(*key));

	worklist_add(sandbox, WAITING_FLUSH);
	if (!entry && builder->repeat_counts[key->outcome] >= MAX_DISTINCT_DENIALS) {
		__atomic_add_fetch(&sandbox->slot->lost[key->outcome], count, __ATOMIC_RELAXED);
		return false;
	}
	count_events(sandbox, key, count);
	if (entry)
		entry->count += count;
	return !entry;
}

static void log_first(struct sandbox *sandbox, const struct tally_key *key, json_t *event)
{
	struct repeats entry = { .event = json_incref(event) };

	table_put(&sandbox->events->repeats, key, sizeof(*key), xmemdup(&entry, sizeof(entry)));
	sandbox->events->repeat_counts[key->outcome]++;
	event_bus_publish(sandbox->subject.id, event);
}

void event_builder_decision(struct sandbox *sandbox, const struct decision *decision,
                            const struct process *process)
{
	struct tally tally = { .time = sandbox_now(sandbox), .process = *process };
	struct tally_key key = tally_key_of(decision, process);

	if (count_denials(sandbox, &key, 1))
		log_first(sandbox, &key, describe(sandbox, &key, &tally, 1, tally.time));
}

void event_builder_repeat(struct sandbox *sandbox, const struct decision *decision,
                          const struct process *process, __u64 count)
{
	struct tally_key key = tally_key_of(decision, process);

	count_denials(sandbox, &key, count);
}

static void log_lookup(struct sandbox *sandbox, struct destination to, const char *via,
                       const struct explanation *explanation, const struct process *process)
{
	const struct verdict *verdict = &explanation->verdict;
	const struct rule *rule =
		explanation->rule && explanation->rule->deny ? explanation->rule : NULL;
	struct tally_key key = { .address = to.address ? *to.address
		                                       : (struct address){ .halves = { 0 } },
		                 .name = hash_bytes(to.name, strlen(to.name)) +
		                         (via ? hash_bytes(via, strlen(via)) : 0),
		                 .service = to.service,
		                 .pid = process->pid,
		                 .outcome = verdict_outcome(verdict, sandbox->slot->word),
		                 .reason = verdict->reason };

	if (rule)
		count_hits(sandbox->events, rule, 1);
	if (!count_denials(sandbox, &key, 1))
		return;

	to.search = &sandbox->bindings->search;
	to.own_address = to.address && kernel_of(sandbox)->own_addresses_have(to.address);

	struct denied_use use = { .to = to, .reason = verdict->reason, .lookup = true };
	AUTO_FREE char *hint = hint_for(sandbox->rules->ruleset, &use, sandbox_now(sandbox));
	struct decision_event event = {
		.time = sandbox_now(sandbox),
		.outcome = key.outcome,
		.reason = verdict->reason,
		.lookup = true,
		.service = to.service,
		.name = to.name,
		.via = via,
		.address = to.address,
		.process = process,
		.rule = rule ? rule->text : NULL,
		.hint = hint,
		.count = 1,
	};

	log_first(sandbox, &key, event_of_decision(&sandbox->subject, &event));
}

void event_builder_lookup(struct sandbox *sandbox, const char *name, const struct address *address,
                          const struct explanation *explanation, const struct process *process)
{
	log_lookup(sandbox, (struct destination){ .name = name, .address = address }, NULL,
	           explanation, process);
}

void event_builder_target(struct sandbox *sandbox, const char *asked, const char *target,
                          __u32 service, const struct explanation *explanation,
                          const struct process *process)
{
	if (!explanation->verdict.until) {
		log_lookup(sandbox, (struct destination){ .name = target, .service = service },
		           asked, explanation, process);
		return;
	}

	AUTO_FREE char *pair = xasprintf("%s %s", asked, target);
	struct decision_event event = { .time = sandbox_now(sandbox),
		                        .outcome = OUTCOME_ALLOW,
		                        .lookup = true,
		                        .service = service,
		                        .name = target,
		                        .via = asked,
		                        .process = process,
		                        .rule = explanation->rule ? explanation->rule->text : NULL,
		                        .count = 1 };

	if (is_first_use(sandbox->events,
	                 &(struct destination){ .name = pair, .service = service }))
		event_bus_publish(sandbox->subject.id,
		                  event_of_decision(&sandbox->subject, &event));
}

static __u64 hash_text(__u64 hash, const char *text)
{
	return text ? hash_more(hash, text, strlen(text)) : hash;
}

void event_builder_request(struct sandbox *sandbox, struct decision_event *event,
                           const struct denied_use *use, const struct rule *rule)
{
	bool allowed = event->outcome == OUTCOME_ALLOW;
	struct tally_key key = { .address = *use->to.address,
		                 .name = hash_text(
					 hash_text(hash_text(0, use->to.name), event->method),
					 event->path),
		                 .service = use->to.service,
		                 .pid = allowed ? 0 : event->process->pid,
		                 .outcome = event->outcome,
		                 .reason = event->reason };

	if (rule && !allowed)
		count_hits(sandbox->events, rule, 1);
	if (allowed ? !is_new_use(sandbox->events, &key) : !count_denials(sandbox, &key, 1))
		return;

	AUTO_FREE char *hint =
		use->item ? hint_for(sandbox->rules->ruleset, use, sandbox_now(sandbox)) : NULL;

	event->time = sandbox_now(sandbox);
	event->service = use->to.service;
	event->name = use->to.name;
	event->address = use->to.address;
	event->rule = rule ? rule->text : NULL;
	event->hint = hint;
	event->count = 1;
	if (allowed)
		event_bus_publish(sandbox->subject.id, event_of_decision(&sandbox->subject, event));
	else
		log_first(sandbox, &key, event_of_decision(&sandbox->subject, event));
}

void event_builder_gateway_error(struct sandbox *sandbox, const char *format, ...)
{
	struct event_builder *builder = sandbox->events;
	va_list arguments;

	va_start(arguments, format);

	AUTO_FREE char *message = xvasprintf(format, arguments);

	va_end(arguments);
	if (!sandbox_is_recent(sandbox, builder->gateway_failed)) {
		table_clear(&builder->gateway_errors, NULL);
		builder->gateway_failed = sandbox_now(sandbox);
	}
	if (builder->gateway_errors.count < MAX_GATEWAY_ERRORS &&
	    !table_put(&builder->gateway_errors, message, strlen(message), builder))
		sandbox_notice(sandbox, "gateway-error", NULL, "%s", message);
}

void sandbox_notice(const struct sandbox *sandbox, const char *notice, json_t *details,
                    const char *format, ...)
{
	AUTO_JSON json_t *owned = details;
	char message[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);

	json_t *event = event_of_notice(&sandbox->subject, notice, message);

	json_object_update(event, owned);
	event_bus_publish(sandbox->subject.id, event);
}

bool sandbox_is_recent(const struct sandbox *sandbox, __u64 time)
{
	return time && sandbox_now(sandbox) - time < RECENT;
}

void event_builder_note_answer(struct sandbox *sandbox, const __u8 *message, size_t size)
{
	if (!sandbox || size < NS_HFIXEDSZ || (message[3] & 0xf) != ns_r_servfail)
		return;
	sandbox->events->lookup_failed = sandbox_now(sandbox);
	sandbox->manager->statistics.lookups_failed++;
}

void event_builder_flush(struct sandbox *sandbox)
{
	struct event_builder *builder = sandbox->events;
	struct repeats *entry;

	table_foreach(&builder->repeats, entry) {
		if (!entry->count)
			continue;
		json_object_set_new(entry->event, "time", event_time(sandbox_now(sandbox)));
		json_object_set_new(entry->event, "count", json_integer(entry->count));
		event_bus_publish(sandbox->subject.id, TAKE(entry->event));
	}
	table_clear(&builder->repeats, repeats_free);
	memset(builder->repeat_counts, 0, sizeof(builder->repeat_counts));
}
