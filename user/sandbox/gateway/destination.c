#include "sandbox/gateway/destination.h"

#include "shared/address.h"

const struct binding *presented_binding(const struct sandbox *sandbox,
                                        const struct gateway_call *call)
{
	return bindings_first_presented(sandbox->bindings, &call->from.steered.to.address,
	                                call->name);
}

struct destination destination_of(const struct sandbox *sandbox, const struct gateway_call *call)
{
	const struct endpoint *to = &call->from.steered.to;
	const struct binding *binding = presented_binding(sandbox, call);
	const char *presented = *call->name ? call->name : NULL;
	struct address address = address_canonical(&to->address);

	return (struct destination){
		.name = binding ? binding->name->text : presented,
		.address = &to->address,
		.own_address = kernel_of(sandbox)->own_addresses_have(&address),
		.service = SERVICE(PROTO_TCP, to->port),
		.search = &sandbox->bindings->search,
	};
}
