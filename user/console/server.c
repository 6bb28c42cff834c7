#include "console/server.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <openssl/crypto.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "console/files.h"
#include "console/forward.h"
#include "util/jail.h"
#include "util/net.h"
#include "util/text.h"

#define MAX_HEAD (64 << 10) /* browsers send the cookies of every server on loopback */
#define MAX_UNREAD (2 * MAX_HEAD)
#define IDLE_SECONDS 60

static const struct jail_syscall allowed[] = {
	{ .number = SCMP_SYS(accept4) },
	{ .number = SCMP_SYS(getpeername) },
	{ .number = SCMP_SYS(readv) },
	{ .number = SCMP_SYS(writev) },
	{ .number = SCMP_SYS(shutdown) },
	{ .number = SCMP_SYS(ioctl), .argument = 1, .mask = ~0U, .value = FIONREAD },
};

static const struct {
	const char *name, *value;
} reply_headers[] = {
	{ "Content-Security-Policy",
	  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
	  "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
	  "require-trusted-types-for 'script'" },
	{ "Cross-Origin-Opener-Policy", "same-origin" },
	{ "Cross-Origin-Resource-Policy", "same-origin" },
	{ "Referrer-Policy", "same-origin" },
	{ "X-Content-Type-Options", "nosniff" },
	{ "Cache-Control", "no-store" },
};

static struct console_setup setup;

static const char *header(struct evhttp_request *request, const char *name)
{
	return evhttp_find_header(evhttp_request_get_input_headers(request), name);
}

/* Any other name may be a stranger's, rebound to loopback. A tunnel may change the port. */
static bool has_loopback_host(struct evhttp_request *request)
{
	const char *host = evhttp_request_get_host(request) ?: "";

	return !strcmp(host, "127.0.0.1") || !strcmp(host, "localhost") || !strcmp(host, "[::1]");
}

/* Browsers leave the Origin out only of a GET. */
static bool has_own_origin(struct evhttp_request *request)
{
	AUTO_FREE char *own = xasprintf("http://%s", header(request, "Host") ?: "");
	const char *origin = header(request, "Origin");

	return origin ? !strcmp(origin, own)
	              : evhttp_request_get_command(request) == EVHTTP_REQ_GET;
}

/* What follows the prefix and the token, or NULL. */
static const char *after_token(const char *target, const char *prefix)
{
	if (!text_starts_with(target, prefix))
		return NULL;
	target += strlen(prefix);
	if (strlen(target) < CONSOLE_TOKEN_LENGTH ||
	    CRYPTO_memcmp(target, setup.token, CONSOLE_TOKEN_LENGTH))
		return NULL;
	return target + CONSOLE_TOKEN_LENGTH;
}

static void send_file(struct evhttp_request *request, const char *path)
{
	AUTO_FREE char *name = xstrndup(path, strcspn(path, "?"));
	const struct console_file *file = console_file_find(*name ? name : "index.html");

	if (!file) {
		console_refuse(request, HTTP_NOTFOUND, "the console does not have that file");
		return;
	}
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type", file->type);
	evbuffer_add(evhttp_request_get_output_buffer(request), file->bytes, file->size);
	evhttp_send_reply(request, HTTP_OK, NULL, NULL);
}

static void send_redirect(struct evhttp_request *request)
{
	AUTO_FREE char *location = xasprintf("/%s/", setup.token);

	evhttp_add_header(evhttp_request_get_output_headers(request), "Location", location);
	evhttp_send_reply(request, HTTP_MOVETEMP, NULL, NULL);
}

