#include "sandbox/targets/netns_handles.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "util/net.h"

/* Above the ephemeral ports. */
#define FIRST_PORT 61000
#define PORT_COUNT 4536
#define PORT_ATTEMPTS 64

/* Token bucket: a sandbox's searches get 5% of the loop's time, over a 2 s window. */
#define SEARCH_COST_FACTOR 20
#define SEARCH_WINDOW (2 * SECOND)

struct netns_table {
	struct table by_cookie, by_inode;
	struct netns_handle *host;
	struct netns_callbacks callbacks;
};

static void on_connection(int listener, short what, void *context)
{
	const struct netns_handle *netns = context;
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	(void)what;
	if (fd >= 0)
		netns->manager->namespaces->callbacks.accepted(netns, fd);
}

static int listen_on_loopback(struct netns_handle *netns, bool ipv6)
{
	const struct kernel_ops *kernel = netns->manager->kernel;
	int fd = kernel->sockets_listen_for_dns(netns->fd, ipv6, kernel->settings()->resolver_port);

	if (fd < 0)
		return fd;
	netns->listeners[ipv6] =
		event_new(netns->manager->loop, fd, EV_READ | EV_PERSIST, on_connection, netns);
	return event_add(netns->listeners[ipv6], NULL);
}

static void close_event(struct event *event)
{
	if (!event)
		return;

	AUTO_CLOSE int fd = event_get_fd(event);

	event_free(event);
}

static void close_handle(struct netns_handle *netns)
{
	struct netns_table *all = netns->manager->namespaces;

	table_remove(&all->by_cookie, &netns->cookie, sizeof(netns->cookie));
	table_remove(&all->by_inode, &netns->inode, sizeof(netns->inode));
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		release_fd(&netns->raw[ipv6]);
		close_event(netns->listeners[ipv6]);
	}
	close_event(netns->monitor);
	release_fd(&netns->frames);
	release_fd(&netns->diag);
	release_fd(&netns->fd);
	free(netns);
}

static struct netns_handle *by_inode(const struct sandbox_manager *manager, ino_t inode)
{
	return table_get(&manager->namespaces->by_inode, &inode, sizeof(inode));
}

struct netns_handle *netns_by_fd(struct sandbox_manager *manager, int fd)
{
	ino_t inode = netns_inode(fd);
	struct netns_handle *netns = by_inode(manager, inode);

	if (netns)
		return netns;

	AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	int diag = copy < 0 ? copy : manager->kernel->sockets_open_in(copy);

	if (diag < 0)
		return NULL;
	netns = xalloc(sizeof(*netns));
	*netns = (struct netns_handle){ .manager = manager,
		                        .cookie = netns_cookie(diag),
		                        .inode = inode,
		                        .fd = take_fd(&copy),
		                        .diag = diag,
		                        .raw = { -1, -1 },
		                        .frames = -1 };
	table_put(&manager->namespaces->by_cookie, &netns->cookie, sizeof(netns->cookie), netns);
	table_put(&manager->namespaces->by_inode, &netns->inode, sizeof(netns->inode), netns);
	return netns;
}

static struct netns_handle *open_handle_of(struct sandbox_manager *manager, pid_t thread)
{
	AUTO_CLOSE int fd = netns_open_of(thread);

	return fd < 0 ? NULL : netns_by_fd(manager, fd);
}

static void report_link_change(const struct device *device, void *context)
{
	const struct netns_handle *netns = context;

	netns->manager->namespaces->callbacks.link_changed(netns, device);
}

static void on_link_message(int monitor, short what, void *context)
{
	struct netns_handle *netns = context;

	(void)what;
	if (!netns->manager->kernel->devices_read_news(monitor, report_link_change, netns))
		report_link_change(NULL, netns);
}

static void start_monitor(struct netns_handle *netns)
{
	int fd = netns->monitor ? -1 : netns->manager->kernel->devices_monitor(netns->fd);

	if (fd < 0)
		return;
	netns->monitor =
		event_new(netns->manager->loop, fd, EV_READ | EV_PERSIST, on_link_message, netns);
	event_add(netns->monitor, NULL);
}

/* Without a listener only DNS over TCP fails, so each use of the handle just tries again. */
static void start_listeners(struct netns_handle *netns)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++)
		if (!netns->listeners[ipv6])
			listen_on_loopback(netns, ipv6);
}

static struct netns_handle *netns_of_thread(const struct sandbox *sandbox, pid_t thread)
{
	struct sandbox_manager *manager = sandbox->manager;
	struct netns_handle *netns =
		by_inode(manager, netns_inode_of(thread)) ?: open_handle_of(manager, thread);

	if (!netns || netns == netns_host(manager))
		return netns;

	bool fresh = !netns->sandbox;

	netns->sandbox = sandbox->subject.id;
	netns->last_tid = thread;
	start_listeners(netns);
	start_monitor(netns);
	if (fresh)
		report_link_change(NULL, netns);
	return netns;
}

int netns_handles_start(struct sandbox_manager *manager, const struct netns_callbacks *callbacks,
                        struct error *error)
{
	struct netns_table *all = manager->namespaces = xalloc(sizeof(*all));
	__u16 *port = &manager->kernel->settings()->resolver_port;
	int result = -EADDRINUSE;

