#include "console/console.h"

#include <errno.h>
#include <event2/http.h>
#include <fnmatch.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "client/client.h"
#include "console/clients.h"
#include "console/protocol.h"
#include "console/server.h"
#include "kernel/sockets.h"
#include "util/clock.h"
#include "util/jail.h"
#include "util/net.h"

static const struct timeval daemon_timeout = { .tv_sec = 30 };

static const struct route {
	const char *method, *path;
} routes[] = {
	{ "GET", "/v1/status" },
	{ "GET", "/v1/events" },
	{ "GET", "/v1/history" },
	{ "GET", "/v1/pending" },
	{ "GET", "/v1/sandboxes" },
	{ "GET", "/v1/sandboxes/*" },
	{ "GET", "/v1/sandboxes/*/explain" },
	{ "POST", "/v1/sandboxes/*/grant" },
	{ "POST", "/v1/sandboxes/*/revoke" },
	{ "POST", "/v1/sandboxes/*/approve" },
	{ "POST", "/v1/sandboxes/*/refuse" },
	{ "POST", "/v1/sandboxes/*/lockdown" },
	{ "DELETE", "/v1/sandboxes/*/lockdown" },
};

/* A request that the daemon has not begun to answer. Its index is the jail's ticket. */
struct waiting {
	struct console *console;
	struct event *on_reply; /* NULL if this is free */
};

struct console {
	struct event_base *loop;
	struct jail *jail;
	struct console_setup setup;
	struct endpoint address;
	struct waiting waiting[CONSOLE_MAX_WAITING];
	int listener, diag;
	bool announced;
	__u64 next_complaint;
	struct error *error;
	int result;
};

static int stop_waiting(struct waiting *waiting)
{
	int fd = event_get_fd(waiting->on_reply);

	event_free(TAKE(waiting->on_reply));
	return fd;
}

static void drop_waiting(struct console *console)
{
	for (size_t i = 0; i < CONSOLE_MAX_WAITING; i++)
		if (console->waiting[i].on_reply)
			close(stop_waiting(&console->waiting[i]));
}

static void on_reply(int unused, short what, void *context)
{
	struct waiting *waiting = context;
	struct console *console = waiting->console;
	struct console_reply reply = { .ticket = waiting - console->waiting };
	AUTO_CLOSE int fd = stop_waiting(waiting);

	(void)unused;
	if (what & EV_TIMEOUT) {
		reply.status = HTTP_BAD_GATEWAY;
		error_format(&reply.error, 0, "the daemon did not answer in time");
	}
	jail_send(console->jail, &reply, sizeof(reply), reply.status ? -1 : fd);
}

/* The daemon would end the path at a space or a '#', and so take it for another route. */
static bool is_passed(const struct console_call *call)
{
	AUTO_FREE char *path = xstrndup(call->path, strcspn(call->path, "?"));

	for (const char *at = call->path; *at; at++)
		if (*at <= ' ' || *at > '~' || *at == '#')
			return false;
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++)
		if (!strcmp(routes[i].method, call->method) &&
		    !fnmatch(routes[i].path, path, FNM_PATHNAME))
			return true;
	return false;
}

static int refusal(struct error *error, int status, const char *why)
{
	error_format(error, 0, "%s", why);
	return status;
}

/* Returns zero once the request is sent, or else the status of its refusal. */
static int forward(struct console *console, const struct console_call *call, struct error *error)
{
	if (!is_passed(call))
		return refusal(error, HTTP_NOTFOUND, "the console does not have that route");
	if (console->setup.read_only && strcmp(call->method, "GET") != 0)
		return refusal(error, HTTP_FORBIDDEN, "this console was started with --read-only");

	AUTO_JSON json_t *body = json_loads(call->body, JSON_REJECT_DUPLICATES, NULL);

	if (*call->body && !body)
		return refusal(error, HTTP_BADREQUEST, "the body is not JSON");

	struct waiting *waiting = &console->waiting[call->ticket];
	int fd = client_send(&(struct client_request){ call->method, call->path, .body = body },
	                     error);

	if (fd < 0)
		return HTTP_BAD_GATEWAY;
	*waiting = (struct waiting){ console,
		                     event_new(console->loop, fd, EV_READ, on_reply, waiting) };
	event_add(waiting->on_reply, &daemon_timeout);
	return 0;
}

static bool admit(struct console *console, const struct endpoint *client)
{
	struct error error;
	int result = console_check_client(console->diag, client, &console->address, &error);

	/* Browsers close some connections at once, which is not worth a line. */
	if (result && result != -ENOTCONN && clock_now() >= console->next_complaint) {
		complain("refused a connection to the console: %s", error.text);
		console->next_complaint = clock_now() + 60 * SECOND;
	}
	return !result;
}

