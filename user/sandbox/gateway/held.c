#include "sandbox/gateway/held.h"

#include <string.h>

#include "dns/query.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/gateway/asks.h"
#include "sandbox/gateway/destination.h"
#include "sandbox/lookup/lookups.h"
#include "shared/address.h"

/* The relay's own time limits, which count only if the daemon fails to end a wait. */
#define RESOLVING_SECONDS 30
#define SPARE_SECONDS 5

/* For this long after a look-up, a name that it gave no address is not looked up again. */
#define RESULT_TIME (2 * SECOND)

/* The daemon's look-up of an approved name, on behalf of the sandbox. */
struct resolution {
	char *name;
	__u64 word;     /* under which it began */
	__u64 ended_at; /* or zero */
};

/* The two queries of one. They may outlast the sandbox. */
struct queries {
	struct sandbox_manager *manager;
	__u32 sandbox;
	char *name;
	int unanswered;
};

static void resolution_free(void *resolution)
{
	free(((struct resolution *)resolution)->name);
	free(resolution);
}

void held_forget(struct sandbox *sandbox)
{
	table_clear(&sandbox->resolutions, resolution_free);
}

static void end_resolution(const struct queries *queries)
{
	const char *name = queries->name;
	const struct sandbox *sandbox = sandbox_by_id(queries->manager, queries->sandbox);
	struct resolution *resolution =
		sandbox ? table_get(&sandbox->resolutions, name, strlen(name)) : NULL;

	if (!resolution)
		return;
	resolution->ended_at = sandbox_now(sandbox);
	asks_recheck(sandbox);
}

static void on_reply(const __u8 *message, size_t size, void *context)
{
	struct queries *queries = context;

	event_builder_note_answer(sandbox_by_id(queries->manager, queries->sandbox), message, size);
	if (--queries->unanswered)
		return;
	end_resolution(queries);
	free(queries->name);
	free(queries);
}

/* The answers may all come before this returns. */
static void send_queries(const struct sandbox *sandbox, const char *text,
                         const struct process *process)
{
	static const __u16 types[] = { ns_t_a, ns_t_aaaa };
	struct dns_asker asker = { .sandbox = sandbox->subject.id, .process = *process };
	struct queries *queries = xalloc(sizeof(*queries));
	__u8 query[DNS_QUERY_MAX];
	struct dns_name name;
	bool valid = dns_name_parse(text, &name);

	*queries = (struct queries){ sandbox->manager, sandbox->subject.id, xstrdup(text),
		                     ARRAY_SIZE(types) + 1 };
	for (size_t i = 0; i < ARRAY_SIZE(types); i++)
		if (valid)
			lookups_datagram(sandbox->manager, &asker, query,
			                 dns_query_write(query, 0, &name, types[i]), on_reply,
			                 queries);
		else
			queries->unanswered--;
	on_reply(NULL, 0, queries);
}

static void remove_old_resolutions(struct sandbox *sandbox)
{
	struct resolution *each;

	table_foreach(&sandbox->resolutions, each)
		if (each->ended_at && (each->word != sandbox->slot->word ||
		                       sandbox_now(sandbox) - each->ended_at > RESULT_TIME))
			resolution_free(table_remove(&sandbox->resolutions, each->name,
			                             strlen(each->name)));
}

/* Looks the name up, unless that has just been done. Returns whether the answers are in. */
static bool resolve(struct sandbox *sandbox, const char *name, const struct process *process)
{
	remove_old_resolutions(sandbox);

	struct resolution *resolution = table_get(&sandbox->resolutions, name, strlen(name));

	if (!resolution) {
		resolution = xalloc(sizeof(*resolution));
		*resolution = (struct resolution){ xstrdup(name), sandbox->slot->word, 0 };
		table_put(&sandbox->resolutions, name, strlen(name), resolution);
		send_queries(sandbox, name, process);
	}
	return resolution->ended_at;
}

/* The best of the name's real addresses: one that is allowed, has a route, and is IPv4, in that
 * order of weight. Of equal ones, the latest. */
