#include "sandbox/targets/netns_handles.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "util/net.h"
#include "util/walk.h"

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

static void close_event(struct event *event)
{
	if (!event)
		return;

	AUTO_CLOSE int fd = event_get_fd(event);

	event_free(event);
}

/* Takes over `fd`, which may be a negative errno instead. */
static int watch_socket(struct netns_handle *netns, int fd, event_callback_fn on_readable,
                        struct event **event)
{
	if (fd < 0)
		return fd;
	*event = event_new(netns->manager->loop, fd, EV_READ | EV_PERSIST, on_readable, netns);
	if (!event_add(*event, NULL))
		return 0;
	close_event(TAKE(*event));
	return -ENOMEM;
}

static int listen_on_loopback(struct netns_handle *netns, bool ipv6)
{
	const struct kernel_ops *kernel = netns->manager->kernel;
	int fd = kernel->sockets_listen_for_dns(netns->fd, ipv6, kernel->settings()->resolver_port);

	return watch_socket(netns, fd, on_connection, &netns->listeners[ipv6]);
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

int netns_by_fd(struct sandbox_manager *manager, int fd, struct netns_handle **out)
{
	ino_t inode;
	__u64 cookie;
	int result = netns_inode(fd, &inode);

	*out = result ? NULL : by_inode(manager, inode);
	if (result || *out)
		return result;

	AUTO_CLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	AUTO_CLOSE int diag = copy < 0 ? -errno : manager->kernel->sockets_open_in(copy);

	result = diag < 0 ? diag : netns_cookie(diag, &cookie);
	if (result)
		return result;

	struct netns_handle *netns = *out = xalloc(sizeof(*netns));

	*netns = (struct netns_handle){ .manager = manager,
		                        .cookie = cookie,
		                        .inode = inode,
		                        .fd = take_fd(&copy),
		                        .diag = take_fd(&diag),
		                        .raw = { -1, -1 },
		                        .frames = -1 };
	table_put(&manager->namespaces->by_cookie, &netns->cookie, sizeof(netns->cookie), netns);
	table_put(&manager->namespaces->by_inode, &netns->inode, sizeof(netns->inode), netns);
	return 0;
}

/* Succeeds with NULL if the thread has exited. */
static int find_or_open(struct sandbox_manager *manager, pid_t thread, struct netns_handle **netns)
{
	ino_t inode;
	int result = netns_inode_of(thread, &inode);

	*netns = by_inode(manager, inode);
	if (result || !inode || *netns)
		return result;

	AUTO_CLOSE int fd = netns_open_of(thread);

	return fd >= 0 ? netns_by_fd(manager, fd, netns) : fd == -ENOENT ? 0 : fd;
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
	if (!netns->manager->kernel->devices_read_changes(monitor, report_link_change, netns))
		report_link_change(NULL, netns);
}

int netns_monitor_links(struct netns_handle *netns)
{
	if (netns->monitor)
		return 0;
	return watch_socket(netns, netns->manager->kernel->devices_monitor(netns->fd),
	                    on_link_message, &netns->monitor);
}

/* Without a listener only DNS over TCP fails, so each use of the handle just tries again. */
static void start_listeners(struct netns_handle *netns)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++)
		if (!netns->listeners[ipv6])
			listen_on_loopback(netns, ipv6);
}

/* Succeeds with NULL if the thread has exited. */
static int netns_of_thread(const struct sandbox *sandbox, pid_t thread, struct netns_handle **out)
{
	int result = find_or_open(sandbox->manager, thread, out);
	struct netns_handle *netns = *out;

	if (!netns || netns == netns_host(sandbox->manager))
		return result;

	bool fresh = !netns->sandbox;

	netns->sandbox = sandbox->subject.id;
	netns->last_tid = thread;
	start_listeners(netns);
	/* The rescan that this schedules starts the namespace's link monitor. */
	if (fresh)
		report_link_change(NULL, netns);
	return 0;
}

int netns_handles_start(struct sandbox_manager *manager, const struct netns_callbacks *callbacks,
                        struct error *error)
{
	struct netns_table *all = manager->namespaces = xalloc(sizeof(*all));
	__u16 *port = &manager->kernel->settings()->resolver_port;
	int result = find_or_open(manager, getpid(), &all->host);

	all->callbacks = *callbacks;
	if (!all->host)
		return fail(error, -result ?: ENOENT,
		            "cannot open the daemon's network namespace: %m");
	result = netns_monitor_links(all->host);
	if (result)
		return fail(error, -result, "cannot watch for new network devices: %m");
	result = -EADDRINUSE;
	for (int attempt = 0; result == -EADDRINUSE && attempt < PORT_ATTEMPTS; attempt++) {
		if (attempt || !*port)
			*port = FIRST_PORT + hash_bytes(&attempt, sizeof(attempt)) % PORT_COUNT;
		result = listen_on_loopback(all->host, false);
	}
	if (result)
		return fail(error, -result, "cannot listen on 127.0.0.1 for DNS over TCP: %m");
	start_listeners(all->host);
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
	struct netns_handle *netns;
	int result = netns_of_thread(each->sandbox, thread, &netns);

	if (!netns || netns == netns_host(netns->manager) ||
	    table_put(&each->seen, &netns->cookie, sizeof(netns->cookie), netns))
		return result;
	return each->visit(netns, each->context);
}

int netns_each(const struct sandbox *sandbox,
               int (*visit)(struct netns_handle *netns, void *context), void *context)
{
	struct netns_visit each = { .sandbox = sandbox, .visit = visit, .context = context };
	int result = sandbox_each_thread(sandbox, visit_thread, &each);

	if (result <= 0)
		result = walk_merge(result, visit(netns_host(sandbox->manager), context));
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

/* A search visits every thread, and perhaps every socket. A request that is over the rate limit,
 * or whose search fails, is dropped, and its sender repeats it. */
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
	if (!netns && request->process.tid &&
	    !netns_of_thread(sandbox, request->process.tid, &netns))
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
	return netns_has_thread(netns->inode, thread);
}

/* After an error the handle stays open, since its link monitor may still be needed. */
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
