#include "sandbox/targets/netns_handles.h"

#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "sandbox/audit/overload.h"
#include "sandbox/core/worklist.h"
#include "util/net.h"
#include "util/task.h"
#include "util/walk.h"

/* Above the ephemeral ports. */
#define FIRST_PORT 61000
#define PORT_COUNT 4536
#define PORT_ATTEMPTS 64

#define DESCRIPTORS_PER_HANDLE 8
#define CHECKS_PER_CALL 128

/* To make room, the least recently used handle of a sandbox with more than a few is closed. */
#define FEW_HANDLES 4

struct netns_table {
	struct table by_cookie, by_inode;
	TAILQ_HEAD(, netns_handle) by_use; /* all but the host's; a use or a check makes one last */
	struct netns_handle *host;
	struct netns_callbacks callbacks;
	struct task *closer;
	size_t checks_left; /* for the closer to make */
};

static void close_event(struct event *event)
{
	if (!event)
		return;

	AUTO_CLOSE int fd = event_get_fd(event);

	event_free(event);
}

/* A listener that cannot accept would stay readable, so it is closed until it is next needed. */
static void on_connection(int listener, short what, void *context)
{
	struct netns_handle *netns = context;
	int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	bool ipv6 = netns->listeners[true] && event_get_fd(netns->listeners[true]) == listener;

	(void)what;
	if (fd >= 0)
		netns->manager->namespaces->callbacks.accepted(netns, fd);
	else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM)
		close_event(TAKE(netns->listeners[ipv6]));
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
	const struct netns_user *user;

	table_foreach(&netns->users, user)
		table_remove(&user->sandbox->namespaces, &netns->cookie, sizeof(netns->cookie));
	table_clear(&netns->users, free);
	if (netns != all->host)
		TAILQ_REMOVE(&all->by_use, netns, by_use);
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

static void mark_used(struct netns_handle *netns)
{
	struct netns_table *all = netns->manager->namespaces;

	TAILQ_REMOVE(&all->by_use, netns, by_use);
	TAILQ_INSERT_TAIL(&all->by_use, netns, by_use);
}

size_t netns_handles_limit(void)
{
	return FEW_HANDLES + (size_t)getdtablesize() / 2 / DESCRIPTORS_PER_HANDLE;
}

static bool is_dispensable(const struct netns_handle *netns)
{
	const struct netns_user *user;

	table_foreach(&netns->users, user)
		if (user->sandbox->namespaces.count <= FEW_HANDLES)
			return false;
	return true;
}

/* Handles that are passed over go last, so that the next search does not meet them again. */
static struct netns_handle *choose_victim(struct netns_table *all)
{
	struct netns_handle *oldest = NULL;

	for (size_t left = all->by_cookie.count - 1; left > 0; left--) {
		struct netns_handle *netns = TAILQ_FIRST(&all->by_use);

		if (!netns->pinned && is_dispensable(netns))
			return netns;
		if (!netns->pinned && !oldest)
			oldest = netns;
		mark_used(netns);
	}
	return oldest;
}

