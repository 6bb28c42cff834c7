#include "dns/stream.h"

#include <arpa/nameser.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <unistd.h>

#include "util/alloc.h"

#define MAX_QUERY_SIZE 4096

/* Past either of these, the client's next query waits. The second is small so that one
 * client's pipelined queries, each a call to the daemon, do not keep the others waiting. */
#define MAX_PENDING 32
#define MAX_UNSENT 512

/* While draining, a client that waits for no answer gets this long to send a whole query. */
static const struct timeval drain_grace = { .tv_usec = 250000 };

/* It outlives its socket while replies are pending. */
struct dns_stream {
	struct dns_streams *streams;
	LIST_ENTRY(dns_stream) link;
	struct dns_asker asker;
	struct bufferevent *socket; /* NULL once it is closed */
	struct event *idle;
	size_t pending;
	bool asked, input_ended;
};

static void free_if_done(struct dns_stream *stream)
{
	if (!stream->socket && !stream->pending)
		free(stream);
}

static void report_closed(const struct dns_streams *streams, const struct dns_asker *asker)
{
	if (streams->closed)
		streams->closed(asker);
}

static void close_stream(struct dns_stream *stream)
{
	LIST_REMOVE(stream, link);
	dns_share_return(&stream->streams->share, stream->asker.sandbox);
	bufferevent_free(TAKE(stream->socket));
	event_free(stream->idle);
	report_closed(stream->streams, &stream->asker);
	free_if_done(stream);
}

/* Never closes the stream itself, as it may be called from within serve_queries(). */
static void on_reply(const __u8 *message, size_t size, void *context)
{
	struct dns_stream *stream = context;
	__be16 prefix = htons(size);

	stream->pending--;
	if (!stream->socket) {
		free_if_done(stream);
	} else if (!size) {
		bufferevent_trigger_event(stream->socket, BEV_EVENT_ERROR,
		                          BEV_TRIG_DEFER_CALLBACKS);
	} else {
		bufferevent_write(stream->socket, &prefix, sizeof(prefix));
		bufferevent_write(stream->socket, message, size);
		if (stream->streams->draining && !stream->pending)
			evtimer_add(stream->idle, &drain_grace);
	}
}

static size_t unsent(const struct dns_stream *stream)
{
	return evbuffer_get_length(bufferevent_get_output(stream->socket));
}

static bool is_busy(const struct dns_stream *stream)
{
	return stream->pending >= MAX_PENDING || unsent(stream) >= MAX_UNSENT;
}

/* False if the client does not speak DNS. */
static bool serve_queries(struct dns_stream *stream)
{
	struct evbuffer *input = bufferevent_get_input(stream->socket);
	struct dns_streams *streams = stream->streams;
	__u8 frame[NS_INT16SZ + MAX_QUERY_SIZE];

	while (!is_busy(stream) && evbuffer_copyout(input, frame, NS_INT16SZ) == NS_INT16SZ) {
		size_t size = ns_get16(frame);

		if (size < NS_HFIXEDSZ || size > MAX_QUERY_SIZE)
			return false;
		if (evbuffer_get_length(input) < NS_INT16SZ + size)
			break;
		evbuffer_remove(input, frame, NS_INT16SZ + size);
		evtimer_add(stream->idle, &streams->idle);
		stream->asked = true;
		stream->pending++;
		streams->serve(streams->service, &stream->asker, frame + NS_INT16SZ, size, on_reply,
		               stream);
	}
	return true;
}

static bool is_finished(const struct dns_stream *stream)
{
	if (stream->pending || unsent(stream))
		return false;
	return stream->input_ended || (stream->streams->draining && stream->asked &&
	                               !evbuffer_get_length(bufferevent_get_input(stream->socket)));
}

/* Runs when input has come, and when all output has gone. */
static void on_progress(struct bufferevent *socket, void *context)
{
	struct dns_stream *stream = context;

	if (!serve_queries(stream) || is_finished(stream))
		close_stream(stream);
	else if (stream->input_ended || is_busy(stream))
		bufferevent_disable(socket, EV_READ);
	else
		bufferevent_enable(socket, EV_READ);
}

static void on_end(struct bufferevent *socket, short what, void *context)
{
	struct dns_stream *stream = context;

	if (what != (BEV_EVENT_READING | BEV_EVENT_EOF)) {
		close_stream(stream);
		return;
	}
	stream->input_ended = true;
	on_progress(socket, stream);
}

static void on_idle(evutil_socket_t fd, short what, void *stream)
{
	(void)fd, (void)what;
	close_stream(stream);
}

void dns_streams_add(struct dns_streams *streams, const struct dns_asker *asker, int fd)
{
	if (!dns_share_take(&streams->share, asker->sandbox)) {
		streams->shed(asker);
		close(fd);
		report_closed(streams, asker);
		return;
	}

	struct dns_stream *stream = xalloc(sizeof(*stream));

	stream->streams = streams;
	stream->asker = *asker;
	stream->idle = evtimer_new(streams->loop, on_idle, stream);
	stream->socket = bufferevent_socket_new(streams->loop, fd, BEV_OPT_CLOSE_ON_FREE);
	LIST_INSERT_HEAD(&streams->open, stream, link);
	evtimer_add(stream->idle, streams->draining ? &drain_grace : &streams->idle);
	bufferevent_setcb(stream->socket, on_progress, on_progress, on_end, stream);
	bufferevent_enable(stream->socket, EV_READ);
}

void dns_streams_drain(struct dns_streams *streams)
{
	streams->draining = true;
	for (struct dns_stream *stream = LIST_FIRST(&streams->open); stream;
	     stream = LIST_NEXT(stream, link))
		if (!stream->pending)
			evtimer_add(stream->idle, &drain_grace);
}

void dns_streams_close(struct dns_streams *streams, const __u32 *sandbox)
{
	for (struct dns_stream *stream = LIST_FIRST(&streams->open), *next; stream; stream = next) {
		next = LIST_NEXT(stream, link);
		if (!sandbox || stream->asker.sandbox == *sandbox)
			close_stream(stream);
	}
}
