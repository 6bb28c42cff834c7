/* One end of the SOCK_SEQPACKET socket between the daemon and a relay. Neither side blocks: what
 * the socket has no room for waits in a queue. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

struct channel;

struct channel_callbacks {
	/* Takes over `fd`, which may be -1. False closes the channel. */
	bool (*received)(void *context, void *message, size_t size, int fd);

	/* The queue has become empty. It may be NULL. */
	void (*drained)(void *context);

	/* The callee frees the channel. */
	void (*closed)(void *context);

	void *context;
	size_t max_size; /* of a message that it receives */
	bool takes_fds;
};

/* Takes over the socket, which must be non-blocking. */
struct channel *channel_new(struct event_base *loop, int socket,
                            const struct channel_callbacks *callbacks);
void channel_free(struct channel *channel);

/* Takes over `fd`, unless it is negative. */
void channel_send(struct channel *channel, const void *message, size_t size, int fd);

size_t channel_queued(const struct channel *channel);