static int make_room(struct netns_table *all)
{
	if (all->by_cookie.count < netns_handles_limit())
		return 0;

	struct netns_handle *victim = choose_victim(all);
	const struct netns_user *user;

	if (!victim)
		return -EMFILE;
	table_foreach(&victim->users, user)
		overload_note(user->sandbox, OVERLOAD_NAMESPACES);
	close_handle(victim);
	return 0;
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
	result = make_room(manager->namespaces);
	if (result)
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
	if (manager->namespaces->host)
		TAILQ_INSERT_TAIL(&manager->namespaces->by_use, netns, by_use);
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

/* Without a listener only DNS over TCP and the gateway wait, so each use of the handle just tries
 * again. */
static void start_listeners(struct netns_handle *netns)
{
	for (int ipv6 = 0; ipv6 < 2; ipv6++)
		if (!netns->listeners[ipv6])
			listen_on_loopback(netns, ipv6);
}

static struct netns_user *user_of(const struct netns_handle *netns, const struct sandbox *sandbox)
{
	return table_get(&netns->users, &sandbox->subject.id, sizeof(sandbox->subject.id));
}

/* The rescan that this schedules starts the namespace's link monitor. */
static struct netns_user *add_user(struct netns_handle *netns, __u32 id)
{
	struct netns_user *user = xalloc(sizeof(*user));

	user->sandbox = sandbox_by_id(netns->manager, id);
	table_put(&netns->users, &id, sizeof(id), user);
	table_put(&user->sandbox->namespaces, &netns->cookie, sizeof(netns->cookie), netns);
	worklist_add(user->sandbox, DUE_RESCAN);
	return user;
}

/* A handle that is left with no user goes first, where the closer finds it. */
static void remove_user(struct netns_handle *netns, struct sandbox *sandbox)
{
	struct netns_table *all = netns->manager->namespaces;

	table_remove(&sandbox->namespaces, &netns->cookie, sizeof(netns->cookie));
	free(table_remove(&netns->users, &sandbox->subject.id, sizeof(sandbox->subject.id)));
	if (netns->users.count)
		return;
	TAILQ_REMOVE(&all->by_use, netns, by_use);
	TAILQ_INSERT_HEAD(&all->by_use, netns, by_use);
}

/* Succeeds with NULL if the thread has exited. */
static int netns_of_thread(const struct sandbox *sandbox, pid_t thread, struct netns_handle **out)
{
	int result = find_or_open(sandbox->manager, thread, out);
	struct netns_handle *netns = *out;

	if (!netns || netns == netns_host(sandbox->manager))
		return result;

	struct netns_user *user = user_of(netns, sandbox) ?: add_user(netns, sandbox->subject.id);

	user->last_tid = thread;
	start_listeners(netns);
	return 0;
}

static bool check_first(void *context);

int netns_handles_start(struct sandbox_manager *manager, const struct netns_callbacks *callbacks,
                        struct error *error)
{
	struct netns_table *all = manager->namespaces = xalloc(sizeof(*all));
	__u16 *port = &manager->kernel->settings()->resolver_port;
	struct netns_handle *host;

	TAILQ_INIT(&all->by_use);
	all->closer = task_new(manager->loop, manager->now, check_first, all);

	int result = find_or_open(manager, getpid(), &host);

	all->host = host;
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
	task_free(all->closer);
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
	struct socket_query query = { .protocol = request->kind == REQUEST_QUERY ? IPPROTO_UDP
		                                                                 : IPPROTO_TCP,
		                      .states = ~(1U << TCP_TIME_WAIT) };
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	if (netns->cookie == request->netns)
		search->found = netns;
	if (!request->netns)
		netns->manager->kernel->sockets_list(netns->diag, &query, &entries, &count);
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

	if (start < searches->throttle.not_before)
		return NULL;
	netns_each(sandbox, holds_socket, &search);
	throttle_charge(&searches->throttle, start, sandbox_now(sandbox));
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
	__u64 cookie = remembered ? sandbox->searches.netns : request->netns;
	struct netns_handle *netns = netns_by_cookie(manager, cookie);

	if (netns != netns_host(manager) && !(netns && user_of(netns, sandbox)) &&
	    request->process.tid) {
		netns_of_thread(sandbox, request->process.tid, &netns);
		netns = netns_by_cookie(manager, cookie);
	}
	netns = netns ?: search_for(sandbox, request);
	if (netns && (request->kind == REQUEST_LISTEN || !netns->listeners[false]))
		start_listeners(netns);
	if (netns && netns != netns_host(manager))
		mark_used(netns);
	return netns;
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

static int note_thread(pid_t thread, void *context)
{
	const struct sandbox *sandbox = context;
	ino_t inode;
	int result = netns_inode_of(thread, &inode);
	const struct netns_handle *netns = by_inode(sandbox->manager, inode);
	struct netns_user *user = netns ? user_of(netns, sandbox) : NULL;

	if (user)
		user->last_tid = thread;
	return result;
}

/* One pass over the threads serves all the sandbox's handles. After an error they stay open, since
 * their link monitors may still be needed. */
static void release_vacated(struct sandbox *sandbox)
{
	struct netns_handle *netns;

	table_foreach(&sandbox->namespaces, netns)
		user_of(netns, sandbox)->last_tid = 0;
	if (sandbox_each_thread(sandbox, note_thread, sandbox))
		return;
	table_foreach(&sandbox->namespaces, netns)
		if (!user_of(netns, sandbox)->last_tid)
			remove_user(netns, sandbox);
}

/* A user whose last thread has left, or NULL. */
static struct sandbox *find_leaver(const struct netns_handle *netns)
{
	const struct netns_user *user;

	table_foreach(&netns->users, user)
		if (!user->last_tid || !netns_has_thread(netns->inode, user->last_tid))
			return user->sandbox;
	return NULL;
}

/* One step of the closer. Closing takes long enough that hundreds at once would stall the loop. */
static bool check_first(void *context)
{
	struct netns_table *all = context;
	struct netns_handle *netns = TAILQ_FIRST(&all->by_use);

	if (netns && !netns->users.count) {
		close_handle(netns);
		return true;
	}
	if (!netns || !all->checks_left)
		return false;

	struct sandbox *leaver = find_leaver(netns);

	all->checks_left--;
	mark_used(netns);
	if (leaver)
		release_vacated(leaver);
	return true;
}

void netns_close_unused(struct sandbox_manager *manager)
{
	struct netns_table *all = manager->namespaces;

	all->checks_left =
		all->by_cookie.count < CHECKS_PER_CALL ? all->by_cookie.count : CHECKS_PER_CALL;
	task_run(all->closer);
}

void netns_release_all(struct sandbox *sandbox)
{
	struct netns_handle *netns;

	table_foreach(&sandbox->namespaces, netns) {
		remove_user(netns, sandbox);
		task_schedule(netns->manager->namespaces->closer);
	}
	table_clear(&sandbox->namespaces, NULL);
}
