#include "dns/exchange.h"

#include <ares.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/uio.h>
#include <unistd.h>

#include "dns/query.h"
#include "util/net.h"
#include "util/table.h"

/* Later versions deprecate these calls for ones that 1.18 lacks. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define FIRST_TIMEOUT_MS 1000
#define TRIES 3

struct dns_exchange {
	struct event_base *loop;
	const struct dns_daemon_ops *daemon;
	__u64 engine;
	int socket_type; /* of the socket that c-ares is about to connect */
	ares_channel channel;
	struct event *timer;
	struct table sockets; /* descriptor -> event */
	dns_exchange_done *done;
	void *context;
	bool finished;
	__u8 *response;
	size_t size;
};

static void arm_timer(struct dns_exchange *exchange)
{
	struct timeval wait = { 0 };

	if (!exchange->finished)
		ares_timeout(exchange->channel, NULL, &wait);
	evtimer_add(exchange->timer, &wait);
}

static void on_ready(evutil_socket_t fd, short what, void *context)
{
	struct dns_exchange *exchange = context;

	ares_process_fd(exchange->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
	                what & EV_WRITE ? fd : ARES_SOCKET_BAD);
	if (!exchange->finished) {
		arm_timer(exchange);
		return;
	}

	AUTO_FREE __u8 *response = TAKE(exchange->response);

	exchange->done(response, exchange->size, exchange->context);
}

static void free_event(void *event)
{
	event_free(event);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
	struct dns_exchange *exchange = context;
	struct event *event = table_remove(&exchange->sockets, &fd, sizeof(fd));
	short what = (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0);

	if (event)
		event_free(event);
	if (!what)
		return;
	event = event_new(exchange->loop, fd, what | EV_PERSIST, on_ready, exchange);
	event_add(event, NULL);
	table_put(&exchange->sockets, &fd, sizeof(fd), event);
}

/* Only takes note, as a channel cannot be destroyed from within its own callback. */
static void on_response(void *context, int status, int timeouts, unsigned char *response, int size)
{
	struct dns_exchange *exchange = context;

	(void)timeouts;
	exchange->finished = true;
	if (status == ARES_SUCCESS) {
		exchange->response = xmemdup(response, size);
		exchange->size = size;
	}
}

/* Every setting is given, so that none comes from the host's files or the environment. */
static bool open_channel(struct dns_exchange *exchange)
{
	struct ares_options options = {
		.flags = ARES_FLAG_EDNS | ARES_FLAG_NOSEARCH | ARES_FLAG_NOALIASES,
		.timeout = FIRST_TIMEOUT_MS,
		.tries = TRIES,
		.ednspsz = DNS_DATAGRAM_MAX,
		.lookups = "b",
		.resolvconf_path = "/dev/null",
		.sock_state_cb = on_socket_state,
		.sock_state_cb_data = exchange,
	};
	int given = ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_EDNSPSZ |
	            ARES_OPT_LOOKUPS | ARES_OPT_DOMAINS | ARES_OPT_RESOLVCONF |
	            ARES_OPT_SOCK_STATE_CB | ARES_OPT_NOROTATE;

	return ares_init_options(&exchange->channel, &options, given) == ARES_SUCCESS;
}

static bool set_servers(ares_channel channel, struct dns_servers servers)
{
	AUTO_FREE struct ares_addr_port_node *nodes = xalloc(servers.count * sizeof(*nodes));

	for (size_t i = 0; i < servers.count; i++) {
		const struct address *address = &servers.list[i].address;
		bool ipv4 = address_is_ipv4(address);

		nodes[i].next = i + 1 < servers.count ? &nodes[i + 1] : NULL;
		nodes[i].family = ipv4 ? AF_INET : AF_INET6;
		nodes[i].udp_port = nodes[i].tcp_port = servers.list[i].port;
		if (ipv4)
			nodes[i].addr.addr4.s_addr = address->words[3];
		else
			memcpy(&nodes[i].addr.addr6, address->bytes, sizeof(address->bytes));
	}
	return ares_set_servers_ports(channel, nodes) == ARES_SUCCESS;
}

/* Only the daemon can make a socket, and it has to know the server first. So c-ares gets a
 * placeholder, which connect_socket() replaces. */
static ares_socket_t open_socket(int family, int type, int protocol, void *context)
{
	struct dns_exchange *exchange = context;

	(void)family, (void)protocol;
	exchange->socket_type = type;
	return eventfd(0, EFD_CLOEXEC);
}

static int connect_socket(ares_socket_t fd, const struct sockaddr *to, ares_socklen_t length,
                          void *context)
{
	const struct dns_exchange *exchange = context;
	struct dns_endpoint server = { .engine = exchange->engine };
	__u16 port = 0;

	(void)length;
	address_from_socket(to, &server.address, &port);
	server.port = port;

	AUTO_CLOSE int connected = exchange->daemon->connect(&server, exchange->socket_type);

	if (connected < 0)
		errno = -connected;
	return connected < 0 || dup3(connected, fd, O_CLOEXEC) < 0 ? -1 : 0;
}

static int close_socket(ares_socket_t fd, void *context)
{
	(void)context;
	return close(fd);
}

static ares_ssize_t read_socket(ares_socket_t fd, void *buffer, size_t size, int flags,
                                struct sockaddr *from, ares_socklen_t *length, void *context)
{
	(void)context;
	return recvfrom(fd, buffer, size, flags, from, length);
}

static ares_ssize_t write_socket(ares_socket_t fd, const struct iovec *parts, int count,
                                 void *context)
{
	(void)context;
	return writev(fd, parts, count);
}

static const struct ares_socket_functions socket_functions = {
	open_socket, close_socket, connect_socket, read_socket, write_socket,
};

struct dns_exchange *dns_exchange_start(struct event_base *loop,
                                        const struct dns_daemon_ops *daemon,
                                        struct dns_servers servers, const __u8 *query, size_t size,
                                        dns_exchange_done *done, void *context)
{
	struct dns_exchange *exchange = xalloc(sizeof(*exchange));

	*exchange = (struct dns_exchange){ .loop = loop,
		                           .daemon = daemon,
		                           .engine = servers.engine,
		                           .done = done,
		                           .context = context };
	exchange->timer = evtimer_new(loop, on_ready, exchange);
	/* With no server, c-ares would fall back on the local host. */
	if (!servers.count || !open_channel(exchange) || !set_servers(exchange->channel, servers)) {
		dns_exchange_free(exchange);
		return NULL;
	}
	ares_set_socket_functions(exchange->channel, &socket_functions, exchange);
	ares_send(exchange->channel, query, size, on_response, exchange);
	arm_timer(exchange);
	return exchange;
}

void dns_exchange_free(struct dns_exchange *exchange)
{
	if (!exchange)
		return;
	if (exchange->channel)
		ares_destroy(exchange->channel);
	table_clear(&exchange->sockets, free_event);
	event_free(exchange->timer);
	free(exchange->response);
	free(exchange);
}
