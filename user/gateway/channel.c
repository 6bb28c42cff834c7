#include "gateway/channel.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>

#include "util/alloc.h"
#include "util/message.h"

/* So that a peer that never stops sending does not starve the loop. */
#define MESSAGES_PER_TURN 64

struct queued {
	STAILQ_ENTRY(queued) link;
	int fd;
	size_t size;
	char bytes[];
};

struct channel {
	struct channel_callbacks callbacks;
	int socket;
	struct event *readable, *writable;
	STAILQ_HEAD(, queued) queue;
	size_t queued;
	void *buffer;
};

/* A message may hold a secret. */
static void drop_first(struct channel *channel)
{
	AUTO_FREE struct queued *first = STAILQ_FIRST(&channel->queue);

	STAILQ_REMOVE_HEAD(&channel->queue, link);
	channel->queued--;
	release_fd(&first->fd);
	explicit_bzero(first->bytes, first->size);
}

/* After any other error than a full socket, the peer would wait for ever for the lost message. So
 * the socket is shut down, and both sides read its end. */
static void flush(struct channel *channel)
{
	for (const struct queued *first; (first = STAILQ_FIRST(&channel->queue));) {
		if (message_send(channel->socket, first->bytes, first->size, first->fd) < 0) {
			if (errno == EAGAIN) {
				event_add(channel->writable, NULL);
				return;
			}
			shutdown(channel->socket, SHUT_RDWR);
		}
		drop_first(channel);
	}
}

static void on_writable(evutil_socket_t socket, short what, void *context)
{
	struct channel *channel = context;

	(void)socket, (void)what;
	flush(channel);
	if (!channel->queued && channel->callbacks.drained)
		channel->callbacks.drained(channel->callbacks.context);
}

static void on_readable(evutil_socket_t socket, short what, void *context)
{
	struct channel *channel = context;
	const struct channel_callbacks *callbacks = &channel->callbacks;

	(void)what;
	for (int left = MESSAGES_PER_TURN; left; left--) {
		int fd = -1;
		ssize_t size = message_receive(socket, channel->buffer, callbacks->max_size,
		                               callbacks->takes_fds ? &fd : NULL);

		if (size < 0 && errno == EAGAIN)
			return;
		/* ECONNRESET comes ahead of the last messages of a peer that left some unread. */
		if (size < 0 && errno == ECONNRESET)
			continue;
		if (size <= 0 || (size_t)size > callbacks->max_size ||
		    !callbacks->received(callbacks->context, channel->buffer, size, fd)) {
			callbacks->closed(callbacks->context);
			return;
		}
	}
}

struct channel *channel_new(struct event_base *loop, int socket,
                            const struct channel_callbacks *callbacks)
{
	struct channel *channel = xalloc(sizeof(*channel));

	*channel = (struct channel){
		.callbacks = *callbacks,
		.socket = socket,
		.readable = event_new(loop, socket, EV_READ | EV_PERSIST, on_readable, channel),
		.writable = event_new(loop, socket, EV_WRITE, on_writable, channel),
		.buffer = xalloc(callbacks->max_size),
	};
	STAILQ_INIT(&channel->queue);
	event_add(channel->readable, NULL);
	return channel;
}

void channel_free(struct channel *channel)
{
	if (!channel)
		return;
	while (channel->queued)
		drop_first(channel);
	event_free(channel->readable);
	event_free(channel->writable);
	release_fd(&channel->socket);
	free(channel->buffer);
	free(channel);
}

void channel_send(struct channel *channel, const void *message, size_t size, int fd)
{
	struct queued *last = xalloc(sizeof(*last) + size);

	last->fd = fd;
	last->size = size;
	memcpy(last->bytes, message, size);
	STAILQ_INSERT_TAIL(&channel->queue, last, link);
	if (!channel->queued++)
		flush(channel);
}

size_t channel_queued(const struct channel *channel)
{
	return channel->queued;
}
