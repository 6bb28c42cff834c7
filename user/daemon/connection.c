#include "daemon/connection.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "util/alloc.h"
#include "util/clock.h"
#include "util/table.h"

/* evhttp's own timeout is a little longer, so that the 408 is sent before it closes the socket. */
static const struct timeval stall_timeout = { 10, 0 }, evhttp_timeout = { 10, 100000 };

static const char timeout_reply[] = "HTTP/1.1 408 Request Timeout\r\n"
				    "Content-Type: application/json\r\n"
				    "Connection: close\r\n\r\n"
				    "{\"error\":\"the request stalled; send all of it at once\"}\n";

/* evhttp does not report a close before the first request. So this record holds no descriptor, and
 * it stays until another connection gets the same descriptor number. */
struct connection {
	struct bufferevent *pending; /* a reference, held only until `fd` is known */
	struct event *on_accepted, *on_stalled;
	__u64 accept_time;
	int fd;
	ino_t inode;      /* tells whether `fd` is still this connection's socket */
	bool got_request; /* only the first request is timed */
};

static struct table pending; /* by the record's address */
static struct table by_fd;

static ino_t inode_of(int fd)
{
	struct stat info;

	return fstat(fd, &info) || !S_ISSOCK(info.st_mode) ? 0 : info.st_ino;
}

static void connection_free(void *value)
{
	struct connection *connection = value;

	if (!connection)
		return;
	if (connection->pending)
		bufferevent_decref(connection->pending);
	event_free(connection->on_accepted);
	event_free(connection->on_stalled);
	free(connection);
}

/* After the shutdown, evhttp reads the end of the stream and frees the connection. */
static void on_stalled(int unused, short what, void *context)
{
	const struct connection *connection = context;

	(void)unused, (void)what;
	if (inode_of(connection->fd) != connection->inode)
		return;
	send(connection->fd, timeout_reply, sizeof(timeout_reply) - 1, MSG_DONTWAIT | MSG_NOSIGNAL);
	shutdown(connection->fd, SHUT_RDWR);
}

static void stop_timer(struct connection *connection)
{
	connection->got_request = true;
	event_del(connection->on_stalled);
}

static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *context)
{
	const struct connection *connection = context;

	(void)input;
	if (change->n_added && !connection->got_request)
		event_add(connection->on_stalled, &stall_timeout);
}

/* evhttp answers some requests by itself, such as a malformed one. */
static void on_output(struct evbuffer *output, const struct evbuffer_cb_info *change, void *context)
{
	(void)output;
	if (change->n_added)
		stop_timer(context);
}

/* evhttp has given the bufferevent its socket by now, and the loop has not polled that yet. */
static void on_accepted(int unused, short what, void *context)
{
	struct connection *connection = context;
	struct bufferevent *socket = TAKE(connection->pending);

	(void)unused, (void)what;
	connection->fd = bufferevent_getfd(socket);
	connection->inode = inode_of(connection->fd);
	table_remove(&pending, &context, sizeof(context));
	connection_free(table_put(&by_fd, &connection->fd, sizeof(connection->fd), connection));
	evbuffer_add_cb(bufferevent_get_input(socket), on_input, connection);
	evbuffer_add_cb(bufferevent_get_output(socket), on_output, connection);
	bufferevent_decref(socket);
}

static struct bufferevent *new_socket(struct event_base *loop, void *unused)
{
	struct connection *connection = xalloc(sizeof(*connection));
	const void *key = connection;

	(void)unused;
	connection->pending = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);
	connection->on_accepted = evtimer_new(loop, on_accepted, connection);
	connection->on_stalled = evtimer_new(loop, on_stalled, connection);
	if (!connection->pending || !connection->on_accepted || !connection->on_stalled)
		abort();
	connection->accept_time = clock_now();
	bufferevent_incref(connection->pending);
	table_put(&pending, &key, sizeof(key), connection);
	event_active(connection->on_accepted, EV_TIMEOUT, 0);
	return connection->pending;
}

void connections_track(struct evhttp *server)
{
	evhttp_set_timeout_tv(server, &evhttp_timeout);
	evhttp_set_bevcb(server, new_socket, NULL);
}

void connections_clear(void)
{
	table_clear(&pending, connection_free);
	table_clear(&by_fd, connection_free);
}

int connection_fd(struct evhttp_request *request)
{
	return bufferevent_getfd(
		evhttp_connection_get_bufferevent(evhttp_request_get_connection(request)));
}

static struct connection *find(struct evhttp_request *request)
{
	int fd = connection_fd(request);

	return table_get(&by_fd, &fd, sizeof(fd));
}

void connection_got_request(struct evhttp_request *request)
{
	struct connection *connection = find(request);

	if (connection)
		stop_timer(connection);
}

__u64 connection_accept_time(struct evhttp_request *request)
{
	const struct connection *connection = find(request);

	return connection ? connection->accept_time : 0;
}
