#include "sandbox/lookup/requests.h"

#include "sandbox/audit/event_builder.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/netns_handles.h"
#include "util/net.h"
#include "util/wire.h"

#define MAX_ANSWER 4096

/* Where an answer goes. It holds ids, since a namespace or a link may go before the answer comes.
 */
struct return_path {
	struct sandbox_manager *manager;
	__u32 sandbox;
	__u32 link; /* zero for a socket, and then `netns` is the cookie of its namespace */
	__u64 netns;
	struct ethernet_addresses ethernet;
	struct endpoint server, client;
	__u64 asked;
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
	AUTO_FREE struct return_path *path = context;
	struct sandbox *sandbox = sandbox_by_id(path->manager, path->sandbox);
	struct netns_handle *netns = netns_by_cookie(path->manager, path->netns);
	__u8 packet[WIRE_HEADROOM + MAX_ANSWER];

	if (!sandbox || !size || size > MAX_ANSWER)
		return;
	count_latency(&path->manager->statistics, sandbox_now(sandbox) - path->asked);
	event_builder_note_answer(sandbox, message, size);
	size = wire_datagram(packet, &path->server, &path->client, message, size);
	if (path->link)
		link_inject(sandbox, path->link, &path->ethernet, packet, size);
	else if (netns)
		netns_inject(netns, &path->client.address, packet, size);
}

static void answer_query(const struct sandbox *sandbox, const struct netns_handle *netns,
                         const struct request *request)
{
	struct dns_asker asker = { .sandbox = request->sandbox,
		                   .process = request->process,
		                   .on_link = request->link };
	struct return_path path = { .manager = sandbox->manager,
		                    .sandbox = request->sandbox,
		                    .link = request->link,
		                    .netns = netns ? netns->cookie : 0,
		                    .ethernet = request->ethernet,
		                    .server = request->remote,
		                    .client = request->local,
		                    .asked = sandbox_now(sandbox) };

	lookups_datagram(sandbox->manager, &asker, request->query, request->size, send_answer,
	                 xmemdup(&path, sizeof(path)));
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

static void serve_link(const struct sandbox *sandbox, const struct request *request)
{
	__u8 packet[WIRE_HEADROOM + MAX_QUERY];

	if (request->kind == REQUEST_QUERY)
		answer_query(sandbox, NULL, request);
	else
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
	else if (netns && request->kind == REQUEST_ABORT)
		abort_connection(netns, request);
	else if (netns && request->kind == REQUEST_REJECT)
		reject_locally(netns, request);
}

static void on_request(const void *record, void *context)
{
	struct sandbox_manager *manager = context;
	const struct request *request = record;
	struct slot *slot = manager->kernel->slot(request->slot);
	struct sandbox *sandbox = sandbox_by_id(manager, request->sandbox);

	if (slot->sandbox == request->sandbox)
		__atomic_sub_fetch(&slot->requests, 1, __ATOMIC_RELAXED);
	if (sandbox && request->link)
		serve_link(sandbox, request);
	else if (sandbox)
		serve_socket(sandbox, request);
}

/* Only a connection that the hooks sent here is served. */
static void on_accepted(const struct netns_handle *netns, int fd)
{
	AUTO_CLOSE int stream = fd;
	struct dns_client_key key = { .netns = netns->cookie };
	struct dns_client client;
	union socket_address peer;

	if (getpeername(stream, &peer.any, &(socklen_t){ sizeof(peer) }) ||
	    !address_from_socket(&peer.any, &key.client.address, &key.client.port) ||
	    netns->manager->kernel->map_take(MAP_DNS_CLIENTS, &key, &client))
		return;
	lookups_stream(netns->manager,
	               &(struct dns_asker){ .sandbox = client.sandbox, .process = client.process },
	               take_fd(&stream));
}

int requests_start(struct sandbox_manager *manager, struct error *error)
{
	static const struct netns_callbacks callbacks = { on_accepted, discovery_on_link_change };
	int result = manager->kernel->ring_open(manager->loop, MAP_REQUESTS, on_request, manager,
	                                        &manager->requests);

	if (result)
		return fail(error, -result, "cannot read the kernel's requests: %m");
	return netns_handles_start(manager, &callbacks, error);
}

void requests_stop(struct sandbox_manager *manager)
{
	manager->kernel->ring_close(TAKE(manager->requests));
	netns_handles_stop(manager);
	discovery_stop(manager);
}

void requests_drain(struct sandbox_manager *manager)
{
	manager->kernel->ring_drain(manager->requests);
}
