#include "sandbox/lookup/requests.h"

#include "kernel/ring.h"
#include "kernel/sockets.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/statistics.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/netns_handles.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/wire.h"

static struct reader *reader;

#define MAX_ANSWER 4096

/* By numbers, since a site or a link may go before the answer comes. */
struct return_path {
	__u32 sandbox;
	__u32 link; /* or zero, and then there is a site */
	__u64 site;
	struct ethernet_addresses ethernet;
	struct endpoint server, client;
	__u64 asked;
};

static void send_answer(const __u8 *message, size_t size, void *context)
{
	AUTO_FREE struct return_path *path = context;
	struct sandbox *sandbox = sandbox_by_id(path->sandbox);
	struct site *site = site_by_cookie(path->site);
	__u8 packet[WIRE_HEADROOM + MAX_ANSWER];

	if (!sandbox || !size || size > MAX_ANSWER)
		return;
	statistics_add_latency(clock_now() - path->asked);
	ledger_note_answer(sandbox, message, size);
	size = wire_datagram(packet, &path->server, &path->client, message, size);
	if (path->link)
		link_inject(sandbox, path->link, &path->ethernet, packet, size);
	else if (site)
		site_inject(site, &path->client.address, packet, size);
}

static void answer_query(const struct site *site, const struct request *request)
{
	struct dns_asker asker = { .sandbox = request->sandbox,
		                   .process = request->process,
		                   .on_link = request->link };
	struct return_path path = { .sandbox = request->sandbox,
		                    .link = request->link,
		                    .site = site ? site->cookie : 0,
		                    .ethernet = request->ethernet,
		                    .server = request->remote,
		                    .client = request->local,
		                    .asked = clock_now() };

	dns_service_datagram(lookups_service(), &asker, request->query, request->size, send_answer,
	                     xmemdup(&path, sizeof(path)));
}

static void abort_connection(const struct site *site, const struct request *request)
{
	struct socket_id id = { .local = request->local,
		                .remote = request->remote,
		                .cookie = request->socket,
		                .device = request->device,
		                .protocol = IPPROTO_TCP };

	sockets_abort(site->diag, &id);
}

/* It goes to ::1, since the packet may claim any source. */
static void reject_locally(struct site *site, const struct request *request)
{
	static const struct address loopback = { .bytes[15] = 1 };
	__u8 packet[WIRE_HEADROOM + MAX_QUERY];

	site_inject(site, &loopback, packet,
	            wire_prohibited(packet, &loopback, &loopback, request->query, request->size));
}

static void serve_link(const struct sandbox *sandbox, const struct request *request)
{
	__u8 packet[WIRE_HEADROOM + MAX_QUERY];

	if (request->kind == REQUEST_QUERY)
		answer_query(NULL, request);
	else
		link_inject(sandbox, request->link, &request->ethernet, packet,
		            wire_prohibited(packet, &request->remote.address,
		                            &request->local.address, request->query,
		                            request->size));
}

/* Opening the site is all that REQUEST_LISTEN needs. */
static void serve_socket(struct sandbox *sandbox, const struct request *request)
{
	struct site *site = site_of_request(sandbox, request);

	if (site && request->kind == REQUEST_QUERY)
		answer_query(site, request);
	else if (site && request->kind == REQUEST_ABORT)
		abort_connection(site, request);
	else if (site && request->kind == REQUEST_REJECT)
		reject_locally(site, request);
}

static void on_request(const void *record)
{
	const struct request *request = record;
	struct slot *slot = kernel_slot(request->slot);
	struct sandbox *sandbox = sandbox_by_id(request->sandbox);

	if (slot->sandbox == request->sandbox)
		__atomic_sub_fetch(&slot->requests, 1, __ATOMIC_RELAXED);
	if (sandbox && request->link)
		serve_link(sandbox, request);
	else if (sandbox)
		serve_socket(sandbox, request);
}

/* Only a connection that the hooks sent here is served. */
static void on_accepted(const struct site *site, int fd)
{
	AUTO_CLOSE int stream = fd;
	struct dns_client_key key = { .netns = site->cookie };
	struct dns_client client;
	union socket_address peer;

	if (getpeername(stream, &peer.any, &(socklen_t){ sizeof(peer) }) ||
	    !address_from_socket(&peer.any, &key.client.address, &key.client.port) ||
	    map_take(MAP_DNS_CLIENTS, &key, &client))
		return;
	dns_service_stream(
		lookups_service(),
		&(struct dns_asker){ .sandbox = client.sandbox, .process = client.process },
		take_fd(&stream));
}

int requests_start(struct error *error)
{
	int result = ring_open(sandbox_loop, MAP_REQUESTS, on_request, &reader);

	if (result)
		return fail(error, -result, "cannot read the kernel's requests: %m");
	return sites_start(&(struct site_handlers){ on_accepted, discovery_on_news }, error);
}

void requests_stop(void)
{
	ring_close(TAKE(reader));
	sites_stop();
	discovery_stop();
}

void requests_drain(void)
{
	ring_drain(reader);
}
