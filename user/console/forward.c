#include "console/forward.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <string.h>
#include <unistd.h>

#include "util/jail.h"
#include "util/text.h"

/* A reply that is being copied from the daemon to a browser. */
struct copy {
	struct evhttp_request *request;
	struct evhttp_connection *browser;
	struct bufferevent *daemon;
	bool started; /* the browser has got the head */
};

static struct evhttp_request *waiting[CONSOLE_MAX_WAITING]; /* by ticket */

static void say_json(struct evhttp_request *request)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  "application/json");
}

void console_send_json(struct evhttp_request *request, int status, json_t *body)
{
	AUTO_JSON json_t *owned = body;
	AUTO_FREE char *text = json_dumps(owned, JSON_COMPACT);

	say_json(request);
	evbuffer_add_printf(evhttp_request_get_output_buffer(request), "%s\n", text);
	evhttp_send_reply(request, status, NULL, NULL);
}

void console_refuse(struct evhttp_request *request, int status, const char *why)
{
	console_send_json(request, status, json_pack("{s:o}", "error", text_json(why)));
}

static const char *method_name(const struct evhttp_request *request)
{
	enum evhttp_cmd_type method = evhttp_request_get_command(request);

	return method == EVHTTP_REQ_GET ? "GET" : method == EVHTTP_REQ_POST ? "POST" : "DELETE";
}

void console_forward(struct evhttp_request *request, const char *path)
{
	struct evbuffer *body = evhttp_request_get_input_buffer(request);
	struct console_call call = { .kind = CONSOLE_FORWARD };

	if (strlen(path) >= sizeof(call.path) || evbuffer_get_length(body) >= sizeof(call.body)) {
		console_refuse(request, HTTP_ENTITYTOOLARGE, "the path or the body is too long");
		return;
	}
	while (call.ticket < CONSOLE_MAX_WAITING && waiting[call.ticket])
		call.ticket++;
	if (call.ticket == CONSOLE_MAX_WAITING) {
		console_refuse(request, HTTP_SERVUNAVAIL,
		               "too many requests wait for the daemon; try again");
		return;
	}
	waiting[call.ticket] = request;
	snprintf(call.method, sizeof(call.method), "%s", method_name(request));
	snprintf(call.path, sizeof(call.path), "%s", path);
	evbuffer_remove(body, call.body, sizeof(call.body) - 1);
	jail_tell(&call, sizeof(call));
}

/* Reading pauses while the browser is behind, so a slow one is the daemon's to deal with. */
static void on_sent(struct evhttp_connection *browser, void *context)
{
	const struct copy *copy = context;

	(void)browser;
	bufferevent_enable(copy->daemon, EV_READ);
}

/* The daemon sends only JSON, and its body ends when it closes the socket. */
static bool copy_head(struct copy *copy, struct evbuffer *input)
{
	ssize_t size = evbuffer_search(input, "\r\n\r\n", 4, NULL).pos;
	char line[sizeof("HTTP/1.0 200")] = "";
	int status;

	if (size < 0 || evbuffer_copyout(input, line, sizeof(line) - 1) < 0 ||
	    sscanf(line, "HTTP/1.%*d %3d", &status) != 1)
		return false;
	evbuffer_drain(input, size + 4);
	say_json(copy->request);
	evhttp_send_reply_start(copy->request, status, NULL);
	bufferevent_set_timeouts(evhttp_connection_get_bufferevent(copy->browser), NULL, NULL);
	return true;
}

static void on_readable(struct bufferevent *daemon, void *context)
{
	struct evbuffer *input = bufferevent_get_input(daemon);
	struct copy *copy = context;

	copy->started = copy->started || copy_head(copy, input);
	if (!copy->started || !evbuffer_get_length(input))
		return;
	bufferevent_disable(daemon, EV_READ);
	evhttp_send_reply_chunk_with_cb(copy->request, input, on_sent, copy);
}

static void on_daemon_closed(struct bufferevent *daemon, short what, void *context)
{
	AUTO_FREE struct copy *copy = context;

	(void)what;
	bufferevent_free(daemon);
	evhttp_connection_set_closecb(copy->browser, NULL, NULL);
	if (copy->started)
		evhttp_send_reply_end(copy->request);
	else
		console_refuse(copy->request, HTTP_BAD_GATEWAY, "the daemon did not answer");
}

/* When the browser hangs up, libevent does not free the request, so this does. */
static void on_browser_closed(struct evhttp_connection *browser, void *context)
{
	AUTO_FREE struct copy *copy = context;

	(void)browser;
	bufferevent_free(copy->daemon);
	if (!evhttp_request_get_connection(copy->request))
		evhttp_request_free(copy->request);
}

void console_take_reply(const struct console_reply *reply, int fd)
{
	struct evhttp_request *request = TAKE(waiting[reply->ticket]);
	struct evhttp_connection *browser = evhttp_request_get_connection(request);

	/* If the browser has hung up, replying frees the request. */
	if (fd < 0 || !browser) {
		release_fd(&fd);
		console_refuse(request, reply->status ?: HTTP_BAD_GATEWAY, reply->error.text);
		return;
	}

	struct copy *copy = xalloc(sizeof(*copy));

	*copy = (struct copy){ .request = request,
		               .browser = browser,
		               .daemon = bufferevent_socket_new(evhttp_connection_get_base(browser),
		                                                fd, BEV_OPT_CLOSE_ON_FREE) };
	if (!copy->daemon)
		abort();
	evhttp_connection_set_closecb(browser, on_browser_closed, copy);
	bufferevent_setcb(copy->daemon, on_readable, NULL, on_daemon_closed, copy);
	bufferevent_enable(copy->daemon, EV_READ);
}