/* The token is the first segment of each path. A cookie would go to every port of the host. */
static void on_request(struct evhttp_request *request, void *unused)
{
	const char *target = evhttp_request_get_uri(request);
	const char *path = after_token(target, "/") ?: after_token(target, "/?token=");

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(reply_headers); i++)
		evhttp_add_header(evhttp_request_get_output_headers(request), reply_headers[i].name,
		                  reply_headers[i].value);
	if (!has_loopback_host(request))
		console_refuse(request, HTTP_FORBIDDEN, "the Host must be 127.0.0.1 or localhost");
	else if (!has_own_origin(request))
		console_refuse(request, HTTP_FORBIDDEN, "the Origin must be the console's own");
	else if (!path)
		console_refuse(
			request, HTTP_FORBIDDEN,
			"the token is missing or old; open the link that 'postern ui' printed");
	else if (text_starts_with(path, "/v1/"))
		console_forward(request, path);
	else if (evhttp_request_get_command(request) != EVHTTP_REQ_GET)
		console_refuse(request, HTTP_BADMETHOD, "that takes only GET");
	else if (!strcmp(path, "/session"))
		console_send_json(request, HTTP_OK,
		                  json_pack("{s:b, s:o, s:s}", "read_only", setup.read_only, "host",
		                            text_json(setup.host), "version", VERSION));
	else if (*path == '/')
		send_file(request, path + 1);
	else
		send_redirect(request);
}

static bool is_admitted(int fd)
{
	struct console_call call = { .kind = CONSOLE_ADMIT };
	union socket_address client;
	bool admitted = false;

	if (!getpeername(fd, &client.any, &(socklen_t){ sizeof(client) }) &&
	    address_from_socket(&client.any, &call.client.address, &call.client.port))
		jail_ask(&call, sizeof(call), &admitted, sizeof(admitted), NULL);
	return admitted;
}

/* evhttp has given the bufferevent its socket by now, and the loop has not polled that yet. So a
 * client that is refused has none of its bytes read. */
static void on_accepted(int unused, short what, void *socket)
{
	(void)unused, (void)what;
	if (!is_admitted(bufferevent_getfd(socket)))
		bufferevent_trigger_event(socket, BEV_EVENT_READING | BEV_EVENT_ERROR, 0);
	bufferevent_decref(socket);
}

/* evhttp reads on without limit while it writes a reply, also from a client with no token. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *socket)
{
	if (change->n_added && evbuffer_get_length(input) > MAX_UNREAD)
		bufferevent_trigger_event(socket, BEV_EVENT_READING | BEV_EVENT_ERROR,
		                          BEV_TRIG_DEFER_CALLBACKS);
}

static struct bufferevent *new_socket(struct event_base *loop, void *unused)
{
	struct bufferevent *socket = bufferevent_socket_new(loop, -1, BEV_OPT_CLOSE_ON_FREE);

	(void)unused;
	if (!socket || !evbuffer_add_cb(bufferevent_get_input(socket), on_input, socket) ||
	    event_base_once(loop, -1, EV_TIMEOUT, on_accepted, socket, NULL))
		abort();
	bufferevent_incref(socket);
	return socket;
}

static void on_job(int unused, short what, void *context)
{
	struct console_reply reply;
	int fd;

	(void)unused, (void)what, (void)context;
	jail_receive(&reply, sizeof(reply), &fd);
	console_take_reply(&reply, fd);
}

void console_server_main(void)
{
	struct event_base *loop = event_base_new();
	struct evhttp *server = loop ? evhttp_new(loop) : NULL;
	int listener;

	/* These would make system calls at their first use. */
	tzset();
	json_object_seed(0);
	signal(SIGPIPE, SIG_IGN);
	jail_enter(CONSOLE_PROCESS_NAME, allowed, ARRAY_SIZE(allowed));
	jail_receive(&setup, sizeof(setup), &listener);
	if (server && !evhttp_accept_socket(server, listener)) {
		evhttp_set_allowed_methods(server,
		                           EVHTTP_REQ_GET | EVHTTP_REQ_POST | EVHTTP_REQ_DELETE);
		evhttp_set_max_headers_size(server, MAX_HEAD);
		evhttp_set_max_body_size(server, MAX_HEAD);
		evhttp_set_timeout(server, IDLE_SECONDS);
		evhttp_set_bevcb(server, new_socket, NULL);
		evhttp_set_gencb(server, on_request, NULL);
		event_add(event_new(loop, JAIL_JOBS, EV_READ | EV_PERSIST, on_job, NULL), NULL);
		event_base_dispatch(loop);
	}
	fprintf(stderr, "its event loop failed: %m");
	_exit(EXIT_FAILURE);
}