static bool choose_address(const struct sandbox *sandbox, const struct gateway_call *call,
                           const char *name, struct decision *chosen)
{
	__u64 hash = names_hash(&sandbox->manager->tables, name);
	const struct binding *each;
	int best = -1;

	TAILQ_FOREACH(each, &sandbox->bindings->by_age, by_age) {
		const struct address *address = &each->at->address;

		if (each->name->hash != hash || each->expires <= sandbox_now(sandbox) ||
		    bindings_held_at(sandbox->bindings, address))
			continue;

		struct decision decision = destination_decide(sandbox, call, address);
		int rank = !decision.verdict.until ? 0
		                                   : 4 + 2 * destination_is_routable(address) +
		                                             address_is_ipv4(address);

		if (rank >= best) {
			best = rank;
			*chosen = decision;
		}
	}
	return best >= 0;
}

static struct hold_answer redirect(struct sandbox *sandbox, const struct gateway_call *call,
                                   const char *name)
{
	const struct process *process = &call->from.steered.process;
	struct decision decision;

	if (!resolve(sandbox, name, process))
		return (struct hold_answer){ HOLD_WAIT, .seconds = RESOLVING_SECONDS };
	if (!choose_address(sandbox, call, name, &decision)) {
		event_builder_gateway_error(sandbox, "%s has no address that the sandbox may use",
		                            name);
		return (struct hold_answer){ .step = HOLD_REFUSE };
	}
	if (!decision.verdict.until) {
		event_builder_decision(sandbox, &decision, process);
		return (struct hold_answer){ .step = HOLD_REFUSE };
	}
	return (struct hold_answer){ HOLD_REDIRECT, .server = decision.question.address };
}

static struct verdict verdict_of_rules(const struct sandbox *sandbox, const struct binding *held,
                                       __u16 port)
{
	struct destination to = { held->name->text, &held->at->address,
		                  .service = SERVICE(PROTO_TCP, port),
		                  .search = &sandbox->bindings->search };

	return ruleset_explain(sandbox->rules->ruleset, &to, sandbox_now(sandbox)).verdict;
}

bool held_is_unlisted(const struct sandbox *sandbox, const struct endpoint *to)
{
	const struct binding *held = bindings_held_at(sandbox->bindings, &to->address);

	return held && !verdict_of_rules(sandbox, held, to->port).until;
}

__u64 held_allowed_until(const struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct endpoint *to = &call->from.steered.to;
	const struct binding *held = bindings_held_at(sandbox->bindings, &to->address);

	if (!held)
		return destination_decide(sandbox, call, &to->address).verdict.until;

	struct verdict verdict = verdict_of_rules(sandbox, held, to->port);
	bool passes_check = !verdict.checks || (verdict.checks & 1 << call->check &&
	                                        presented_binding(sandbox, call) == held);

	return passes_check ? verdict.until : 0;
}

struct hold_answer held_answer(struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct endpoint *to = &call->from.steered.to;
	const struct binding *held = bindings_held_at(sandbox->bindings, &to->address);

	if (!held || call->kind != GATEWAY_OPEN)
		return (struct hold_answer){ .step = HOLD_PASS };
	/* The hooks have logged a connection that failed the name check. */
	if (!destination_decide(sandbox, call, &to->address).verdict.until)
		return (struct hold_answer){ .step = HOLD_REFUSE };

	/* A look-up may evict the binding. */
	AUTO_FREE char *name = xstrdup(held->name->text);
	struct verdict verdict = verdict_of_rules(sandbox, held, to->port);

	if (verdict.until)
		return verdict.routes & ROUTE_PROXY ? (struct hold_answer){ .step = HOLD_PASS }
		                                    : redirect(sandbox, call, name);

	__u64 wait = asks_join(sandbox, name, call);

	return (struct hold_answer){ wait ? HOLD_WAIT : HOLD_REFUSE,
		                     .seconds = (int)(wait / SECOND) + SPARE_SECONDS };
}

void held_log_release(struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct steered *steered = &call->from.steered;

	if (call->kind != GATEWAY_OPEN || call->number ||
	    !bindings_held_at(sandbox->bindings, &steered->to.address))
		return;

	struct decision decision = destination_evaluate(sandbox, &steered->to, 0, CHECK_NONE);

	if (decision.verdict.until)
		event_builder_released(sandbox, &decision, &steered->process);
}
