/* The client of the daemon's API. It speaks HTTP/1.0 on the Unix socket, so a body ends when the
 * connection closes.
 *
 * An error reply gives the daemon's message, and -EINVAL for bad usage or a bad policy, -ENOENT for
 * something unknown, or -EREMOTEIO for the rest. With no daemon, the result is -ECONNREFUSED.
 */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct client_request {
	const char *method, *path;
	const json_t *body; /* or NULL */
	bool start_daemon;  /* if none listens */
};

/* A reply's body, as it arrives. A zeroed stream is closed. */
struct client_stream {
	int fd;
	struct evbuffer *unread;
};

/* Sends a request and reads the whole reply. `reply` may be NULL. */
int client_call(const struct client_request *request, json_t **reply, struct error *error);

/* Sends a request and returns once the head of a good reply has arrived. */
int client_open(const struct client_request *request, struct client_stream *stream,
                struct error *error);

/* Sends a request, and returns a socket on which the whole HTTP reply will arrive. Before Linux 6.5
 * the daemon refuses a caller that has closed it before the reply begins. */
int client_send(const struct client_request *request, struct error *error);

/* Waits for more of the body, up to a timeout: poll `fd` first to follow a quiet stream. Returns
 * the number of bytes read, or 0 at the end. */
int client_receive(struct client_stream *stream);

/* The next whole line that has arrived, without its newline, or NULL. The caller frees it. */
char *client_next_line(struct client_stream *stream);

void client_close(struct client_stream *stream); /* for AUTO() */
