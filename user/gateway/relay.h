/* The relay: the gateway's unprivileged process. It carries each steered connection on, and answers
 * HAProxy's questions about requests. It can open no socket, so it asks the daemon for each.
 *
 * This header has what its parts share. */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "gateway/permit.h"
#include "gateway/protocol.h"
#include "util/table.h"

struct relay {
	struct event_base *loop;
	const struct slot *slots; /* the kernel's, read-only */
	struct channel *daemon;   /* NULL while there is none */
	bool retired;             /* it gets no more connections */
	struct event *exit_timer;

	struct table connections; /* by id */
	struct table tenants;     /* by their sandbox's id */
	__u32 last_id;
	size_t open, max_open; /* connections */
	STAILQ_HEAD(, report) reports;

	struct table agents; /* HAProxy's connections for its questions, by id */
	struct certificates *certificates;
	struct event *log;
};

/* A sandbox, while the relay has anything of it. */
struct tenant {
	__u32 sandbox;
	LIST_HEAD(, connection) connections;
	size_t open, reports;
	struct gateway_call *lost; /* counts the denials that found no room, or NULL */
	bool forgetting;
};

/* A request that waits for a new permit. */
struct held_request {
	__u32 agent;
	void *frame;
	size_t size;
};

struct connection {
	struct relay *relay;
	struct tenant *tenant; /* NULL once it is closed */
	LIST_ENTRY(connection) by_tenant;
	__u32 id;
	struct gateway_source from;
	char name[NAME_SIZE]; /* that it presented, or empty */
	enum check check;
	bool of_haproxy; /* the client is HAProxy, on its way to the proxy */
	bool proxied;    /* its permit has led through the proxy */

	int client, server;
	struct event *waiting; /* for a preamble, or for the server's socket to connect */
	struct event *hold_timer;
	struct sniffer *sniffer;
	struct evbuffer *for_server, *for_client;
	struct pump *pump;

	struct permit permit;
	bool asking;    /* for a permit */
	bool on_hold;   /* the daemon has put its answer off */
	__u32 attempts; /* to connect to the proxy, that have failed */
	int last_error;
	struct held_request *held;
	size_t held_count;
};

/* relay.c */

__attribute__((noreturn)) void relay_main(void);

/* reports.c: calls to the daemon, and the tenants. */

/* A call about the connection. */
struct gateway_call call_about(const struct connection *connection, enum gateway_call_kind kind);

/* Nothing is sent while there is no daemon, so the caller asks the next one again. */
void relay_ask(const struct relay *relay, const struct gateway_call *call);

/* Queues a report. A sandbox may have only so many waiting. */
void relay_report(struct relay *relay, const struct gateway_call *call);
void relay_send_reports(struct relay *relay);

struct tenant *tenant_of(struct relay *relay, __u32 sandbox);

/* Frees the tenant if nothing of it is left, and lets a retired relay exit if it was the last. */
void tenant_settle(struct relay *relay, struct tenant *tenant);
void relay_exit_if_done(struct relay *relay);

/* connection.c */

struct connection *connection_by_id(const struct relay *relay, __u32 id);

/* These take over the socket. The second one is HAProxy's. */
void connection_accept(struct relay *relay, const struct gateway_source *from,
                       enum sniffing sniffing, int fd);
void connection_accept_tunnel(struct relay *relay, int fd);

void connection_take_permit(struct connection *connection, json_t *json, int fd);
void connection_ask(struct connection *connection);

/* Whether its permit may be used. If not, a new one is asked for. */
bool connection_is_current(struct connection *connection);

/* Goes on with a connection that has waited for its certificate. */
void connection_start_pump(struct connection *connection);

/* Resets it, and reports why. */
PRINTF(2, 3) void connection_fail(struct connection *connection, const char *format, ...);

void connections_forget(struct relay *relay, __u32 sandbox, bool flush);

/* The jobs `hold`, `recheck` and `drop`. */
void connection_hold(struct connection *connection, int seconds);
void connections_recheck(const struct relay *relay, __u32 sandbox);
void connections_drop(const struct relay *relay, __u32 sandbox, const struct endpoint *to);

/* Resets the connection if it is on hold. */
void connection_end_hold(struct connection *connection);

/* agent.c: HAProxy's questions. */

void agent_accept(struct relay *relay, int fd);
void agent_answer_held(struct connection *connection);

/* certificates.c: loads them into HAProxy, one at a time. */

void certificates_start(struct relay *relay);

/* Calls connection_start_pump() once HAProxy has the name's certificate, or connection_fail(). */
void certificates_provide(struct connection *connection);

void certificates_take(struct relay *relay, const char *pem, int fd);
void certificates_ask_again(struct relay *relay);
void certificates_forget(struct relay *relay);

/* failures.c: reports the failures that HAProxy has logged. */

void failures_read(struct relay *relay);
