#include "daemon/stall.h"

#include <event2/buffer.h>
#include <event2/http.h>
#include <sys/socket.h>

static const char farewell[] = "HTTP/1.1 408 Request Timeout\r\n"
			       "Content-Type: application/json\r\n"
			       "Connection: close\r\n\r\n"
			       "{\"error\":\"the request stalled; send all of it at once\"}\n";

static struct evhttp_connection *connection_of(struct bufferevent *socket)
{
	void *connection;

	bufferevent_getcb(socket, NULL, NULL, NULL, &connection);
	return connection;
}

static void on_closed_unanswered(struct evhttp_connection *connection, void *socket)
{
	(void)connection;
	send(bufferevent_getfd(socket), farewell, sizeof(farewell) - 1,
	     MSG_DONTWAIT | MSG_NOSIGNAL);
}

static void on_first_output(struct evbuffer *output, const struct evbuffer_cb_info *change,
                            void *socket)
{
	(void)change;
	evbuffer_remove_cb(output, on_first_output, socket);
	evhttp_connection_set_closecb(connection_of(socket), NULL, NULL);
}

static void on_first_input(struct evbuffer *input, const struct evbuffer_cb_info *change,
                           void *socket)
{
	(void)change;
	evbuffer_remove_cb(input, on_first_input, socket);
	evbuffer_add_cb(bufferevent_get_output(socket), on_first_output, socket);
	evhttp_connection_set_closecb(connection_of(socket), on_closed_unanswered, socket);
}

struct bufferevent *stall_watch(struct event_base *loop, void *unused)
{
	struct bufferevent *socket = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);

	(void)unused;
	if (socket)
		evbuffer_add_cb(bufferevent_get_input(socket), on_first_input, socket);
	return socket;
}
