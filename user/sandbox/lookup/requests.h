/* Does what the hooks ask of the daemon: answers queries, and aborts refused connections. */
#pragma once

#include "sandbox/core/registry.h"

int requests_start(struct sandbox_manager *manager, struct error *error);
void requests_stop(struct sandbox_manager *manager);

/* Takes all that are waiting. */
void requests_drain(struct sandbox_manager *manager);
