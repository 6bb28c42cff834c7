#include "sandbox/gateway/destination.h"

#include "shared/address.h"
#include "util/net.h"

struct binding_choice {
	const struct sandbox *sandbox;
	struct destination to;
	const struct binding *best;
	int rank;
};

static struct destination unnamed_destination(const struct sandbox *sandbox,
                                              const struct gateway_call *call)
{
	const struct endpoint *to = &call->from.steered.to;
	struct address address = address_canonical(&to->address);

	return (struct destination){
		.address = &to->address,
		.own_address = kernel_of(sandbox)->own_addresses_have(&address),
		.service = SERVICE(PROTO_TCP, to->port),
		.search = &sandbox->bindings->search,
	};
}

static void consider(struct binding *binding, void *context)
{
	struct binding_choice *choice = context;

	choice->to.name = binding->name->text;

	struct verdict verdict = ruleset_explain(choice->sandbox->rules->ruleset, &choice->to,
	                                         sandbox_now(choice->sandbox))
	                                 .verdict;
	int rank = verdict.routes & ROUTE_DECRYPT ? 4 : verdict.routes & ROUTE_PROXY ? 2 : 0;

	rank += verdict.until != 0;
	if (choice->best && rank <= choice->rank)
		return;
	choice->best = binding;
	choice->rank = rank;
}

const struct binding *presented_binding(const struct sandbox *sandbox,
                                        const struct gateway_call *call)
{
	struct binding_choice choice = { .sandbox = sandbox,
		                         .to = unnamed_destination(sandbox, call) };
	struct address address = address_canonical(choice.to.address);

	bindings_each_presented(sandbox->bindings, &address,
	                        names_hash(&sandbox->manager->tables, call->name), consider,
	                        &choice);
	return choice.best;
}

struct destination destination_of(const struct sandbox *sandbox, const struct gateway_call *call)
{
	struct destination to = unnamed_destination(sandbox, call);
	const struct binding *binding = presented_binding(sandbox, call);

	if (*call->name)
		to.name = binding ? binding->name->text : call->name;
	return to;
}

struct decision destination_evaluate(const struct sandbox *sandbox, const struct endpoint *to,
                                     __u64 name, enum check check)
{
	struct decision decision = { .slot = sandbox->index,
		                     .question = { .address = to->address,
		                                   .name = name,
		                                   .service = SERVICE(PROTO_TCP, to->port),
		                                   .check = check,
		                                   .open = true,
		                                   .steered = true } };

	if (kernel_of(sandbox)->evaluate(&decision))
		decision.verdict = (struct verdict){ .reason = REASON_LOCKDOWN };
	return decision;
}

struct decision destination_decide(const struct sandbox *sandbox, const struct gateway_call *call,
                                   const struct address *address)
{
	struct endpoint to = { .address = *address, .port = call->from.steered.to.port };
	__u64 name =
		*call->name ? names_hash(&sandbox->manager->tables, call->name) : NAME_UNREADABLE;

	return destination_evaluate(sandbox, &to, name, call->check);
}

bool destination_is_routable(const struct address *address)
{
	AUTO_CLOSE int fd = socket_connect(address, 1, SOCK_DGRAM);

	return fd >= 0;
}
