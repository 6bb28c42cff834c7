#include "support/dns_rig.h"

#include <poll.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "policy/words.h"
#include "util/text.h"

struct rig rig;

static struct dns_name_policy terms(void *context, __u32 sandbox, const char *name)
{
	bool listed = !strcmp(name, "ok.test") || text_ends_with(name, ".ok.test");

	(void)context, (void)sandbox;
	return (struct dns_name_policy){ .access = listed ? rig.listed : rig.unlisted,
		                         .unfiltered = rig.unlisted == DNS_AUDITED,
		                         .stand_in = rig.stand_in,
		                         .upstreams = rig.policy_upstream,
		                         .upstream_count = rig.policy_upstream != NULL };
}

static void denied(void *context, const struct dns_asker *asker, const char *name, bool noise)
{
	size_t used = strlen(rig.denied);

	(void)context;
	assert_int_equal(asker->process.pid, rig.asker.process.pid);
	snprintf(rig.denied + used, sizeof(rig.denied) - used, noise ? "(%s) " : "%s ", name);
	rig.denied_count++;
}

static void withheld(void *context, const struct dns_asker *asker, const char *asked,
                     const char *target, __u32 service, bool noise)
{
	size_t used = strlen(rig.withheld);

	(void)context, (void)asker, (void)asked;
	snprintf(rig.withheld + used, sizeof(rig.withheld) - used,
	         noise ? "(%s:%u/%s) " : "%s:%u/%s ", target, SERVICE_PORT(service),
	         proto_word(service).text);
}

static int resolved(void *context, const struct dns_asker *asker, const char *name,
                    struct address *addresses, size_t *count, __u32 ttl)
{
	size_t used = strlen(rig.resolved), kept = 0;

	(void)context, (void)asker, (void)ttl;
	snprintf(rig.resolved + used, sizeof(rig.resolved) - used, "%s=%zu ", name, *count);
	for (size_t i = 0; i < *count; i++)
		if (!address_is_ipv4(&addresses[i]) || addresses[i].bytes[12] != 10)
			addresses[kept++] = addresses[i];
	*count = kept;
	return rig.resolved_result;
}

static void count_forwarded(__u32 sandbox, size_t size)
{
	(void)sandbox;
	rig.forwarded_count++;
	rig.forwarded_size += size;
}

static void hosts_changed(void *context)
{
	(void)context;
	rig.hosts_changes++;
}

static const struct dns_gate gate = { .terms = terms,
	                              .denied = denied,
	                              .withheld = withheld,
	                              .resolved = resolved,
	                              .hosts_changed = hosts_changed };

static void decide(const struct dns_asker *asker, const char *name, bool report,
                   struct dns_decision *decision)
{
	dns_decide(&rig.decider, asker, name, report, decision);
}

static int open_addresses(const struct dns_asker *asker, const char *name,
                          struct address *addresses, size_t *count, __u32 ttl)
{
	return dns_decider_open(&rig.decider, asker, name, addresses, count, ttl);
}

static int connect_to(const struct dns_endpoint *server, int type)
{
	return dns_decider_connect(&rig.decider, server, type);
}

static void note_withheld(const struct dns_asker *asker, const char *name, const char *target,
                          __u16 port)
{
	dns_decider_withheld(&rig.decider, asker, name, target, port);
}

static void count_shortened(const struct dns_asker *asker, const char *name)
{
	(void)asker, (void)name;
	rig.shortened_count++;
}

static void count_shed(const struct dns_asker *asker)
{
	(void)asker;
	rig.shed_count++;
}

/* False if the port that TCP was given is taken for UDP. */
static bool bind_upstream(struct fake_upstream *upstream)
{
	union socket_address bound;

	assert_true(address_parse("127.0.0.1", &upstream->server.address));

	socklen_t size = address_to_socket(&upstream->server.address, 0, &bound);
	AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM, 0);
	AUTO_CLOSE int datagrams = socket(AF_INET, SOCK_DGRAM, 0);

	assert_int_equal(bind(listener, &bound.any, size), 0);
	assert_int_equal(listen(listener, 8), 0);
	assert_int_equal(getsockname(listener, &bound.any, &size), 0);
	setsockopt(datagrams, SOL_SOCKET, SO_RCVBUF, &(int){ 1 << 20 }, sizeof(int));
	if (bind(datagrams, &bound.any, size) < 0)
		return false;
	upstream->server.port = ntohs(bound.ipv4.sin_port);
	upstream->listener = take_fd(&listener);
	upstream->datagrams = take_fd(&datagrams);
	return true;
}

static void open_upstream(struct fake_upstream *upstream)
{
	for (int ports = 0; !bind_upstream(upstream); ports++)
		assert_true(ports < 100);
}

static void close_upstream(struct fake_upstream *upstream)
{
	release_fd(&upstream->datagrams);
	release_fd(&upstream->listener);
}

void rig_write(const char *path, const char *text)
{
	AUTO_FCLOSE FILE *file = fopen(path, "w");

	assert_true(file && fputs(text, file) >= 0);
}

const char *rig_resolv_conf(const struct fake_upstream *upstream)
{
	static char text[128];

	snprintf(text, sizeof(text), "nameserver [127.0.0.1]:%u\nsearch a.test b.test\n",
	         upstream->server.port);
	return text;
}

