/* A connection's life in the relay: read its name, get a permit, reach the other side, and pump. */
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "gateway/preamble.h"
#include "gateway/pump.h"
#include "gateway/relay.h"
#include "shared/address.h"
#include "util/clock.h"

#define MAX_PREAMBLE (64 << 10)
#define BRIEF_SNIFF_SECONDS 1
#define CONNECT_SECONDS 30
#define NEIGHBOURS_TRIED 64

/* HAProxy may log a failure just after it has closed the connection. */
#define REMEMBERED_SECONDS 1

struct connection *connection_by_id(const struct relay *relay, __u32 id)
{
	return table_get(&relay->connections, &id, sizeof(id));
}

static void stop_waiting(struct connection *connection)
{
	if (connection->waiting)
		event_free(TAKE(connection->waiting));
}

static void stop_holding(struct connection *connection)
{
	stop_waiting(connection);
	if (connection->hold_timer)
		event_free(TAKE(connection->hold_timer));
}

/* With zero seconds there is no time limit. */
static void wait_for(struct connection *connection, int fd, short what, int seconds,
                     event_callback_fn callback)
{
	stop_waiting(connection);
	connection->waiting = event_new(connection->relay->loop, fd, what, callback, connection);
	event_add(connection->waiting, seconds ? &(struct timeval){ .tv_sec = seconds } : NULL);
}

static void on_forgettable(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;

	(void)fd, (void)what;
	stop_waiting(connection);
	free(table_remove(&connection->relay->connections, &connection->id,
	                  sizeof(connection->id)));
}

static void close_socket(int *fd, bool reset)
{
	if (reset && *fd >= 0)
		setsockopt(*fd, SOL_SOCKET, SO_LINGER, &(struct linger){ .l_onoff = 1 },
		           sizeof(struct linger));
	release_fd(fd);
}

static void leave_tenant(struct connection *connection)
{
	struct tenant *tenant = TAKE(connection->tenant);

	if (!tenant)
		return;
	LIST_REMOVE(connection, by_tenant);
	tenant->open--;
	connection->relay->open--;
	tenant_settle(connection->relay, tenant);
}

/* The structure outlasts this call, so the callers up the stack may still look at it. */
static void close_connection(struct connection *connection, bool reset)
{
	if (connection->on_hold) {
		struct gateway_call call = call_about(connection, GATEWAY_ABANDONED);

		connection->on_hold = false;
		relay_ask(connection->relay, &call);
	}
	stop_holding(connection);
	pump_free(TAKE(connection->pump));
	wait_for(connection, -1, 0, REMEMBERED_SECONDS, on_forgettable);
	close_socket(&connection->client, reset);
	close_socket(&connection->server, reset);
	if (connection->for_server) {
		evbuffer_free(TAKE(connection->for_server));
		evbuffer_free(TAKE(connection->for_client));
	}
	free(TAKE(connection->sniffer));
	permit_clear(&connection->permit);
	connection->asking = false;
	leave_tenant(connection);
	agent_answer_held(connection);
}

void connection_fail(struct connection *connection, const char *format, ...)
{
	struct gateway_call call = call_about(connection, GATEWAY_FAILED);
	va_list list;

	va_start(list, format);
	vsnprintf(call.detail, sizeof(call.detail), format, list);
	va_end(list);
	relay_report(connection->relay, &call);
	close_connection(connection, true);
}

/* Permits */

static bool is_open(const struct connection *connection)
{
	return connection->pump;
}

/* HAProxy ends its own connections along with the client's. */
static bool has_deadline(const struct connection *connection)
{
	return connection->permit.until && connection->permit.until != FOREVER &&
	       !connection->of_haproxy;
}

static void on_time_up(evutil_socket_t fd, short what, void *connection)
{
	(void)fd, (void)what;
	close_connection(connection, true);
}

static void arm_deadline(struct connection *connection)
{
	stop_waiting(connection);
	if (!has_deadline(connection))
		return;

	__u64 now = clock_now(), until = connection->permit.until;
	__u64 left = until > now ? until - now : 0;

	connection->waiting = evtimer_new(connection->relay->loop, on_time_up, connection);
	evtimer_add(connection->waiting,
	            (&(struct timeval){ left / SECOND, left % SECOND / 1000 }));
}

