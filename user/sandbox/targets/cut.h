/* Ending the connections that are no longer allowed. */
#pragma once

#include "sandbox/core/registry.h"

/* The hooks stop such a connection's bytes by themselves. This aborts it, so that its owner gets an
 * error, and logs it. Returns how many were cut. After an error `cut_pending` stays set, so later
 * ticks try again. */
size_t cut_connections(struct sandbox *sandbox);
