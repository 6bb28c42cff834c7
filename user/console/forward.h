/* In the console's jail: has a browser's request sent to the daemon, and copies the reply back. */
#pragma once

#include <event2/http.h>

#include "console/protocol.h"

/* `path` is the API's, with any query. */
void console_forward(struct evhttp_request *request, const char *path);

/* Takes ownership of `fd`. */
void console_take_reply(const struct console_reply *reply, int fd);

/* Takes ownership of `body`. */
void console_send_json(struct evhttp_request *request, int status, json_t *body);

/* Replies as the daemon does, with {"error": why}. */
void console_refuse(struct evhttp_request *request, int status, const char *why);
