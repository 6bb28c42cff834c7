/* The HTTP server on the Unix socket. */
#pragma once

#include <event2/event.h>

#include "util/error.h"

int api_start(struct event_base *loop, const char *path, struct error *error);
void api_stop(void);
