#include "sandbox/lookup/requests.h"

#include <errno.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/audit/overload.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/targets/link_events.h"
#include "sandbox/targets/link_steering.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/netns_handles.h"
#include "shared/portable.h"
#include "util/file.h"
#include "util/net.h"
#include "util/wire.h"

#define MAX_ANSWER 4096

/* By this age, a client has sent a saved query again or has given up. */
#define MAX_SAVED_AGE (10 * SECOND)
#define MAX_SAVED_SIZE (64 << 20)

/* The file of saved queries is an array of these. Like the ring's records, they are read by later
 * versions too. */
struct saved_query {
	__u64 asked;
	struct request request;
};
ASSERT_SIZE(struct saved_query, 648);

/* A query that waits for its answer. It holds ids, since a namespace or a link may go meanwhile. */
struct pending_query {
	struct saved_query saved;
	struct sandbox_manager *manager;
	__u64 netns; /* the cookie of a socket's namespace */
	TAILQ_ENTRY(pending_query) link;
};

struct requests {
	struct ring_reader *queries, *others;
	TAILQ_HEAD(, pending_query) pending;
};

static void count_latency(struct sandbox_statistics *statistics, __u64 latency)
{
	int bucket = 0;

	while (bucket < LATENCY_BUCKETS && latency > latency_bound(bucket))
		bucket++;
	statistics->latencies[bucket]++;
	statistics->latency_sum += latency;
}

static void send_answer(const __u8 *message, size_t size, void *context)
{
	AUTO_FREE struct pending_query *query = context;
	const struct request *request = &query->saved.request;
	struct sandbox_manager *manager = query->manager;
	struct sandbox *sandbox = sandbox_by_id(manager, request->sandbox);
	struct netns_handle *netns = netns_by_cookie(manager, query->netns);
	__u8 packet[WIRE_HEADROOM + MAX_ANSWER];

	TAILQ_REMOVE(&manager->requests->pending, query, link);
	if (!sandbox || !size || size > MAX_ANSWER)
		return;
	count_latency(&manager->statistics, sandbox_now(sandbox) - query->saved.asked);
	event_builder_note_answer(sandbox, message, size);
	size = wire_datagram(packet, &request->remote, &request->local, message, size);
	if (request->link)
		link_inject(sandbox, request->link, &request->ethernet, packet, size);
	else if (netns || (netns = netns_of_request(sandbox, request)))
		netns_inject(netns, &request->local.address, packet, size);
}

static void answer_query(const struct sandbox *sandbox, const struct netns_handle *netns,
                         const struct request *request)
{
	struct dns_asker asker = { .sandbox = request->sandbox,
		                   .process = request->process,
		                   .on_link = request->link };
	struct pending_query *query = xrealloc(NULL, sizeof(*query));

	query->saved.asked = sandbox_now(sandbox);
	query->saved.request = *request;
	query->manager = sandbox->manager;
	query->netns = netns ? netns->cookie : 0;
	TAILQ_INSERT_TAIL(&sandbox->manager->requests->pending, query, link);
	lookups_datagram(sandbox->manager, &asker, request->query, request->size, send_answer,
	                 query);
}

static void abort_connection(const struct netns_handle *netns, const struct request *request)
{
	struct socket_id id = { .local = request->local,
		                .remote = request->remote,
		                .cookie = request->socket,
		                .device = request->device,
		                .protocol = IPPROTO_TCP };

	netns->manager->kernel->sockets_abort(netns->diag, &id);
}

/* It goes to ::1, since the packet may claim any source. */
static void reject_locally(struct netns_handle *netns, const struct request *request)
{
	static const struct address loopback = { .bytes[15] = 1 };
	__u8 packet[WIRE_HEADROOM + MAX_QUERY];

	netns_inject(netns, &loopback, packet,
	             wire_prohibited(packet, &loopback, &loopback, request->query, request->size));
}

/* A look-up comes before a connection, which then need not wait for its way to the gateway. */
static void serve_link(struct sandbox *sandbox, const struct request *request)
{
	__u8 packet[WIRE_HEADROOM + MAX_QUERY];

	if (request->kind != REQUEST_REJECT)
		link_steering_open(sandbox, request->link);
	if (request->kind == REQUEST_QUERY)
		answer_query(sandbox, NULL, request);
	else if (request->kind == REQUEST_REJECT)
		link_inject(sandbox, request->link, &request->ethernet, packet,
		            wire_prohibited(packet, &request->remote.address,
		                            &request->local.address, request->query,
		                            request->size));
}

/* Opening the namespace's handle is all that REQUEST_LISTEN needs. */
static void serve_socket(struct sandbox *sandbox, const struct request *request)
{
	struct netns_handle *netns = netns_of_request(sandbox, request);

	if (netns && request->kind == REQUEST_QUERY)
		answer_query(sandbox, netns, request);
	else if (request->kind == REQUEST_QUERY)
		overload_drop_lookup(sandbox);
	else if (netns && request->kind == REQUEST_ABORT)
		abort_connection(netns, request);
	else if (netns && request->kind == REQUEST_REJECT)
		reject_locally(netns, request);
}

