#include "sandbox/gateway/asks.h"

#include <errno.h>
#include <string.h>

#include "events/labels.h"
#include "policy/diff.h"
#include "policy/grant.h"
#include "policy/name.h"
#include "policy/secret.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "shared/address.h"
#include "shared/gate.h"
#include "util/cgroup.h"
#include "util/net.h"
#include "util/text.h"
#include "util/units.h"

#define DEFAULT_WAIT (60 * SECOND)

/* A sandbox's requests. A flood from one process, or of names under one domain, leaves room for
 * others, and no request ever displaces an older one. */
#define MAX_REQUESTS 32
#define MAX_FOR_PROCESS 16
#define MAX_FOR_SITE 8

#define MAX_REFUSALS 1024

struct ask {
	TAILQ_ENTRY(ask) by_age, by_sandbox;
	struct sandbox *sandbox;
	char *name, *entry;
	struct endpoint stand_in;
	struct process process; /* of its first connection */
	struct table waiting;   /* the relay's ids of its connections */
	__u64 attempts, since;
	struct event *timer;
};

TAILQ_HEAD(ask_list, ask);

struct asks {
	struct ask_list requests;
	struct rule *refusals;
	size_t refusal_count;
};

struct ask_queue {
	struct ask_list requests; /* of all sandboxes, oldest first */
	__u64 wait;
	asks_broadcast *broadcast;
};

void asks_start(struct sandbox_manager *manager, __u64 wait, asks_broadcast *broadcast)
{
	struct ask_queue *queue = manager->ask_queue = xalloc(sizeof(*queue));

	TAILQ_INIT(&queue->requests);
	queue->wait = wait ?: DEFAULT_WAIT;
	queue->broadcast = broadcast;
}

void asks_stop(struct sandbox_manager *manager)
{
	free(TAKE(manager->ask_queue));
}

static struct asks *asks_of(struct sandbox *sandbox)
{
	if (!sandbox->asks) {
		sandbox->asks = xalloc(sizeof(*sandbox->asks));
		TAILQ_INIT(&sandbox->asks->requests);
	}
	return sandbox->asks;
}

static struct ask *first_of(const struct sandbox *sandbox)
{
	return sandbox->asks ? TAILQ_FIRST(&sandbox->asks->requests) : NULL;
}

/* The body may free the request. */
#define asks_foreach(sandbox, ask)                                                                 \
	for (struct ask *next = first_of(sandbox);                                                 \
	     ((ask) = next) && (next = TAILQ_NEXT(ask, by_sandbox), true);)

static void ask_free(struct ask *ask)
{
	TAILQ_REMOVE(&ask->sandbox->manager->ask_queue->requests, ask, by_age);
	TAILQ_REMOVE(&ask->sandbox->asks->requests, ask, by_sandbox);
	table_clear(&ask->waiting, NULL);
	event_free(ask->timer);
	free(ask->name);
	free(ask->entry);
	free(ask);
}

/* What the policy says */

static struct destination destination_for(const struct sandbox *sandbox, const char *name,
                                          __u16 port)
{
	return (struct destination){ .name = name,
		                     .service = SERVICE(PROTO_TCP, port),
		                     .search = &sandbox->bindings->search };
}

static struct explanation explain(const struct sandbox *sandbox, const char *name, __u16 port)
{
	struct destination to = destination_for(sandbox, name, port);
	struct explanation said = { 0 };

	if (gate_shut(sandbox->slot, sandbox->slot->word, sandbox_now(sandbox), &said.verdict))
		return said;
	return ruleset_explain(sandbox->rules->ruleset, &to, sandbox_now(sandbox));
}

/* The entry to ask for, or NULL if that alone would not do: a deny rule or a lockdown stands in its
 * way, or it would get around the name's `http` rules. */
static char *entry_to_ask_for(const struct sandbox *sandbox, const char *name, __u16 port)
{
	struct denied_use use = { .to = destination_for(sandbox, name, port),
		                  .reason = explain(sandbox, name, port).verdict.reason };
	AUTO_FREE char *hint = hint_for(sandbox->rules->ruleset, &use, sandbox_now(sandbox));

	if (!hint || strchr(hint, '{') || !sandbox->rules->policy->ask || sandbox->ending)
		return NULL;
	return xasprintf("%s:%u", name, port);
}

