/* The relay's process: its start, its listeners, and the daemon's jobs. */
#include "gateway/relay.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/channel.h"
#include "util/base64.h"
#include "util/clock.h"
#include "util/jail.h"
#include "util/net.h"
#include "util/text.h"

/* For HAProxy's questions, and for connections that are about to be refused. */
#define SPARE_DESCRIPTORS 256

/* With MSG_FASTOPEN, a send could connect a socket anew. */
static const struct jail_syscall allowed[] = {
	{ .number = SCMP_SYS(sendmsg), .argument = 2, .mask = MSG_FASTOPEN },
	{ .number = SCMP_SYS(writev) },
	{ .number = SCMP_SYS(accept4) },
	{ .number = SCMP_SYS(shutdown) },
	{ .number = SCMP_SYS(getsockopt), .argument = 2, .mask = ~0U, .value = SO_ERROR },
	{ .number = SCMP_SYS(setsockopt), .argument = 2, .mask = ~0U, .value = SO_LINGER },
};

static json_int_t number_in(const json_t *job, const char *key)
{
	return json_integer_value(json_object_get(job, key));
}

static void take_connection(struct relay *relay, const json_t *job, int fd)
{
	size_t size;
	AUTO_FREE struct gateway_source *from = base64_decode(json_text(job, "from") ?: "", &size);

	if (size == sizeof(*from) && from->slot < MAX_SANDBOXES)
		connection_accept(relay, from, number_in(job, "sniff"), fd);
	else
		release_fd(&fd);
}

static void drop_held(const struct relay *relay, const json_t *job)
{
	struct endpoint to = { .port = number_in(job, "port") };

	if (address_parse(json_text(job, "address") ?: "", &to.address))
		connections_drop(relay, number_in(job, "sandbox"), &to);
}

static bool on_job(void *context, void *message, size_t size, int passed)
{
	struct relay *relay = context;
	AUTO_JSON json_t *job = json_loadb(message, size, 0, NULL);
	struct connection *connection = connection_by_id(relay, number_in(job, "connection"));
	AUTO_CLOSE int fd = passed;

	if (json_says(job, "kind", "connection"))
		take_connection(relay, job, take_fd(&fd));
	else if (json_says(job, "kind", "permit") && connection)
		connection_take_permit(connection, job, take_fd(&fd));
	else if (json_says(job, "kind", "hold") && connection)
		connection_hold(connection, number_in(job, "seconds"));
	else if (json_says(job, "kind", "recheck"))
		connections_recheck(relay, number_in(job, "sandbox"));
	else if (json_says(job, "kind", "drop"))
		drop_held(relay, job);
	else if (json_says(job, "kind", "certificate"))
		certificates_take(relay, json_text(job, "pem"), take_fd(&fd));
	else if (json_says(job, "kind", "restarted"))
		certificates_forget(relay);
	else if (json_says(job, "kind", "forget"))
		connections_forget(relay, number_in(job, "sandbox"),
		                   json_is_true(json_object_get(job, "flush")));
	else if (json_says(job, "kind", "retire"))
		relay->retired = true;
	else if (json_says(job, "kind", "quit"))
		_exit(EXIT_SUCCESS);
	relay_exit_if_done(relay);
	return job;
}

static void on_drained(void *relay)
{
	relay_send_reports(relay);
}

/* A request that waits only for a secret's file to be read again can go on without a daemon. */
static void on_daemon_gone(void *context)
{
	struct relay *relay = context;
	struct connection *connection;

	channel_free(TAKE(relay->daemon));
	relay->retired = true;
	table_foreach(&relay->connections, connection) {
		connection_end_hold(connection);
		agent_answer_held(connection);
	}
	relay_exit_if_done(relay);
}

static void follow_daemon(struct relay *relay, int fd)
{
	struct channel_callbacks callbacks = { on_job, on_drained,      on_daemon_gone,
		                               relay,  GATEWAY_MAX_JOB, .takes_fds = true };
	struct connection *connection;

	relay->retired |= relay->daemon != NULL;
	channel_free(relay->daemon);
	relay->daemon = channel_new(relay->loop, fd, &callbacks);
	table_foreach(&relay->connections, connection)
		if (connection->asking)
			connection_ask(connection);
	certificates_ask_again(relay);
	relay_send_reports(relay);
}

static void on_listener(evutil_socket_t listener, short what, void *relay)
{
	int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);

	(void)what;
	if (fd < 0)
		return;
	if (listener == RELAY_CONTROL)
		follow_daemon(relay, fd);
	else if (listener == RELAY_AGENT)
		agent_accept(relay, fd);
	else
		connection_accept_tunnel(relay, fd);
}

static void on_log(evutil_socket_t fd, short what, void *relay)
{
	(void)fd, (void)what;
	failures_read(relay);
}

/* The kernel lets nobody make this mapping writable. */
static int prepare(struct relay *relay, struct error *error)
{
	AUTO_CLOSE int slots = RELAY_SLOTS;

	relay->slots =
		mmap(NULL, MAX_SANDBOXES * sizeof(struct slot), PROT_READ, MAP_SHARED, slots, 0);
	if (relay->slots == MAP_FAILED)
		return fail(error, errno, "cannot map the sandboxes' slots: %m");
	if (!relay->loop)
		return fail(error, ENOMEM, "cannot make an event loop");
	relay->max_open = (jail_max_descriptors() - SPARE_DESCRIPTORS) / 2;
	json_object_seed(0);
	signal(SIGPIPE, SIG_IGN);
	return clock_init(error);
}

void relay_main(void)
{
	struct relay relay = { .loop = event_base_new(),
		               .reports = STAILQ_HEAD_INITIALIZER(relay.reports) };
	struct error error;

	if (!prepare(&relay, &error)) {
		jail_enter_detached(GATEWAY_PROCESS_NAME, allowed, ARRAY_SIZE(allowed));
		for (int fd = RELAY_CONTROL; fd <= RELAY_TUNNEL; fd++)
			event_add(event_new(relay.loop, fd, EV_READ | EV_PERSIST, on_listener,
			                    &relay),
			          NULL);
		relay.log = event_new(relay.loop, RELAY_LOG, EV_READ | EV_PERSIST, on_log, &relay);
		event_add(relay.log, NULL);
		certificates_start(&relay);
		follow_daemon(&relay, RELAY_DAEMON);
		event_base_dispatch(relay.loop);
		error_format(&error, errno, "its event loop failed: %m");
	}
	fputs(error.text, stderr);
	_exit(EXIT_FAILURE);
}
