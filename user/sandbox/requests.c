#include "sandbox/requests.h"

#include <netinet/icmp6.h>

#include "kernel/netns.h"
#include "kernel/ring.h"
#include "kernel/sockets.h"
#include "sandbox/ledger.h"
#include "sandbox/lookups.h"
#include "sandbox/sites.h"
#include "sandbox/statistics.h"
#include "util/clock.h"
#include "util/net.h"

static struct reader *reader;

/* A site may close before the answer comes. */
struct return_path {
	__u64 site;
	struct endpoint server, client;
	__u32 sandbox;
	__u64 asked;
};

static void send_answer(const __u8 *message, size_t size, void *context)
{
	AUTO_FREE struct return_path *path = context;
	struct site *site = site_by_cookie(path->site);

	statistics_add_latency(clock_now() - path->asked);
	ledger_note_answer(sandbox_by_id(path->sandbox), message, size);
	if (site && size)
		site_inject(site, &path->server, &path->client, message, size);
}

static void answer_query(const struct site *site, const struct request *request)
{
	struct dns_asker asker = { .sandbox = request->sandbox, .process = request->process };
	struct return_path path = { site->cookie, request->remote, request->local, request->sandbox,
		                    clock_now() };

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
static void reject_packet(const struct site *site, const struct request *request)
{
	AUTO_CLOSE int raw = netns_socket(site->netns, AF_INET6, SOCK_RAW, IPPROTO_ICMPV6);
	struct sockaddr_in6 loopback = { .sin6_family = AF_INET6, .sin6_addr = in6addr_loopback };
	struct icmp6_hdr header = { .icmp6_type = ICMP6_DST_UNREACH,
		                    .icmp6_code = ICMP6_DST_UNREACH_ADMIN };
	struct iovec parts[] = { { &header, sizeof(header) },
		                 { (void *)request->query, request->size } };

	sendmsg(raw,
	        &(struct msghdr){ .msg_name = &loopback,
	                          .msg_namelen = sizeof(loopback),
	                          .msg_iov = parts,
	                          .msg_iovlen = ARRAY_SIZE(parts) },
	        0);
}

static void on_request(const void *record)
{
	const struct request *request = record;
	struct slot *slot = kernel_slot(request->slot);
	const struct sandbox *sandbox = sandbox_by_id(request->sandbox);

	if (slot->sandbox == request->sandbox)
		__atomic_sub_fetch(&slot->requests, 1, __ATOMIC_RELAXED);

	/* Opening the site is all that REQUEST_LISTEN needs. */
	const struct site *site = sandbox ? site_of_request(sandbox, request) : NULL;

	if (site && request->kind == REQUEST_QUERY)
		answer_query(site, request);
	else if (site && request->kind == REQUEST_ABORT)
		abort_connection(site, request);
	else if (site && request->kind == REQUEST_REJECT)
		reject_packet(site, request);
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
	return sites_start(on_accepted, error);
}

void requests_stop(void)
{
	ring_close(TAKE(reader));
	sites_stop();
}

void requests_drain(void)
{
	ring_drain(reader);
}