void connection_ask(struct connection *connection)
{
	enum gateway_call_kind kind = connection->of_haproxy ? GATEWAY_TUNNEL : GATEWAY_OPEN;
	struct gateway_call call =
		call_about(connection, is_open(connection) ? GATEWAY_RENEW : kind);

	call.number = connection->attempts;
	if (connection->attempts)
		snprintf(call.detail, sizeof(call.detail), "%s", strerror(connection->last_error));
	connection->asking = true;
	relay_ask(connection->relay, &call);
}

/* While there is no daemon, a secret keeps the value that its file last had. */
bool connection_is_current(struct connection *connection)
{
	const struct relay *relay = connection->relay;
	const struct permit *permit = &connection->permit;

	if (permit->word == READ_ONCE(relay->slots[connection->from.slot].word) &&
	    (!has_deadline(connection) || clock_now() < permit->until) &&
	    (permit->refresh_at == FOREVER || !relay->daemon || clock_now() < permit->refresh_at))
		return true;
	if (!connection->asking)
		connection_ask(connection);
	return false;
}

/* Pumping */

/* A reload may have put the host under request rules. HAProxy's requests are judged one by one. */
static bool may_send(void *context)
{
	struct connection *connection = context;

	return connection->permit.way == WAY_DECRYPT || connection->of_haproxy ||
	       connection_is_current(connection);
}

static void on_pump_ended(void *connection, bool failed)
{
	close_connection(connection, failed);
}

void connection_start_pump(struct connection *connection)
{
	bool local = connection->permit.way == WAY_DECRYPT;
	struct pump_callbacks callbacks = { may_send, on_pump_ended, connection, local,
		                            local && connection->check == CHECK_HTTP };

	arm_deadline(connection);
	connection->pump =
		pump_start(connection->relay->loop, connection->client, connection->server,
	                   TAKE(connection->for_server), TAKE(connection->for_client), &callbacks);
	if (connection->tenant->forgetting)
		pump_finish(connection->pump);
	else if (connection->permit.until && !connection->of_haproxy)
		connection_is_current(
			connection); /* a `recheck` may have come while it connected */
}

/* Appends what the socket has to a preamble. Returns how many bytes, or -1 at its end or limit. */
static ssize_t read_more(int fd, struct evbuffer *preamble, __u8 bytes[BUFSIZ])
{
	ssize_t size = read(fd, bytes, BUFSIZ);

	if (size < 0 && errno == EAGAIN)
		return 0;
	if (size <= 0 || evbuffer_get_length(preamble) > MAX_PREAMBLE)
		return -1;
	evbuffer_add(preamble, bytes, size);
	return size;
}

/* Holding */

/* What a client has sent must not reach the server after that client has given up. One that has
 * only shut down its sending side looks the same. */
static void on_held_bytes(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	__u8 bytes[BUFSIZ];

	(void)what;
	if (evbuffer_get_length(connection->for_server) > MAX_PREAMBLE)
		stop_waiting(connection);
	else if (read_more(fd, connection->for_server, bytes) < 0)
		close_connection(connection, true);
}

void connection_hold(struct connection *connection, int seconds)
{
	if (!connection->asking)
		return;
	if (is_open(connection) || connection->tenant->forgetting) {
		close_connection(connection, true);
		return;
	}
	stop_holding(connection);
	connection->asking = false;
	connection->on_hold = true;
	connection->hold_timer = evtimer_new(connection->relay->loop, on_time_up, connection);
	evtimer_add(connection->hold_timer, &(struct timeval){ .tv_sec = seconds });
	wait_for(connection, connection->client, EV_READ | EV_PERSIST, 0, on_held_bytes);
}

void connection_end_hold(struct connection *connection)
{
	if (connection->on_hold)
		close_connection(connection, true);
}

static struct connection *first_of(const struct relay *relay, __u32 sandbox)
{
	const struct tenant *tenant = table_get(&relay->tenants, &sandbox, sizeof(sandbox));

	return tenant ? LIST_FIRST(&tenant->connections) : NULL;
}

void connections_recheck(const struct relay *relay, __u32 sandbox)
{
	for (struct connection *each = first_of(relay, sandbox); each;
	     each = LIST_NEXT(each, by_tenant)) {
		if (each->on_hold && !each->asking)
			connection_ask(each);
		else if (is_open(each) && each->permit.until && !each->of_haproxy)
			connection_is_current(each);
	}
}

