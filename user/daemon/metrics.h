/* Prometheus metrics, on TCP. The API serves them too. */
#pragma once

#include <event2/event.h>

#include "sandbox/sandbox.h"

/* Listens on ADDRESS:PORT, and serves nothing but /metrics there. */
int metrics_start(struct event_base *loop, struct sandbox_manager *manager, const char *where,
                  struct error *error);
void metrics_stop(void);
