#include "kubernetes/cni_server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/listener.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "cni/protocol.h"
#include "util/paths.h"
#include "util/table.h"
#include "util/text.h"
#include "util/unix_socket.h"

static const struct timeval patience = { .tv_sec = 10 };

struct cni_server {
	struct evconnlistener *listener;
	struct table connections;
	cni_handler *handle;
	void *context;
};

static void free_connection(void *connection)
{
	bufferevent_free(connection);
}

static void hang_up(struct bufferevent *connection, void *context)
{
	struct cni_server *server = context;
	uintptr_t key = (uintptr_t)connection;

	free_connection(table_remove(&server->connections, &key, sizeof(key)));
}

static void on_trouble(struct bufferevent *connection, short what, void *server)
{
	(void)what;
	hang_up(connection, server);
}

/* The path of the namespace means nothing inside the agent's pod, so the plugin holds it open. */
static int open_netns(int connection, const json_t *request)
{
	const json_t *number = json_object_get(request, "netns_fd");
	struct ucred peer;
	struct statfs info;

	if (!json_is_integer(number) ||
	    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof(peer) }))
		return -1;

	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%lld", peer.pid, json_integer_value(number));
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);

	return fd >= 0 && !fstatfs(fd, &info) && info.f_type == NSFS_MAGIC ? take_fd(&fd) : -1;
}

static void on_input(struct bufferevent *connection, void *context)
{
	struct cni_server *server = context;
	struct evbuffer *input = bufferevent_get_input(connection);
	AUTO_FREE char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_LF);
	struct error error;

	if (!line && evbuffer_get_length(input) <= CNI_MAX_MESSAGE)
		return;

	AUTO_JSON json_t *request = line ? json_loads(line, 0, NULL) : NULL;
	AUTO_CLOSE int netns = open_netns(bufferevent_getfd(connection), request);
	int result = request ? server->handle(server->context, request, netns, &error)
	                     : fail(&error, CNI_UNDECODABLE, "the request is no line of JSON");
	AUTO_JSON json_t *reply =
		result ? json_pack("{s:i, s:o}", "code", -result, "error", text_json(error.text))
		       : json_object();
	AUTO_FREE char *text = json_dumps(reply, JSON_COMPACT);

	/* The reply fits into the socket's empty buffer. If it is lost, the plugin asks again. */
	dprintf(bufferevent_getfd(connection), "%s\n", text);
	hang_up(connection, server);
}

static void on_accepted(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *peer,
                        int size, void *context)
{
	struct cni_server *server = context;
	struct bufferevent *connection = bufferevent_socket_new(evconnlistener_get_base(listener),
	                                                        fd, BEV_OPT_CLOSE_ON_FREE);
	uintptr_t key = (uintptr_t)connection;

	(void)peer, (void)size;
	if (!connection)
		abort();
	table_put(&server->connections, &key, sizeof(key), connection);
	bufferevent_setcb(connection, on_input, NULL, on_trouble, server);
	bufferevent_set_timeouts(connection, &patience, NULL);
	bufferevent_enable(connection, EV_READ);
}

int cni_server_start(struct event_base *loop, cni_handler *handle, void *context,
                     struct cni_server **out, struct error *error)
{
	AUTO_FREE char *path = xasprintf("%s/" CNI_SOCKET, paths()->state);
	AUTO_CLOSE int fd = socket_listen_privately(path, error);

	if (fd < 0)
		return fd;

	struct cni_server *server = *out = xalloc(sizeof(*server));

	*server = (struct cni_server){
		.listener = evconnlistener_new(loop, on_accepted, server,
		                               LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0,
		                               take_fd(&fd)),
		.handle = handle,
		.context = context,
	};
	if (!server->listener)
		abort();
	return 0;
}

void cni_server_stop(struct cni_server *server)
{
	if (!server)
		return;
	evconnlistener_free(server->listener);
	table_clear(&server->connections, free_connection);
	free(server);
}
