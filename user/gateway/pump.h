/* Copies bytes both ways between a client's socket and a server's, and passes on each end. It holds
 * no more than one read's worth, so a slow reader slows the writer down. */
#pragma once

#include <event2/buffer.h>
#include <event2/event.h>
#include <stdbool.h>

struct pump;

struct pump_callbacks {
	/* Asked before each read from the client. After a no, the pump waits for pump_resume(). */
	bool (*may_send)(void *context);

	/* The callee frees the pump. If a socket failed, both should be reset. */
	void (*ended)(void *context, bool failed);

	void *context;

	/* The server is HAProxy. It closes without reading all, and its close is final. */
	bool local;

	/* HAProxy takes a client's close for giving up. But over plain HTTP, one that closes before
	 * it is answered may still be waiting, so that close is kept back. */
	bool plain;
};

/* Takes over the buffers, which hold the first bytes for each side, but not the sockets. */
struct pump *pump_start(struct event_base *loop, int client, int server,
                        struct evbuffer *for_server, struct evbuffer *for_client,
                        const struct pump_callbacks *callbacks);
void pump_free(struct pump *pump);

void pump_resume(struct pump *pump);

/* Ends it as soon as the server has been given all that the client sent. */
void pump_finish(struct pump *pump);