static void log_denials(struct sandbox *sandbox, const char *name, const struct endpoint *stand_in,
                        const struct process *process, __u64 count)
{
	struct decision decision = {
		.question = { .address = stand_in->address,
		              .word = sandbox->slot->word,
		              .service = SERVICE(PROTO_TCP, stand_in->port) },
		.verdict = explain(sandbox, name, stand_in->port).verdict,
	};

	decision.verdict.name = names_hash(&sandbox->manager->tables, name);
	event_builder_decision(sandbox, &decision, process);
	event_builder_repeat(sandbox, &decision, process, count - 1);
}

/* Ending a request */

static json_t *details_with(const char *entry, json_t *more)
{
	json_t *details = json_pack("{s:s}", "entry", entry);

	json_object_update(details, more);
	return details;
}

static void deny(struct ask *ask)
{
	const struct sandbox_manager *manager = ask->sandbox->manager;

	log_denials(ask->sandbox, ask->name, &ask->stand_in, &ask->process, ask->attempts);
	manager->ask_queue->broadcast(manager,
	                              json_pack("{s:s, s:I, s:s, s:i}", "kind", "drop", "sandbox",
	                                        (json_int_t)ask->sandbox->subject.id, "address",
	                                        address_format(&ask->stand_in.address).text, "port",
	                                        ask->stand_in.port));
	ask_free(ask);
}

static void expire(struct ask *ask, const char *why)
{
	sandbox_notice(ask->sandbox, "ask-expired", details_with(ask->entry, NULL),
	               "%s is denied, since %s", ask->entry, why);
	deny(ask);
}

static void on_time_up(evutil_socket_t fd, short what, void *ask)
{
	(void)fd, (void)what;
	expire(ask, "nobody answered");
}

void asks_expire(struct sandbox *sandbox, const char *why)
{
	struct ask *ask;

	asks_foreach(sandbox, ask)
		expire(ask, why);
}

void asks_expire_all(struct sandbox_manager *manager, const char *why)
{
	for (struct ask *next = TAILQ_FIRST(&manager->ask_queue->requests), *ask; (ask = next);) {
		next = TAILQ_NEXT(ask, by_age);
		expire(ask, why);
	}
}

void asks_forget(struct sandbox *sandbox)
{
	struct ask *ask;

	asks_foreach(sandbox, ask)
		ask_free(ask);

	AUTO_FREE struct asks *asks = TAKE(sandbox->asks);

	for (size_t i = 0; asks && i < asks->refusal_count; i++)
		rule_clear(&asks->refusals[i]);
	free(asks ? asks->refusals : NULL);
}

void asks_recheck(const struct sandbox *sandbox)
{
	sandbox->manager->ask_queue->broadcast(sandbox->manager,
	                                       json_pack("{s:s, s:I}", "kind", "recheck", "sandbox",
	                                                 (json_int_t)sandbox->subject.id));
}

void asks_log_approval(const struct sandbox *sandbox, const char *entry, json_t *details)
{
	sandbox_notice(sandbox, "approve", details_with(entry, details), "%s is approved", entry);
}

size_t asks_review(struct sandbox *sandbox, json_t *details)
{
	size_t approved = 0;
	struct ask *ask;

	asks_foreach(sandbox, ask) {
		AUTO_FREE char *entry = entry_to_ask_for(sandbox, ask->name, ask->stand_in.port);

		if (explain(sandbox, ask->name, ask->stand_in.port).verdict.until) {
			asks_log_approval(sandbox, ask->entry, details);
			ask_free(ask);
			approved++;
		} else if (!entry) {
			expire(ask, "the sandbox may no longer ask for it");
		}
	}
	if (sandbox->rules->policy->ask)
		asks_recheck(sandbox);
	return approved;
}

/* Beginning one */

static struct ask *find(const struct sandbox *sandbox, const struct endpoint *to)
{
	struct address address = address_canonical(&to->address);
	struct ask *ask;

	asks_foreach(sandbox, ask)
		if (ask->stand_in.port == to->port &&
		    address_equal(&ask->stand_in.address, &address))
			return ask;
	return NULL;
}

static bool covers(const struct rule *refusal, const char *name, __u16 port)
{
	return (refusal->portless || rule_covers(refusal, SERVICE(PROTO_TCP, port))) &&
	       secret_host_matches(refusal, name);
}

