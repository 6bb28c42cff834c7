#include "sandbox/targets/netns_handles.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "kernel/netns.h"
#include "kernel/sockets.h"
#include "util/clock.h"
#include "util/net.h"

/* Above the ephemeral ports. */
#define FIRST_PORT 61000
#define PORT_COUNT 4536
#define PORT_ATTEMPTS 64

/* A sandbox's searches get one part in so many of the loop's time, and may save up for so long. */
#define SEARCH_SHARE 20
#define SEARCH_SAVINGS (2 * SECOND)

static struct table by_cookie, by_inode;
static struct site *home;
static struct site_handlers handlers;

static void on_connection(int listener, short what, void *site)
{
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

	(void)what;
	if (fd >= 0)
		handlers.accepted(site, fd);
}

/* The mark tells the hooks that this listener is the daemon's, and no impostor's. */
static int listen_on_loopback(struct site *site, bool ipv6)
{
	struct address loopback = ipv6 ? (struct address){ .words[3] = BE32(1) }
	                               : address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	union socket_address local;
	socklen_t length = address_to_socket(&loopback, kernel_settings()->resolver_port, &local);
	AUTO_CLOSE int fd = netns_socket(site->netns, local.any.sa_family, SOCK_STREAM, 0);
	struct flow mark = { .admission.role = ROLE_RESOLVER };
	int on = 1;

	if (fd < 0)
		return fd;
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) ||
	    bind(fd, &local.any, length) || map_put(MAP_FLOWS, &fd, &mark) || listen(fd, SOMAXCONN))
		return -errno;
	site->listeners[ipv6] =
		event_new(sandbox_loop, take_fd(&fd), EV_READ | EV_PERSIST, on_connection, site);
	return event_add(site->listeners[ipv6], NULL);
}

static void close_event(struct event *event)
{
	if (!event)
		return;

	AUTO_CLOSE int fd = event_get_fd(event);

	event_free(event);
}

static void site_close(struct site *site)
{
	table_remove(&by_cookie, &site->cookie, sizeof(site->cookie));
	table_remove(&by_inode, &site->inode, sizeof(site->inode));
	for (int ipv6 = 0; ipv6 < 2; ipv6++) {
		release_fd(&site->raw[ipv6]);
		close_event(site->listeners[ipv6]);
	}
	close_event(site->monitor);
	release_fd(&site->frames);
	release_fd(&site->diag);
	release_fd(&site->netns);
	free(site);
}

static int open_diag(void *unused)
{
	(void)unused;
	return sockets_open();
}

struct site *site_of_netns(int netns)
{
	ino_t inode = netns_inode(netns);
	struct site *site = table_get(&by_inode, &inode, sizeof(inode));

	if (site)
		return site;

	AUTO_CLOSE int copy = fcntl(netns, F_DUPFD_CLOEXEC, 0);
	int diag = copy < 0 ? copy : netns_within(copy, open_diag, NULL);

	if (diag < 0)
		return NULL;
	site = xalloc(sizeof(*site));
	*site = (struct site){ .cookie = netns_cookie(diag),
		               .inode = inode,
		               .netns = take_fd(&copy),
		               .diag = diag,
		               .raw = { -1, -1 },
		               .frames = -1 };
	table_put(&by_cookie, &site->cookie, sizeof(site->cookie), site);
	table_put(&by_inode, &site->inode, sizeof(site->inode), site);
	return site;
}

static struct site *site_open(pid_t thread)
{
	AUTO_CLOSE int netns = netns_open_of(thread);

	return netns < 0 ? NULL : site_of_netns(netns);
}

static void on_device(const struct device *device, void *site)
{
	handlers.news(site, device);
}

static void on_news(int monitor, short what, void *site)
{
	(void)what;
	if (!devices_read_news(monitor, on_device, site))
		handlers.news(site, NULL);
}

static void site_monitor(struct site *site)
{
	int fd = site->monitor ? -1 : devices_monitor(site->netns);

	if (fd < 0)
		return;
	site->monitor = event_new(sandbox_loop, fd, EV_READ | EV_PERSIST, on_news, site);
	event_add(site->monitor, NULL);
}

/* Without a listener, only DNS over TCP fails, so each use of the site just tries again. */
static void site_listen(struct site *site)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++)
		if (!site->listeners[ipv6])
			listen_on_loopback(site, ipv6);
}

static struct site *site_of_thread(const struct sandbox *sandbox, pid_t thread)
{
	ino_t inode = netns_inode_of(thread);
	struct site *site = table_get(&by_inode, &inode, sizeof(inode)) ?: site_open(thread);

	if (!site || site == home)
		return site;

	bool fresh = !site->sandbox;

	site->sandbox = sandbox->subject.id;
	site->witness = thread;
	site_listen(site);
	site_monitor(site);
	if (fresh)
		handlers.news(site, NULL);
	return site;
}

