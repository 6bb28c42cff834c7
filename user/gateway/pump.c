#include "gateway/pump.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "util/alloc.h"

/* Once all pumps together hold this much, reads are small. */
#define READ_SIZE (256 << 10)
#define SMALL_READ_SIZE 4096
#define MUCH_PENDING (128 << 20)

/* After the server has closed, the client has this long to notice, and to read its answer. A reset
 * could destroy that answer. */
#define LINGER_SECONDS 5

/* How long the server may be silent while a client's close is kept back. */
#define PATIENCE_SECONDS 60

struct stream {
	struct pump *pump;
	int to;
	struct event *readable, *writable;
	struct evbuffer *pending;
	bool ended;
};

struct pump {
	struct pump_callbacks callbacks;
	struct stream up, down;
	struct event *timer; /* ends it */
	bool discarding;     /* the server reads no more */
	bool finishing;
	bool unanswered; /* the last bytes were the client's */
};

static size_t all_pending;

static void drop_pending(struct stream *stream)
{
	all_pending -= evbuffer_get_length(stream->pending);
	evbuffer_drain(stream->pending, evbuffer_get_length(stream->pending));
}

static void on_timer(evutil_socket_t fd, short what, void *context)
{
	const struct pump *pump = context;

	(void)fd, (void)what;
	pump->callbacks.ended(pump->callbacks.context, false);
}

/* Each of the functions below may end the pump, as its last act. */

static void end_stream(struct stream *stream)
{
	struct pump *pump = stream->pump;

	stream->ended = true;
	event_del(stream->readable);
	if (pump->callbacks.plain && pump->unanswered && !pump->down.ended) {
		evtimer_add(pump->timer, &(struct timeval){ .tv_sec = PATIENCE_SECONDS });
		return;
	}
	shutdown(stream->to, SHUT_WR);
	if (pump->up.ended && (pump->down.ended || pump->finishing))
		pump->callbacks.ended(pump->callbacks.context, false);
	else if (pump->down.ended && (pump->callbacks.local || pump->discarding))
		evtimer_add(pump->timer, &(struct timeval){ .tv_sec = LINGER_SECONDS });
}

/* A server may answer and close before the client has sent all. Its answer still goes through. */
static void fail_to_write(struct stream *stream)
{
	struct pump *pump = stream->pump;

	if (stream == &pump->down || (pump->down.ended && !pump->callbacks.local)) {
		pump->callbacks.ended(pump->callbacks.context, true);
		return;
	}
	pump->discarding = true;
	drop_pending(stream);
	event_add(stream->readable, NULL);
}

static void on_writable(evutil_socket_t fd, short what, void *context)
{
	struct stream *stream = context;
	int written =
		evbuffer_get_length(stream->pending) ? evbuffer_write(stream->pending, fd) : 0;

	(void)what;
	if (written < 0 && errno != EAGAIN) {
		fail_to_write(stream);
		return;
	}
	all_pending -= written > 0 ? written : 0;
	event_add(evbuffer_get_length(stream->pending) ? stream->writable : stream->readable, NULL);
}

static void forward(struct stream *stream, const char *bytes, ssize_t size)
{
	struct pump *pump = stream->pump;
	ssize_t written = write(stream->to, bytes, size);

	pump->unanswered = stream == &pump->up;
	if (pump->callbacks.plain && pump->up.ended)
		evtimer_add(pump->timer, &(struct timeval){ .tv_sec = PATIENCE_SECONDS });
	if (written < 0 && errno != EAGAIN) {
		fail_to_write(stream);
	} else if (written < size) {
		written = written < 0 ? 0 : written;
		evbuffer_add(stream->pending, bytes + written, size - written);
		all_pending += size - written;
		event_del(stream->readable);
		event_add(stream->writable, NULL);
	}
}

static void on_readable(evutil_socket_t fd, short what, void *context)
{
	static char bytes[READ_SIZE];
	struct stream *stream = context;
	struct pump *pump = stream->pump;
	bool up = stream == &pump->up;

	(void)what;
	if (up && !pump->callbacks.may_send(pump->callbacks.context)) {
		event_del(stream->readable);
		return;
	}

	ssize_t size = read(fd, bytes, all_pending < MUCH_PENDING ? READ_SIZE : SMALL_READ_SIZE);

	if (size > 0 && !(up && pump->discarding))
		forward(stream, bytes, size);
	else if (!size || (size < 0 && errno == ECONNRESET && !up && pump->callbacks.local))
		end_stream(stream);
	else if (size < 0 && errno != EAGAIN)
		pump->callbacks.ended(pump->callbacks.context, true);
}

static void start_stream(struct pump *pump, struct stream *stream, struct event_base *loop,
                         int from, int to, struct evbuffer *pending)
{
	*stream = (struct stream){
		.pump = pump,
		.to = to,
		.readable = event_new(loop, from, EV_READ | EV_PERSIST, on_readable, stream),
		.writable = event_new(loop, to, EV_WRITE, on_writable, stream),
		.pending = pending,
	};
	all_pending += evbuffer_get_length(pending);
	event_active(stream->writable, EV_WRITE, 0);
}

struct pump *pump_start(struct event_base *loop, int client, int server,
                        struct evbuffer *for_server, struct evbuffer *for_client,
                        const struct pump_callbacks *callbacks)
{
	struct pump *pump = xalloc(sizeof(*pump));

	pump->callbacks = *callbacks;
	pump->unanswered = true;
	pump->timer = evtimer_new(loop, on_timer, pump);
	start_stream(pump, &pump->up, loop, client, server, for_server);
	start_stream(pump, &pump->down, loop, server, client, for_client);
	return pump;
}

static void free_stream(struct stream *stream)
{
	drop_pending(stream);
	evbuffer_free(stream->pending);
	event_free(stream->readable);
	event_free(stream->writable);
}

void pump_free(struct pump *pump)
{
	if (!pump)
		return;
	free_stream(&pump->up);
	free_stream(&pump->down);
	event_free(pump->timer);
	free(pump);
}

void pump_resume(struct pump *pump)
{
	if (!pump->up.ended && !evbuffer_get_length(pump->up.pending))
		event_add(pump->up.readable, NULL);
}

void pump_finish(struct pump *pump)
{
	pump->finishing = true;
	if (pump->up.ended)
		event_active(pump->timer, EV_TIMEOUT, 0);
}
