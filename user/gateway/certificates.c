/* The certificates that HAProxy holds. The daemon mints each, and the relay loads it through
 * HAProxy's runtime API, which takes one change at a time. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "gateway/haproxy.h"
#include "gateway/relay.h"
#include "util/clock.h"

#define MAX_CERTIFICATES 2048
#define LIFE (24 * 60 * 60 * SECOND) /* far less than a certificate is valid for */
#define LOAD_SECONDS 30
#define SUCCESS "Success!"

struct certificate {
	TAILQ_ENTRY(certificate) by_use;
	__u32 number; /* is its name in HAProxy */
	__u64 loaded;
	char name[NAME_SIZE];
};

struct certificates {
	struct table by_name;
	TAILQ_HEAD(, certificate) by_use; /* the least recently used first */
	__u32 *waiting;                   /* the ids of connections */
	size_t waiting_count;
	__u32 last_number;

	/* The one that is being loaded. */
	bool busy;
	struct gateway_call call;
	struct event *session;
	char output[4096];
	size_t output_size;
};

void certificates_start(struct relay *relay)
{
	relay->certificates = xalloc(sizeof(*relay->certificates));
	TAILQ_INIT(&relay->certificates->by_use);
}

static struct certificate *find(const struct certificates *all, const char *name)
{
	return table_get(&all->by_name, name, strlen(name));
}

static void drop(struct certificates *all, struct certificate *certificate)
{
	TAILQ_REMOVE(&all->by_use, certificate, by_use);
	free(table_remove(&all->by_name, certificate->name, strlen(certificate->name)));
}

/* Sandboxes take turns, so that one with many new names does not hold the others up. */
static void load_next(struct relay *relay)
{
	struct certificates *all = relay->certificates;
	const struct connection *next = NULL;
	__u32 last = all->call.from.steered.sandbox;

	for (size_t i = 0; !all->busy && i < all->waiting_count; i++) {
		const struct connection *each = connection_by_id(relay, all->waiting[i]);

		if (each && each->tenant &&
		    (!next || each->tenant->sandbox - last - 1 < next->tenant->sandbox - last - 1))
			next = each;
	}
	if (!next)
		return;
	all->busy = true;
	all->call = call_about(next, GATEWAY_CERTIFICATE);
	relay_ask(relay, &all->call);
}

void certificates_provide(struct connection *connection)
{
	struct certificates *all = connection->relay->certificates;
	struct certificate *certificate = find(all, connection->name);

	if (certificate && clock_now() - certificate->loaded < LIFE) {
		TAILQ_REMOVE(&all->by_use, certificate, by_use);
		TAILQ_INSERT_TAIL(&all->by_use, certificate, by_use);
		connection_start_pump(connection);
		return;
	}
	*APPEND(all->waiting, all->waiting_count) = connection->id;
	load_next(connection->relay);
}

/* `failure` is NULL after a success. A failure ends only the connection that asked, since the next
 * one for that name may be another sandbox's. */
static void finish_load(struct relay *relay, const char *failure)
{
	struct certificates *all = relay->certificates;
	AUTO_FREE __u32 *waiting = TAKE(all->waiting);
	size_t count = all->waiting_count;

	if (all->session) {
		AUTO_CLOSE int fd = event_get_fd(all->session);

		event_free(TAKE(all->session));
	}
	all->waiting_count = 0;
	for (size_t i = 0; i < count; i++) {
		struct connection *connection = connection_by_id(relay, waiting[i]);

		if (connection && connection->tenant && failure &&
		    waiting[i] == all->call.connection)
			connection_fail(connection, "%s", failure);
		else if (connection && connection->tenant)
			certificates_provide(connection);
	}
	all->busy = false;
	load_next(relay);
}

static void note_loaded(struct certificates *all)
{
	struct certificate *certificate = xalloc(sizeof(*certificate));

	certificate->number = all->last_number;
	certificate->loaded = clock_now();
	memcpy(certificate->name, all->call.name, NAME_SIZE);
	table_put(&all->by_name, certificate->name, strlen(certificate->name), certificate);
	TAILQ_INSERT_TAIL(&all->by_use, certificate, by_use);
}

/* The commit and the addition to the list each say that they have worked. */
static void on_output(evutil_socket_t fd, short what, void *context)
{
	struct relay *relay = context;
	struct certificates *all = relay->certificates;
	ssize_t size = what & EV_READ ? read(fd, all->output + all->output_size,
	                                     sizeof(all->output) - all->output_size - 1)
	                              : 0;

	if (size > 0)
		all->output_size += size;
	if (size > 0 || (size < 0 && errno == EAGAIN))
		return;
	all->output[all->output_size] = '\0';

	const char *first = strstr(all->output, SUCCESS);
	bool loaded = first && strstr(first + 1, SUCCESS);

	if (loaded)
		note_loaded(all);
	finish_load(relay, loaded ? NULL : "HAProxy did not take its certificate");
}

/* The old certificate goes last, so that its name is never without one. */
static char *commands_for(struct certificates *all, const char *pem)
{
	struct certificate *old = find(all, all->call.name);
	__u32 number = ++all->last_number;

	if (!old && all->by_name.count >= MAX_CERTIFICATES)
		old = TAILQ_FIRST(&all->by_use);

	AUTO_FREE char *removal = old ? xasprintf("del ssl crt-list " HAPROXY_CERTIFICATES
	                                          " %1$u\ndel ssl cert %1$u\n",
	                                          old->number)
	                              : NULL;

	if (old)
		drop(all, old);
	return xasprintf("prompt\nnew ssl cert %1$u\nset ssl cert %1$u <<\n%2$s\n"
	                 "commit ssl cert %1$u\nadd ssl crt-list " HAPROXY_CERTIFICATES
	                 " %1$u\n%3$squit\n",
	                 number, pem, removal ?: "");
}

void certificates_take(struct relay *relay, const char *pem, int fd)
{
	struct certificates *all = relay->certificates;
	AUTO_CLOSE int session = fd;

	if (!all->busy || all->session)
		return;

	AUTO_FREE char *commands = pem ? commands_for(all, pem) : NULL;

	/* A new socket has room for them all. */
	if (!commands || write(session, commands, strlen(commands)) != (ssize_t)strlen(commands)) {
		finish_load(relay, "no certificate could be made for it");
		return;
	}
	all->output_size = 0;
	all->session =
		event_new(relay->loop, take_fd(&session), EV_READ | EV_PERSIST, on_output, relay);
	event_add(all->session, &(struct timeval){ .tv_sec = LOAD_SECONDS });
}

void certificates_ask_again(struct relay *relay)
{
	if (relay->certificates->busy && !relay->certificates->session)
		relay_ask(relay, &relay->certificates->call);
}

void certificates_forget(struct relay *relay)
{
	struct certificates *all = relay->certificates;

	while (!TAILQ_EMPTY(&all->by_use))
		drop(all, TAILQ_FIRST(&all->by_use));
	if (all->session)
		finish_load(relay, "HAProxy has ended");
}
