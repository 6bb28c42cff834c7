/* Does what the hooks ask of the daemon: answers queries, and aborts refused connections. */
#pragma once

#include "util/error.h"

int requests_start(struct error *error);
void requests_stop(void);

/* Takes all that are waiting. */
void requests_drain(void);