static void serve(struct sandbox_manager *manager, const struct request *request)
{
	struct sandbox *sandbox = sandbox_by_id(manager, request->sandbox);

	if (sandbox && request->link)
		serve_link(sandbox, request);
	else if (sandbox)
		serve_socket(sandbox, request);
}

static void on_query(const void *record, void *context)
{
	struct sandbox_manager *manager = context;
	const struct request *request = record;
	struct slot *slot = manager->kernel->slot(request->slot);

	if (slot->sandbox == request->sandbox)
		__atomic_sub_fetch(&slot->queries, 1, __ATOMIC_RELAXED);
	serve(manager, request);
}

/* The programs of layout 1 put their queries into this ring too. */
static void on_other_request(const void *record, void *context)
{
	struct sandbox_manager *manager = context;
	const struct request *request = record;
	struct slot *slot = manager->kernel->slot(request->slot);

	if (slot->sandbox == request->sandbox)
		__atomic_sub_fetch(&slot->requests, 1, __ATOMIC_RELAXED);
	serve(manager, request);
}

/* Only a connection that the hooks sent here is served. */
static void on_accepted(const struct netns_handle *netns, int fd)
{
	struct sandbox_manager *manager = netns->manager;
	struct steered_key key = { .from.netns = netns->cookie };
	struct endpoint *from = &key.from.client;
	AUTO_CLOSE int stream = fd;
	struct dns_client client;
	union socket_address peer;
	struct steered steered;
	bool known = !getpeername(stream, &peer.any, &(socklen_t){ sizeof(peer) }) &&
	             address_from_socket(&peer.any, &from->address, &from->port);

	if (known && !manager->kernel->sockets_first_sequence(stream, &key.sequence) &&
	    !manager->kernel->map_take(MAP_STEERED, &key, &steered)) {
		manager->on_steered(manager, &steered, netns == netns_host(manager),
		                    take_fd(&stream));
	} else if (known && !manager->kernel->map_take(MAP_DNS_CLIENTS, &key.from, &client)) {
		sandbox_count_accepted(sandbox_by_id(manager, client.sandbox));
		lookups_stream(
			manager,
			&(struct dns_asker){ .sandbox = client.sandbox, .process = client.process },
			take_fd(&stream));
	} else if (known) {
		manager->statistics.lookups_dropped++; /* its entry may have been evicted */
	}
}

int requests_start(struct sandbox_manager *manager, struct error *error)
{
	static const struct netns_callbacks callbacks = { on_accepted, link_events_on_change };
	struct requests *requests = manager->requests = xalloc(sizeof(*requests));
	int result =
		manager->kernel->ring_open(manager->loop, MAP_QUERIES, on_query, manager,
	                                   &requests->queries)
			?: manager->kernel->ring_open(manager->loop, MAP_REQUESTS, on_other_request,
	                                              manager, &requests->others);

	TAILQ_INIT(&requests->pending);
	if (result)
		return fail(error, -result, "cannot read the kernel's requests: %m");
	return netns_handles_start(manager, &callbacks, error);
}

void requests_stop(struct sandbox_manager *manager)
{
	if (manager->requests) {
		manager->kernel->ring_close(manager->requests->queries);
		manager->kernel->ring_close(manager->requests->others);
	}
	free(TAKE(manager->requests));
	netns_handles_stop(manager);
}

bool requests_are_waiting(const struct sandbox *sandbox)
{
	return READ_ONCE(sandbox->slot->queries) > 0 || READ_ONCE(sandbox->slot->requests) > 0;
}

static char *saved_path(const struct sandbox_manager *manager)
{
	return xasprintf("%s/queries.saved", manager->tables.folder);
}

void requests_save(const struct sandbox_manager *manager)
{
	AUTO_FREE struct saved_query *saved = NULL;
	const struct pending_query *query;
	size_t count = 0;

	if (!manager->requests || TAILQ_EMPTY(&manager->requests->pending))
		return;
	TAILQ_FOREACH(query, &manager->requests->pending, link)
		*APPEND(saved, count) = query->saved;

	AUTO_FREE char *path = saved_path(manager);
	int result = file_replace(path, saved, count * sizeof(*saved));

	if (result)
		complain("cannot write %s: %s; %zu look-ups will have to be sent again", path,
		         strerror(-result), count);
}

void requests_restore(struct sandbox_manager *manager)
{
	AUTO_FREE char *path = saved_path(manager), *content = NULL;
	struct saved_query saved;
	size_t size = 0;
	int result = file_read(path, MAX_SAVED_SIZE, &content, &size);

	if (result == -ENOENT)
		return;
	if (result)
		complain("cannot read %s: %s; its look-ups will have to be sent again", path,
		         strerror(-result));
	unlink(path);
	for (size_t at = 0; !result && at + sizeof(saved) <= size; at += sizeof(saved)) {
		memcpy(&saved, content + at, sizeof(saved));
		if (saved.request.kind == REQUEST_QUERY && saved.request.size <= MAX_QUERY &&
		    manager->now() - saved.asked < MAX_SAVED_AGE)
			serve(manager, &saved.request);
	}
}

/* The hooks drop a SYN while no daemon listens on the port, so the client sends it again, and the
 * next daemon listens there. Closing the listeners instead would reset what is in their backlog. */
void requests_divert_streams(const struct sandbox_manager *manager)
{
	manager->kernel->settings()->resolver_port ^= 1;
}