static bool is_refused(const struct asks *asks, const char *name, __u16 port)
{
	for (size_t i = 0; i < asks->refusal_count; i++)
		if (covers(&asks->refusals[i], name, port))
			return true;
	return false;
}

static bool has_room(const struct sandbox *sandbox, const char *name, const struct process *process)
{
	size_t all = 0, for_process = 0, for_site = 0;
	const char *site = name_site(name);
	const struct ask *ask;

	asks_foreach(sandbox, ask) {
		all++;
		for_process += process->pid && ask->process.pid == process->pid;
		for_site += !strcmp(name_site(ask->name), site);
	}
	return all < MAX_REQUESTS && for_process < MAX_FOR_PROCESS && for_site < MAX_FOR_SITE;
}

static json_t *comm_of(const struct process *process)
{
	AUTO_FREE char *comm = xstrndup(process->comm, sizeof(process->comm));

	return *comm ? text_json(comm) : NULL;
}

static json_t *describe(const struct ask *ask)
{
	return json_pack("{s:s, s:s, s:i, s:o*, s:o*}", "entry", ask->entry, "name", ask->name,
	                 "port", ask->stand_in.port, "comm", comm_of(&ask->process), "pid",
	                 ask->process.pid ? json_integer(ask->process.pid) : NULL);
}

static struct ask *begin(struct sandbox *sandbox, const char *name, const struct steered *steered)
{
	struct ask_queue *queue = sandbox->manager->ask_queue;
	AUTO_FREE char *entry = entry_to_ask_for(sandbox, name, steered->to.port);

	if (!entry || is_refused(asks_of(sandbox), name, steered->to.port))
		return NULL;
	if (!has_room(sandbox, name, &steered->process)) {
		overload_note(sandbox, OVERLOAD_ASKS);
		return NULL;
	}

	struct ask *ask = xalloc(sizeof(*ask));

	*ask = (struct ask){ .sandbox = sandbox,
		             .name = xstrdup(name),
		             .entry = TAKE(entry),
		             .stand_in = { address_canonical(&steered->to.address),
		                           steered->to.port },
		             .process = steered->process,
		             .since = sandbox_now(sandbox),
		             .timer = evtimer_new(sandbox->manager->loop, on_time_up, ask) };
	evtimer_add(ask->timer,
	            (&(struct timeval){ queue->wait / SECOND, queue->wait % SECOND / 1000 }));
	TAILQ_INSERT_TAIL(&queue->requests, ask, by_age);
	TAILQ_INSERT_TAIL(&sandbox->asks->requests, ask, by_sandbox);
	sandbox_notice(sandbox, "ask", describe(ask), "%s waits for an answer, for up to %s",
	               ask->entry, duration_format(queue->wait).text);
	return ask;
}

__u64 asks_join(struct sandbox *sandbox, const char *name, const struct gateway_call *call)
{
	const struct steered *steered = &call->from.steered;
	struct ask *ask = find(sandbox, &steered->to) ?: begin(sandbox, name, steered);

	if (!ask) {
		log_denials(sandbox, name, &steered->to, &steered->process, 1);
		return 0;
	}
	ask->attempts +=
		!table_put(&ask->waiting, &call->connection, sizeof(call->connection), ask);
	return sandbox->manager->ask_queue->wait;
}

void asks_leave(const struct sandbox *sandbox, const struct gateway_call *call)
{
	struct ask *ask = find(sandbox, &call->from.steered.to);

	if (ask)
		table_remove(&ask->waiting, &call->connection, sizeof(call->connection));
}

/* For the API */

const char *asks_policy_file(const struct sandbox *sandbox)
{
	return json_string_value(json_array_get(json_object_get(sandbox->source, "files"), 0));
}

json_t *sandbox_list_pending(const struct sandbox_manager *manager, const struct sandbox *only,
                             const json_t *selector)
{
	json_t *requests = json_array();
	const struct ask *ask;

	TAILQ_FOREACH(ask, &manager->ask_queue->requests, by_age) {
		const struct subject *subject = &ask->sandbox->subject;

		if ((only && ask->sandbox != only) || !labels_match(selector, subject->labels))
			continue;

		AUTO_JSON json_t *what = describe(ask);
		json_t *request =
			json_pack("{s:s, s:s, s:I, s:o, s:o, s:b}", "sandbox", subject->name,
		                  "sandbox_id", subject_id_text(subject->id).text, "count",
		                  (json_int_t)ask->waiting.count, "since", event_time(ask->since),
		                  "expires", event_time(ask->since + manager->ask_queue->wait),
		                  "can_save", asks_policy_file(ask->sandbox) != NULL);

		json_object_update(request, what);
		json_array_append_new(requests, request);
	}
	return requests;
}