	all->callbacks = *callbacks;
	all->host = open_handle_of(manager, getpid());
	if (!all->host)
		return fail(error, errno, "cannot open the daemon's network namespace: %m");
	for (int attempt = 0; result == -EADDRINUSE && attempt < PORT_ATTEMPTS; attempt++) {
		if (attempt || !*port)
			*port = FIRST_PORT + hash_bytes(&attempt, sizeof(attempt)) % PORT_COUNT;
		result = listen_on_loopback(all->host, false);
	}
	if (result)
		return fail(error, -result, "cannot listen on 127.0.0.1 for DNS over TCP: %m");
	start_listeners(all->host);
	start_monitor(all->host);
	return 0;
}

void netns_handles_stop(struct sandbox_manager *manager)
{
	struct netns_table *all = manager->namespaces;
	struct netns_handle *netns;

	if (!all)
		return;
	table_foreach(&all->by_cookie, netns)
		close_handle(netns);
	table_clear(&all->by_cookie, NULL);
	table_clear(&all->by_inode, NULL);
	free(TAKE(manager->namespaces));
}

struct netns_handle *netns_host(const struct sandbox_manager *manager)
{
	return manager->namespaces->host;
}

struct netns_handle *netns_by_cookie(const struct sandbox_manager *manager, __u64 cookie)
{
	return table_get(&manager->namespaces->by_cookie, &cookie, sizeof(cookie));
}

struct netns_visit {
	const struct sandbox *sandbox;
	struct table seen;
	int (*visit)(struct netns_handle *netns, void *context);
	void *context;
};

static int visit_thread(pid_t thread, void *context)
{
	struct netns_visit *each = context;
	struct netns_handle *netns = netns_of_thread(each->sandbox, thread);

	if (!netns || netns == netns_host(netns->manager) ||
	    table_put(&each->seen, &netns->cookie, sizeof(netns->cookie), netns))
		return 0;
	return each->visit(netns, each->context);
}

int netns_each(const struct sandbox *sandbox,
               int (*visit)(struct netns_handle *netns, void *context), void *context)
{
	struct netns_visit each = { .sandbox = sandbox, .visit = visit, .context = context };
	int result = sandbox_each_thread(sandbox, visit_thread, &each)
	                     ?: visit(netns_host(sandbox->manager), context);

	table_clear(&each.seen, NULL);
	return result;
}

struct search {
	const struct request *request;
	struct netns_handle *found;
};

/* For a socket that is older than the hooks, the request does not name the namespace. */
static int holds_socket(struct netns_handle *netns, void *context)
{
	struct search *search = context;
	const struct request *request = search->request;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	if (netns->cookie == request->netns)
		search->found = netns;
	if (!request->netns)
		netns->manager->kernel->sockets_list(
			netns->diag, request->kind == REQUEST_QUERY ? IPPROTO_UDP : IPPROTO_TCP,
			~(1U << TCP_TIME_WAIT), &entries, &count);
	for (size_t i = 0; i < count; i++)
		if (entries[i].id.cookie == request->socket)
			search->found = netns;
	return search->found != NULL;
}

/* A search visits every thread, and perhaps every socket. A request that is over the rate limit is
 * dropped, and its sender repeats it. */
static struct netns_handle *search_for(struct sandbox *sandbox, const struct request *request)
{
	struct netns_searches *searches = &sandbox->searches;
	struct search search = { .request = request };
	__u64 start = sandbox_now(sandbox);

	if (start < searches->not_before)
		return NULL;
	netns_each(sandbox, holds_socket, &search);
	if (searches->not_before + SEARCH_WINDOW < start)
		searches->not_before = start - SEARCH_WINDOW;
	searches->not_before += (sandbox_now(sandbox) - start) * SEARCH_COST_FACTOR;
	if (search.found) {
		searches->socket = request->socket;
		searches->netns = search.found->cookie;
	}
	return search.found;
}

struct netns_handle *netns_of_request(struct sandbox *sandbox, const struct request *request)
{
	struct sandbox_manager *manager = sandbox->manager;
	bool remembered = request->socket == sandbox->searches.socket;
	struct netns_handle *netns =
		netns_by_cookie(manager, remembered ? sandbox->searches.netns : request->netns);

	if (netns && netns != netns_host(manager) && !netns->listeners[0])
		start_listeners(netns);
	if (!netns && request->process.tid && netns_of_thread(sandbox, request->process.tid))
		netns = netns_by_cookie(manager, request->netns);
	return netns ?: search_for(sandbox, request);
}

void netns_inject(struct netns_handle *netns, const struct address *to, const __u8 *packet,
                  size_t size)
{
	union socket_address local;
	socklen_t length = address_to_socket(to, 0, &local);
	int *raw = &netns->raw[local.any.sa_family == AF_INET6];

	if (*raw < 0)
		*raw = netns->manager->kernel->netns_socket(netns->fd, local.any.sa_family,
		                                            SOCK_RAW, IPPROTO_RAW);
	sendto(*raw, packet, size, 0, &local.any, length);
}

static int is_inside(pid_t thread, void *context)
{
	struct netns_handle *netns = context;

	netns->last_tid = thread;
	return netns_inode_of(thread) == netns->inode;
}

void netns_close_unused(struct sandbox_manager *manager)
{
	struct netns_handle *netns;

	table_foreach(&manager->namespaces->by_cookie, netns) {
		const struct sandbox *sandbox = sandbox_by_id(manager, netns->sandbox);

		if (netns != netns_host(manager) &&
		    !(sandbox && (is_inside(netns->last_tid, netns) ||
		                  sandbox_each_thread(sandbox, is_inside, netns))))
			close_handle(netns);
	}
}

void netns_close_of(const struct sandbox *sandbox)
{
	struct netns_handle *netns;

	table_foreach(&sandbox->manager->namespaces->by_cookie, netns)
		if (netns->sandbox == sandbox->subject.id)
			close_handle(netns);
}
