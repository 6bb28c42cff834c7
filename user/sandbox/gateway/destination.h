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
