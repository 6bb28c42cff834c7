/* The HTTP server on the Unix socket. */
#pragma once

#include <event2/event.h>

#include "sandbox/sandbox.h"

int api_start(struct event_base *loop, struct sandbox_manager *manager, const char *path,
              struct error *error);
void api_stop(void);
