/* Where a connection of the gateway leads, as the sandbox's policy knows it. */
#pragma once

#include "gateway/protocol.h"
#include "sandbox/core/registry.h"

/* The binding of the name that the connection presented, or NULL. A short name may have several,
 * and then it is the one with the strictest route. */
const struct binding *presented_binding(const struct sandbox *sandbox,
                                        const struct gateway_call *call);

/* Its name is the full form of a short one. It points into the call and the sandbox's bindings. */
struct destination destination_of(const struct sandbox *sandbox, const struct gateway_call *call);

/* The kernel's verdict on a steered connection that has presented the name with that hash. */
struct decision destination_evaluate(const struct sandbox *sandbox, const struct endpoint *to,
                                     __u64 name, enum check check);

/* The same for the call's port and name, at that address. */
struct decision destination_decide(const struct sandbox *sandbox, const struct gateway_call *call,
                                   const struct address *address);

/* The daemon's network namespace has a route to it. */
bool destination_is_routable(const struct address *address);