#define IS_TERMINATED(array) memchr(array, 0, sizeof(array))

static bool on_call(void *context, void *message, size_t size)
{
	struct console *console = context;
	const struct console_call *call = message;

	if (size != sizeof(*call))
		return false;
	if (call->kind == CONSOLE_ADMIT) {
		jail_answer(console->jail, &(bool){ admit(console, &call->client) }, sizeof(bool),
		            -1);
		return true;
	}
	if (call->ticket >= CONSOLE_MAX_WAITING || console->waiting[call->ticket].on_reply ||
	    !IS_TERMINATED(call->method) || !IS_TERMINATED(call->path) ||
	    !IS_TERMINATED(call->body))
		return false;

	struct console_reply reply = { .ticket = call->ticket };

	reply.status = forward(console, call, &reply.error);
	if (reply.status)
		jail_send(console->jail, &reply, sizeof(reply), -1);
	return true;
}

static void on_ready(void *context)
{
	struct console *console = context;

	jail_send(console->jail, &console->setup, sizeof(console->setup), console->listener);
	if (console->announced)
		return;
	console->announced = true;
	printf("http://127.0.0.1:%u/?token=%s\n", console->address.port, console->setup.token);
	if (fflush(stdout))
		event_base_loopbreak(console->loop);
	else if (isatty(STDOUT_FILENO))
		complain("open that link in a browser on this machine; Ctrl-C ends the console");
}

static void on_ended(void *context, const char *why)
{
	struct console *console = context;

	drop_waiting(console);
	if (console->announced) {
		complain("the console's server ended, and starts again: %s", why);
		return;
	}
	console->result = fail(console->error, ECHILD, "the console's server failed: %s", why);
	event_base_loopbreak(console->loop);
}

static void on_signal(int number, short what, void *loop)
{
	(void)number, (void)what;
	event_base_loopbreak(loop);
}

static int choose_token(char token[CONSOLE_TOKEN_LENGTH + 1], struct error *error)
{
	unsigned long long bits[2];

	if (getrandom(bits, sizeof(bits), 0) < 0)
		return fail(error, errno, "cannot choose a token: %m");
	snprintf(token, CONSOLE_TOKEN_LENGTH + 1, "%016llx%016llx", bits[0], bits[1]);
	return 0;
}

/* Fills in the port, if it was zero. Accepted sockets inherit TCP_NODELAY. Without it, the last
 * chunk of each reply waits 40 ms for the browser's delayed ACK. */
static int listen_at(struct endpoint *address, struct error *error)
{
	AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	union socket_address local;
	socklen_t length = address_to_socket(&address->address, address->port, &local);

	if (fd < 0 || evutil_make_listen_socket_reuseable(fd) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &local.any, length) || listen(fd, SOMAXCONN) ||
	    getsockname(fd, &local.any, &length))
		return fail(error, errno, "cannot listen on 127.0.0.1:%u: %m; try another --port",
		            address->port);
	address->port = ntohs(local.ipv4.sin_port);
	return take_fd(&fd);
}

static int serve(struct console *console)
{
	console->loop = event_base_new();
	if (!console->loop)
		return fail(console->error, errno, "cannot make an event loop: %m");

	struct event *signals[] = { evsignal_new(console->loop, SIGINT, on_signal, console->loop),
		                    evsignal_new(console->loop, SIGTERM, on_signal,
		                                 console->loop) };

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		event_add(signals[i], NULL);
	console->jail =
		jail_start(console->loop, CONSOLE_PROCESS_NAME,
	                   &(struct jail_callbacks){ on_ready, on_call, on_ended, console });
	event_base_dispatch(console->loop);
	jail_stop(console->jail);
	drop_waiting(console);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		event_free(signals[i]);
	event_base_free(console->loop);
	return console->result;
}

int console_run(__u16 port, bool read_only, struct error *error)
{
	struct console console = {
		.setup.read_only = read_only,
		.address = { .address = address_from_ipv4(htonl(INADDR_LOOPBACK)), .port = port },
		.error = error,
	};

	if (geteuid())
		return fail(error, EACCES, "only root may start the console; try sudo");

	AUTO_CLOSE int diag = console.diag = sockets_open();
	int result = diag < 0 ? diag : sockets_probe(diag, IPPROTO_TCP);

	if (result)
		return fail(
			error, -result,
			"cannot list TCP sockets, so cannot keep sandboxes from the console: %m; "
			"the kernel needs CONFIG_INET_DIAG");

	AUTO_CLOSE int listener = console.listener = listen_at(&console.address, error);

	if (listener < 0)
		return listener;
	gethostname(console.setup.host, sizeof(console.setup.host));
	return choose_token(console.setup.token, error) ?: serve(&console);
}