int sites_start(const struct site_handlers *given, struct error *error)
{
	__u16 *port = &kernel_settings()->resolver_port;
	int result = -EADDRINUSE;

	handlers = *given;
	home = site_open(getpid());
	if (!home)
		return fail(error, errno, "cannot open the daemon's network namespace: %m");
	for (int attempt = 0; result == -EADDRINUSE && attempt < PORT_ATTEMPTS; attempt++) {
		if (attempt || !*port)
			*port = FIRST_PORT + hash_bytes(&attempt, sizeof(attempt)) % PORT_COUNT;
		result = listen_on_loopback(home, false);
	}
	if (result)
		return fail(error, -result, "cannot listen on 127.0.0.1 for DNS over TCP: %m");
	site_listen(home);
	site_monitor(home);
	return 0;
}

void sites_stop(void)
{
	struct site *site;

	table_foreach(&by_cookie, site)
		site_close(site);
	home = NULL;
}

struct site *site_home(void)
{
	return home;
}

struct site *site_by_cookie(__u64 cookie)
{
	return table_get(&by_cookie, &cookie, sizeof(cookie));
}

struct tour {
	const struct sandbox *sandbox;
	struct table seen;
	int (*visit)(struct site *site, void *context);
	void *context;
};

static int visit_thread(pid_t thread, void *context)
{
	struct tour *tour = context;
	struct site *site = site_of_thread(tour->sandbox, thread);

	if (!site || site == home ||
	    table_put(&tour->seen, &site->cookie, sizeof(site->cookie), site))
		return 0;
	return tour->visit(site, tour->context);
}

int sites_each(const struct sandbox *sandbox, int (*visit)(struct site *site, void *context),
               void *context)
{
	struct tour tour = { .sandbox = sandbox, .visit = visit, .context = context };
	int result = sandbox_each_thread(sandbox, visit_thread, &tour) ?: visit(home, context);

	table_clear(&tour.seen, NULL);
	return result;
}

struct search {
	const struct request *request;
	struct site *found;
};

/* A socket that is older than the hooks never told them its namespace. */
static int holds_socket(struct site *site, void *context)
{
	struct search *search = context;
	const struct request *request = search->request;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	if (site->cookie == request->netns)
		search->found = site;
	if (!request->netns)
		sockets_list(site->diag, request->kind == REQUEST_QUERY ? IPPROTO_UDP : IPPROTO_TCP,
		             ~(1U << TCP_TIME_WAIT), &entries, &count);
	for (size_t i = 0; i < count; i++)
		if (entries[i].id.cookie == request->socket)
			search->found = site;
	return search->found != NULL;
}

/* A search visits every thread, and perhaps every socket. A request that comes too soon for one is
 * dropped, and its sender repeats it. */
static struct site *search_for(struct sandbox *sandbox, const struct request *request)
{
	struct site_searches *searches = &sandbox->searches;
	struct search search = { .request = request };
	__u64 start = clock_now();

	if (start < searches->next)
		return NULL;
	sites_each(sandbox, holds_socket, &search);
	if (searches->next + SEARCH_SAVINGS < start)
		searches->next = start - SEARCH_SAVINGS;
	searches->next += (clock_now() - start) * SEARCH_SHARE;
	if (search.found) {
		searches->socket = request->socket;
		searches->site = search.found->cookie;
	}
	return search.found;
}

struct site *site_of_request(struct sandbox *sandbox, const struct request *request)
{
	bool remembered = request->socket == sandbox->searches.socket;
	struct site *site = site_by_cookie(remembered ? sandbox->searches.site : request->netns);

	if (site && site != home && !site->listeners[0])
		site_listen(site);
	if (!site && request->process.tid && site_of_thread(sandbox, request->process.tid))
		site = site_by_cookie(request->netns);
	return site ?: search_for(sandbox, request);
}

void site_inject(struct site *site, const struct address *to, const __u8 *packet, size_t size)
{
	union socket_address local;
	socklen_t length = address_to_socket(to, 0, &local);
	int *raw = &site->raw[local.any.sa_family == AF_INET6];

	if (*raw < 0)
		*raw = netns_socket(site->netns, local.any.sa_family, SOCK_RAW, IPPROTO_RAW);
	sendto(*raw, packet, size, 0, &local.any, length);
}

static int is_inside(pid_t thread, void *context)
{
	struct site *site = context;

	site->witness = thread;
	return netns_inode_of(thread) == site->inode;
}

void sites_close_deserted(void)
{
	struct site *site;

	table_foreach(&by_cookie, site) {
		const struct sandbox *sandbox = sandbox_by_id(site->sandbox);

		if (site != home && !(sandbox && (is_inside(site->witness, site) ||
		                                  sandbox_each_thread(sandbox, is_inside, site))))
			site_close(site);
	}
}

void sites_close_of(const struct sandbox *sandbox)
{
	struct site *site;

	table_foreach(&by_cookie, site)
		if (site->sandbox == sandbox->subject.id)
			site_close(site);
}
