/* What evhttp does not do for the API's connections: it does not tell when one was accepted, and it
 * closes one whose request stalls without sending a 408. */
#pragma once

#include <event2/http.h>
#include <linux/types.h>

/* Sets the server's timeout, and tracks each connection that it accepts. */
void connections_track(struct evhttp *server);

/* Call this after evhttp_free(). */
void connections_clear(void);

int connection_fd(struct evhttp_request *request);

/* Stops the stall timer, since all of the request has arrived. */
void connection_got_request(struct evhttp_request *request);

/* When the request's connection was accepted, by clock_now(). Zero if that is not known. */
__u64 connection_accept_time(struct evhttp_request *request);