void connections_drop(const struct relay *relay, __u32 sandbox, const struct endpoint *to)
{
	for (struct connection *next = first_of(relay, sandbox), *each; (each = next);) {
		struct address dialled = address_canonical(&each->from.steered.to.address);

		next = LIST_NEXT(each, by_tenant);
		if (each->from.steered.to.port == to->port && address_equal(&dialled, &to->address))
			connection_end_hold(each);
	}
}

/* Reaching the other side */

static void on_proxy_answer(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	__u8 bytes[BUFSIZ];
	int status = 0;
	enum preamble result = what & EV_READ && read_more(fd, connection->for_client, bytes) >= 0
	                               ? connect_answer_read(connection->for_client, &status)
	                               : PREAMBLE_INVALID;

	if (result == PREAMBLE_INVALID)
		connection_fail(connection, "the proxy gave no answer in HTTP");
	else if (result == PREAMBLE_DONE && status == 407)
		connection_fail(connection, "the proxy answered 407; check its 'auth_file'");
	else if (result == PREAMBLE_DONE && status / 100 != 2)
		connection_fail(connection, "the proxy answered %d", status);
	else if (result == PREAMBLE_DONE)
		connection_start_pump(connection);
}

/* A new socket has room for the whole request. */
static void ask_proxy(struct connection *connection)
{
	struct evbuffer *request = evbuffer_new();

	connect_request_write(request, connection->permit.authority, connection->permit.login);
	evbuffer_write(request, connection->server);
	evbuffer_free(request);
	wait_for(connection, connection->server, EV_READ | EV_PERSIST, 2 * CONNECT_SECONDS,
	         on_proxy_answer);
}

static void on_connected(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	bool tunnel = connection->permit.way == WAY_TUNNEL;
	int code = ETIMEDOUT;

	if (what & EV_WRITE)
		getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){ sizeof(code) });
	if (code && tunnel) { /* the daemon knows whether the proxy has another address */
		stop_waiting(connection);
		release_fd(&connection->server);
		connection->attempts++;
		connection->last_error = code;
		connection_ask(connection);
	} else if (code) {
		connection_fail(connection, "cannot connect: %s", strerror(code));
	} else if (tunnel) {
		ask_proxy(connection);
	} else {
		connection_start_pump(connection);
	}
}

static void hand_to_haproxy(struct connection *connection)
{
	struct evbuffer *header = evbuffer_new();

	proxy_header_write(header, connection->id, &connection->permit.server,
	                   connection->from.steered.to.port);
	evbuffer_prepend_buffer(connection->for_server, header);
	evbuffer_free(header);
	if (connection->check == CHECK_TLS)
		certificates_provide(connection);
	else
		connection_start_pump(connection);
}

/* A connection cannot change its way. It can stay on one that is stricter than it needs. */
static void renew(struct connection *connection, enum way was)
{
	struct permit *permit = &connection->permit;

	if (permit->way == WAY_REFUSE || permit->way > was) {
		close_connection(connection, true);
		return;
	}
	permit->way = was;
	arm_deadline(connection);
	pump_resume(connection->pump);
	agent_answer_held(connection);
}

/* A host may have thousands of items, and a sandbox as many connections to it. */
static void share_rules(const struct connection *connection, json_t *json)
{
	const struct connection *other = LIST_FIRST(&connection->tenant->connections);

	for (int i = 0; other && i < NEIGHBOURS_TRIED; i++, other = LIST_NEXT(other, by_tenant)) {
		json_t *rules = json_object_get(other->permit.json, "rules");

		if (json_equal(rules, json_object_get(json, "rules"))) {
			json_object_set(json, "rules", rules);
			return;
		}
	}
}

void connection_take_permit(struct connection *connection, json_t *json, int fd)
{
	AUTO_CLOSE int server = fd;
	enum way was = connection->permit.way;

	if (!connection->asking)
		return;
	connection->asking = false;
	share_rules(connection, json);
	permit_clear(&connection->permit);
	permit_from_json(json, &connection->permit);
	connection->proxied = connection->permit.authority;
	if (is_open(connection)) {
		renew(connection, was);
		return;
	}
	stop_holding(connection);
	connection->on_hold = false;
	if (connection->permit.redirects)
		connection->from.steered.to.address = connection->permit.server;
	connection->server = take_fd(&server);
	if (connection->permit.way == WAY_REFUSE || connection->server < 0)
		close_connection(connection, true);
	else if (connection->permit.way == WAY_DECRYPT)
		hand_to_haproxy(connection);
	else
		wait_for(connection, connection->server, EV_WRITE, CONNECT_SECONDS, on_connected);
}

