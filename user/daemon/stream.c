/* GET /v1/events: the events as they happen. */
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <string.h>

#include "daemon/routes.h"
#include "events/event_bus.h"
#include "events/labels.h"

/* A reader that falls this far behind misses lines, and is told so. */
#define MAX_BEHIND (4 << 20)

struct stream {
	struct subscriber subscriber; /* first */
	struct evhttp_request *request;
	struct evhttp_connection *connection;
	__u64 missed_lines, missed_denials;
};

static void send_line(const struct stream *stream, const char *line, size_t size);

static void send_lost_notice(struct stream *stream)
{
	if (!stream->missed_lines)
		return;

	AUTO_JSON json_t *notice = event_of_notice(
		NULL, "lost", "this reader was too slow; the log has what it missed");

	json_object_set_new(notice, "count", json_integer(stream->missed_denials));
	json_object_set_new(notice, "lines", json_integer(stream->missed_lines));
	stream->missed_lines = stream->missed_denials = 0;

	AUTO_FREE char *line = event_to_line(notice);

	send_line(stream, line, strlen(line));
}

static void on_caught_up(struct evhttp_connection *connection, void *stream)
{
	(void)connection;
	send_lost_notice(stream);
}

static void send_line(const struct stream *stream, const char *line, size_t size)
{
	struct evbuffer *chunk = evbuffer_new();

	evbuffer_add(chunk, line, size);
	evhttp_send_reply_chunk_with_cb(stream->request, chunk, on_caught_up, (void *)stream);
	evbuffer_free(chunk);
}

static void receive(struct subscriber *subscriber, const char *line, size_t size, __u64 denials)
{
	struct stream *stream = (struct stream *)subscriber;
	struct bufferevent *socket = evhttp_connection_get_bufferevent(stream->connection);

	if (!stream->missed_lines &&
	    evbuffer_get_length(bufferevent_get_output(socket)) < MAX_BEHIND) {
		send_line(stream, line, size);
		return;
	}
	stream->missed_lines++;
	stream->missed_denials += denials;
}

static void finish(struct subscriber *subscriber)
{
	AUTO_FREE struct stream *stream = (struct stream *)subscriber;

	json_decref(subscriber->selector);
	send_lost_notice(stream);
	evhttp_connection_set_closecb(stream->connection, NULL, NULL);
	evhttp_send_reply_end(stream->request);
}

/* When the reader hangs up, libevent does not free the request, so this does. */
static void on_closed(struct evhttp_connection *connection, void *context)
{
	AUTO_FREE struct stream *stream = context;

	(void)connection;
	event_bus_unsubscribe(&stream->subscriber);
	json_decref(stream->subscriber.selector);
	if (!evhttp_request_get_connection(stream->request))
		evhttp_request_free(stream->request);
}

void route_events(struct call *call)
{
	const char *name = evhttp_find_header(&call->query, "sandbox");
	const struct sandbox *sandbox = name ? sandbox_find(call->manager, name) : NULL;

	if (name && !sandbox) {
		call_refuse(call, HTTP_NOTFOUND, "there is no sandbox '%s'", name);
		return;
	}
	if (sandbox && !labels_match(call->selector, sandbox_subject(sandbox)->labels)) {
		call_refuse(call, HTTP_NOTFOUND, "the sandbox '%s' does not have those labels",
		            name);
		return;
	}

	bool resuming = evhttp_find_header(&call->query, "after");
	__u64 seq = call_number(call, "after");
	struct stream *stream = xalloc(sizeof(*stream));

	stream->subscriber =
		(struct subscriber){ .sandbox = sandbox ? sandbox_subject(sandbox)->id : 0,
		                     .selector = TAKE(call->selector),
		                     .all = call_flag(call, "all"),
		                     .receive = receive,
		                     .finish = finish };
	stream->request = call->request;
	stream->connection = evhttp_request_get_connection(call->request);
	call_free(call);

	evhttp_add_header(evhttp_request_get_output_headers(stream->request), "Content-Type",
	                  "application/x-ndjson");
	evhttp_send_reply_start(stream->request, HTTP_OK, NULL);
	evhttp_connection_set_closecb(stream->connection, on_closed, stream);
	bufferevent_set_timeouts(evhttp_connection_get_bufferevent(stream->connection), NULL, NULL);
	event_bus_subscribe(&stream->subscriber);
	if (resuming) {
		event_bus_replay(&stream->subscriber, seq);
	} else if (sandbox) {
		AUTO_FREE char *line = event_to_line(sandbox_attach_event(sandbox));

		send_line(stream, line, strlen(line));
	}
}