int rig_setup(void **state)
{
	static const struct dns_daemon_ops daemon = {
		decide,          open_addresses, connect_to, count_forwarded, NULL, note_withheld,
		count_shortened, count_shed,     NULL
	};
	struct error error;

	(void)state;
	signal(SIGPIPE, SIG_IGN);
	rig = (struct rig){ .loop = event_base_new(),
		            .directory = "/tmp/postern-dns-XXXXXX",
		            .asker = { .sandbox = 1, .process.pid = 4711 },
		            .listed = DNS_ALLOWED,
		            .unlisted = DNS_DENIED };
	assert_non_null(mkdtemp(rig.directory));
	rig.resolv_conf = xasprintf("%s/resolv.conf", rig.directory);
	rig.hosts = xasprintf("%s/hosts", rig.directory);
	open_upstream(&rig.upstream);
	open_upstream(&rig.other);
	rig_write(rig.resolv_conf, rig_resolv_conf(&rig.upstream));
	rig_write(rig.hosts, "192.0.2.9 host.ok.test unlisted.test\n");
	dns_decider_start(&rig.decider, rig.loop, &gate,
	                  &(struct dns_files){ rig.resolv_conf, rig.hosts });
	return dns_responder_start(&rig.responder, rig.loop, &daemon, &error);
}

int rig_teardown(void **state)
{
	(void)state;
	dns_responder_stop(&rig.responder);
	dns_decider_stop(&rig.decider);
	event_base_free(rig.loop);
	close_upstream(&rig.upstream);
	close_upstream(&rig.other);
	unlink(rig.resolv_conf);
	unlink(rig.hosts);
	free(rig.resolv_conf);
	free(rig.hosts);
	return rmdir(rig.directory);
}

void rig_step(void)
{
	event_base_loop(rig.loop, EVLOOP_NONBLOCK);
	usleep(100);
}

void rig_forget(__u32 sandbox)
{
	dns_responder_forget(&rig.responder, sandbox);
	dns_denials_forget(&rig.decider.denials, sandbox);
}

static void on_reply(const __u8 *message, size_t size, void *context)
{
	struct call *call = context;

	assert_int_equal(++call->replies, 1);
	if (size)
		packet_put(&call->reply, message, size);
}

void rig_send(struct call *call, const struct packet *query)
{
	/* A copy of the exact size, so that ASan sees a read past its end or after the call. */
	AUTO_FREE __u8 *copy = xmemdup(query->bytes, query->size);

	call->replies = 0;
	call->reply.size = 0;
	dns_responder_datagram(&rig.responder, &rig.asker, copy, query->size, on_reply, call);
}

void rig_ask(struct call *call, const char *name, int type)
{
	struct packet query = packet_query(name, type);

	rig_send(call, &query);
}

const char *rig_await(const struct call *call)
{
	RIG_UNTIL(call->replies);
	return packet_summary(&call->reply);
}

const char *rig_at_once(const char *name, int type)
{
	static struct call call;

	rig_ask(&call, name, type);
	assert_int_equal(call.replies, 1);
	return packet_summary(&call.reply);
}

bool rig_readable(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) == 1;
}

struct arrival rig_arrival(const struct fake_upstream *upstream)
{
	struct arrival arrival = { .at = upstream };

	RIG_UNTIL(rig_readable(upstream->datagrams));
	arrival.query.size =
		recvfrom(upstream->datagrams, arrival.query.bytes, sizeof(arrival.query.bytes), 0,
	                 &arrival.from.any, &(socklen_t){ sizeof(arrival.from) });
	return arrival;
}

void rig_respond(const struct arrival *arrival, const struct packet *response)
{
	assert_int_equal(sendto(arrival->at->datagrams, response->bytes, response->size, 0,
	                        &arrival->from.any, sizeof(arrival->from.ipv4)),
	                 response->size);
}

void rig_respond_address(const struct arrival *arrival, const char *address)
{
	struct packet response = packet_response(&arrival->query, ns_r_noerror);
	ns_rr question = packet_record(&response, ns_s_qd, 0);

	packet_add_address(&response, question.name, 60, address);
	rig_respond(arrival, &response);
}

void rig_stream_write(int fd, const struct packet *packet)
{
	struct packet frame = { .size = NS_INT16SZ };

	ns_put16(packet->size, frame.bytes);
	packet_put(&frame, packet->bytes, packet->size);
	assert_int_equal(write(fd, frame.bytes, frame.size), frame.size);
}

static bool read_exactly(int fd, __u8 *bytes, size_t size)
{
	for (ssize_t got; size; bytes += got, size -= got) {
		RIG_UNTIL(rig_readable(fd));
		got = read(fd, bytes, size);
		if (got <= 0)
			return false;
	}
	return true;
}

struct packet rig_stream_read(int fd)
{
	struct packet packet = { 0 };

	if (read_exactly(fd, packet.bytes, NS_INT16SZ)) {
		packet.size = ns_get16(packet.bytes);
		assert_true(packet.size <= sizeof(packet.bytes));
		assert_true(read_exactly(fd, packet.bytes, packet.size));
	}
	return packet;
}