int sandbox_check_answerer(const struct sandbox *sandbox, const struct api_peer *caller,
                           struct error *error)
{
	AUTO_FREE char *cgroup = NULL;
	int result = sandbox->cgroup_count ? cgroup_of_process(caller->pid, &cgroup, error) : 0;

	for (size_t i = 0; !result && i < sandbox->cgroup_count; i++)
		if (cgroup_encloses(sandbox->cgroups[i].path, cgroup))
			result = fail(error, EPERM,
			              "a sandbox cannot answer its own requests; answer from "
			              "outside it");
	return result;
}

static int remember_refusal(struct asks *asks, struct rule *rule, struct error *error)
{
	for (size_t i = 0; i < asks->refusal_count; i++)
		if (!strcmp(asks->refusals[i].text, rule->text))
			return 0;
	if (asks->refusal_count == MAX_REFUSALS)
		return fail(error, EEXIST, "it has %d refusals already; add deny rules instead",
		            MAX_REFUSALS);
	return rule_parse(rule->text, false, APPEND(asks->refusals, asks->refusal_count), error);
}

/* A refusal only stops the asking, so it must not seem to take back an approval. A pattern or a
 * list of ports may well cover some that are allowed, and a name that waits is always open to
 * refusal. */
static int check_not_allowed(const struct sandbox *sandbox, const struct rule *refusal,
                             struct error *error)
{
	const struct ruleset *ruleset = sandbox->rules->ruleset;
	const char *name = refusal->host.text;
	struct explanation said = { 0 };
	const struct ask *ask;

	if (refusal->host.kind != HOST_NAME)
		return 0;
	asks_foreach(sandbox, ask)
		if (covers(refusal, ask->name, ask->stand_in.port))
			return 0;
	if (refusal->portless)
		said = ruleset_explain_searched(ruleset, name, &sandbox->bindings->search,
		                                sandbox_now(sandbox));
	else if (refusal->range_count == 1 && refusal->ranges->first == refusal->ranges->last &&
	         SERVICE_PROTO(refusal->ranges->first) == PROTO_TCP)
		said = explain(sandbox, name, SERVICE_PORT(refusal->ranges->first));
	if (!said.verdict.until || !said.rule)
		return 0;
	return fail(error, EEXIST, "%s is allowed by '%s %s', which a refusal does not end; %s",
	            refusal->text, rule_effect(said.rule), said.rule->text,
	            rule_is_grant(said.rule) ? "use 'postern revoke'"
	                                     : "change the policy, and run 'postern reload'");
}

static void log_refusal(const struct sandbox *sandbox, const char *entry, const struct rule *rule,
                        const struct api_peer *caller)
{
	sandbox_notice(sandbox, "refuse",
	               json_pack("{s:s, s:s, s:I}", "entry", entry, "rule", rule->text, "uid",
	                         (json_int_t)caller->uid),
	               "%s is refused", entry);
}

int sandbox_refuse(struct sandbox *sandbox, const char *entry, const struct api_peer *caller,
                   json_t **report, struct error *error)
{
	AUTO(rule_clear) struct rule rule = { 0 };
	json_int_t refused = 0;
	struct ask *ask;

	if (rule_from_entry(&(struct entry){ .to = entry }, &rule, error))
		return -EINVAL;
	if (!rule_is_by_name(&rule))
		return fail(error, EINVAL, "only names are asked for, and %s is an address",
		            rule.text);

	int result = check_not_allowed(sandbox, &rule, error)
	                     ?: remember_refusal(asks_of(sandbox), &rule, error);

	if (result)
		return result;
	asks_foreach(sandbox, ask) {
		if (!covers(&rule, ask->name, ask->stand_in.port))
			continue;
		log_refusal(sandbox, ask->entry, &rule, caller);
		deny(ask);
		refused++;
	}
	if (!refused)
		log_refusal(sandbox, rule.text, &rule, caller);
	*report = json_pack("{s:s, s:s, s:s, s:I}", "id", subject_id_text(sandbox->subject.id).text,
	                    "name", sandbox->subject.name, "entry", rule.text, "refused", refused);
	return 0;
}
