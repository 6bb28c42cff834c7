/* The agent's end of cni/protocol.h. Only root can connect. */
#pragma once

#include <event2/event.h>

#include "util/error.h"

struct cni_server;

/* `netns` is the pod's, or -1. Returns zero or a negative enum cni_code. */
typedef int cni_handler(void *context, const json_t *request, int netns, struct error *error);

int cni_server_start(struct event_base *loop, cni_handler *handle, void *context,
                     struct cni_server **out, struct error *error);
void cni_server_stop(struct cni_server *server); /* NULL is fine */
