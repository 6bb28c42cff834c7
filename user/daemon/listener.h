/* The API's Unix socket. If its file is deleted, this makes it again. */
#pragma once

#include <event2/http.h>

#include "util/error.h"

int listener_start(struct event_base *loop, struct evhttp *server, const char *path,
                   struct error *error);

/* Removes the file. Call this before evhttp_free(), also if listener_start() failed. */
void listener_stop(void);