/* Accepting */

static void on_first_bytes(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	__u8 bytes[BUFSIZ];
	ssize_t size = what & EV_READ ? read_more(fd, connection->for_server, bytes) : -1;
	enum preamble result =
		size < 0 ? PREAMBLE_INVALID : sniff(connection->sniffer, bytes, size);

	if (result == PREAMBLE_MORE)
		return;
	if (result == PREAMBLE_DONE) {
		memcpy(connection->name, connection->sniffer->output.name.text, NAME_SIZE);
		connection->check = connection->sniffer->check;
	}
	free(TAKE(connection->sniffer));
	stop_waiting(connection);
	connection_ask(connection);
}

static struct connection *connection_new(struct relay *relay, int fd)
{
	struct connection *connection = xalloc(sizeof(*connection));

	while (!++relay->last_id || connection_by_id(relay, relay->last_id))
		;
	*connection = (struct connection){ .relay = relay,
		                           .id = relay->last_id,
		                           .client = fd,
		                           .server = -1,
		                           .for_server = evbuffer_new(),
		                           .for_client = evbuffer_new() };
	table_put(&relay->connections, &connection->id, sizeof(connection->id), connection);
	return connection;
}

/* A sandbox may have as many connections as are free, so some always are. */
static bool join_tenant(struct connection *connection)
{
	struct relay *relay = connection->relay;
	struct tenant *tenant = connection->tenant =
		tenant_of(relay, connection->from.steered.sandbox);

	LIST_INSERT_HEAD(&tenant->connections, connection, by_tenant);
	if (++tenant->open + ++relay->open <= relay->max_open && connection->client >= 0)
		return true;

	struct gateway_call call = call_about(connection, GATEWAY_SHED);

	relay_report(relay, &call);
	close_connection(connection, true);
	return false;
}

void connection_accept(struct relay *relay, const struct gateway_source *from,
                       enum sniffing sniffing, int fd)
{
	struct connection *connection = connection_new(relay, fd);

	connection->from = *from;
	if (!join_tenant(connection))
		return;
	if (sniffing == SNIFF_NEVER) {
		connection_ask(connection);
		return;
	}
	connection->sniffer = xalloc(sizeof(*connection->sniffer));
	wait_for(connection, fd, EV_READ | EV_PERSIST,
	         sniffing == SNIFF_BRIEFLY ? BRIEF_SNIFF_SECONDS : 0, on_first_bytes);
}

/* The header names the client's connection that HAProxy is serving. */
static void on_proxy_header(evutil_socket_t fd, short what, void *context)
{
	struct connection *connection = context;
	__u8 bytes[BUFSIZ];
	__u32 id = 0;
	enum preamble result = what & EV_READ && read_more(fd, connection->for_server, bytes) >= 0
	                               ? proxy_header_read(connection->for_server, &id)
	                               : PREAMBLE_INVALID;
	const struct connection *served = connection_by_id(connection->relay, id);

	if (result == PREAMBLE_MORE)
		return;
	if (!served || served->permit.way != WAY_DECRYPT) {
		close_connection(connection, true);
		return;
	}
	stop_waiting(connection);
	connection->from = served->from;
	connection->check = served->check;
	memcpy(connection->name, served->name, NAME_SIZE);
	if (join_tenant(connection))
		connection_ask(connection);
}

void connection_accept_tunnel(struct relay *relay, int fd)
{
	struct connection *connection = connection_new(relay, fd);

	connection->of_haproxy = true;
	wait_for(connection, fd, EV_READ | EV_PERSIST, CONNECT_SECONDS, on_proxy_header);
}

void connections_forget(struct relay *relay, __u32 sandbox, bool flush)
{
	struct tenant *tenant = tenant_of(relay, sandbox);

	tenant->forgetting = true;
	tenant->open++; /* so that it outlasts this loop */
	failures_read(relay);
	for (struct connection *next = LIST_FIRST(&tenant->connections), *each; (each = next);) {
		next = LIST_NEXT(each, by_tenant);
		if (!flush || each->permit.way == WAY_DECRYPT || each->of_haproxy || each->on_hold)
			close_connection(each, true);
		else if (each->pump)
			pump_finish(each->pump);
	}
	tenant->open--;
	tenant_settle(relay, tenant);
}
