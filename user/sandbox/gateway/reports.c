#include "sandbox/gateway/reports.h"

#include "policy/hint.h"
#include "policy/routes.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/core/worklist.h"
#include "sandbox/gateway/destination.h"
#include "util/net.h"

/* The relay counts the items of its permit, which are in the order of the rules. */
static const struct rule *deciding_rule(const struct sandbox *sandbox, const struct destination *to,
                                        const struct gateway_call *call)
{
	size_t count, left = call->number;

	if (!left || !to->name || call->word != sandbox->slot->word)
		return NULL;

	AUTO_FREE const struct rule **rules =
		ruleset_judging_rules(sandbox->rules->ruleset, to, &count);

	for (size_t i = 0; i < count; i++) {
		size_t items = rules[i]->item_count ?: 1;

		if (left <= items)
			return rules[i];
		left -= items;
	}
	return NULL;
}

static const char *unless_empty(const char *text)
{
	return *text ? text : NULL;
}

static void log_request(struct sandbox *sandbox, const struct gateway_call *call)
{
	struct destination to = destination_of(sandbox, call);
	struct denied_use use = { .to = to,
		                  .reason = call->reason,
		                  .item = unless_empty(call->item) };
	struct decision_event event = { .outcome = call->outcome,
		                        .reason = call->reason,
		                        .process = &call->from.steered.process,
		                        .method = unless_empty(call->method),
		                        .path = unless_empty(call->path),
		                        .detail = unless_empty(call->detail) };

	if (call->outcome < OUTCOME_COUNT && call->reason < REASON_COUNT)
		event_builder_request(sandbox, &event, &use, deciding_rule(sandbox, &to, call));
}

void reports_gateway_down(struct sandbox *sandbox, const struct gateway_call *call,
                          const char *detail)
{
	struct gateway_call denial = *call;

	denial.outcome = OUTCOME_DENY;
	denial.reason = REASON_GATEWAY;
	denial.number = 0;
	snprintf(denial.detail, sizeof(denial.detail), "%s", detail);
	log_request(sandbox, &denial);
}

static void log_untrusted(struct sandbox *sandbox, const struct gateway_call *call)
{
	if (sandbox_is_recent(sandbox, sandbox->events->untrusted_logged))
		return;
	sandbox->events->untrusted_logged = sandbox_now(sandbox);
	sandbox_notice(sandbox, "gateway-untrusted", NULL,
	               "a client gave up its TLS handshake with %s, which is decrypted; if it does "
	               "not trust the gateway's CA, give it what 'postern env %s' prints",
	               call->name, sandbox->subject.name);
}

void reports_log(struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct endpoint *to = &call->from.steered.to;
	struct address_text address = address_format(&to->address);

	switch (call->kind) {
	case GATEWAY_REQUEST:
		log_request(sandbox, call);
		break;
	case GATEWAY_FAILED:
		event_builder_gateway_error(sandbox, "%s:%u: %s",
		                            unless_empty(call->name) ?: address.text, to->port,
		                            call->detail);
		break;
	case GATEWAY_UNTRUSTED:
		log_untrusted(sandbox, call);
		break;
	case GATEWAY_SHED:
		overload_note(sandbox, OVERLOAD_GATEWAY);
		break;
	default:
		__atomic_add_fetch(&sandbox->slot->lost[OUTCOME_DENY], call->number,
		                   __ATOMIC_RELAXED);
		worklist_add(sandbox, WAITING_FLUSH);
	}
}
