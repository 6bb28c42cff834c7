/* Ending the connections that are no longer allowed. */
#pragma once

#include "sandbox/core/registry.h"

/* The hooks stop such a connection's bytes by themselves. This tells its owner, and logs it.
 * Returns how many were cut. */
size_t cut_connections(struct sandbox *sandbox);
