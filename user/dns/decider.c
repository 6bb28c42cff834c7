#include "dns/decider.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "dns/watch.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"

/* Longer than a look-up goes on after its last decision. */
#define OFFER_TIME (10 * SECOND)

/* Lets the resolver process connect to a server. */
struct offer {
	struct dns_endpoint server;
	__u64 until;
	int (*open_socket)(void *context, __u64 engine, int type);
	void *context;
};

/* The gate is told from the loop, since a file may be read inside one of the gate's own calls. */
static void notify_later(const struct dns_decider *decider)
{
	if (decider->hosts_notice)
		event_active(decider->hosts_notice, 0, 0);
}

static void on_config_text(char *text, void *context)
{
	struct dns_decider *decider = context;
	const struct dns_gate *gate = &decider->gate;
	char host_name[HOST_NAME_MAX + 1] = "";

	gethostname(host_name, HOST_NAME_MAX);
	dns_config_parse(&decider->config, text, host_name);
	if (gate->search_read &&
	    gate->search_read(gate->context, decider->config.search, decider->config.search_count))
		notify_later(decider);
}

static void on_hosts_text(char *text, void *context)
{
	struct dns_decider *decider = context;

	dns_hosts_parse(&decider->hosts, text);
	notify_later(decider);
}

static void on_hosts_notice(evutil_socket_t fd, short what, void *context)
{
	struct dns_decider *decider = context;

	(void)fd, (void)what;
	decider->gate.hosts_changed(decider->gate.context);
}

void dns_decider_start(struct dns_decider *decider, struct event_base *loop,
                       const struct dns_gate *gate, const struct dns_files *files)
{
	*decider = (struct dns_decider){
		.gate = *gate,
		.denials = { .loop = loop, .gate = &decider->gate, .config = &decider->config },
	};
	decider->config_watch = dns_watch_start(loop, files->resolv_conf, on_config_text, decider);
	decider->hosts_watch = dns_watch_start(loop, files->hosts, on_hosts_text, decider);
	decider->hosts_notice = event_new(loop, -1, 0, on_hosts_notice, decider);
}

void dns_decider_stop(struct dns_decider *decider)
{
	dns_denials_clear(&decider->denials);
	dns_watch_stop(decider->config_watch);
	dns_watch_stop(decider->hosts_watch);
	event_free(decider->hosts_notice);
	dns_config_clear(&decider->config);
	dns_hosts_clear(&decider->hosts);
	table_clear(&decider->offers, free);
}

static void remove_old_offers(struct dns_decider *decider, __u64 now)
{
	struct offer *offer;

	table_foreach(&decider->offers, offer)
		if (offer->until < now)
			free(table_remove(&decider->offers, &offer->server, sizeof(offer->server)));
}

static void offer_servers(struct dns_decider *decider, const struct dns_servers *servers,
                          struct dns_decision *decision)
{
	__u64 now = clock_now();

	decision->engine = servers->engine;
	decision->max_ttl = servers->max_ttl;
	decision->server_count = MIN(servers->count, DNS_MAX_SERVERS);
	for (size_t i = 0; i < decision->server_count; i++) {
		struct dns_endpoint server = { servers->list[i].address, servers->engine,
			                       servers->list[i].port };
		struct offer *offer = table_get(&decider->offers, &server, sizeof(server));

		if (!offer) {
			remove_old_offers(decider, now);
			offer = xalloc(sizeof(*offer));
			table_put(&decider->offers, &server, sizeof(server), offer);
		}
		*offer = (struct offer){ server, now + OFFER_TIME, servers->open_socket,
			                 servers->context };
		decision->servers[i].address = server.address;
		decision->servers[i].port = server.port;
	}
}

static bool may_resolve(enum dns_access access)
{
	return access == DNS_ALLOWED || access == DNS_AUDITED;
}

static void add_hosts(const struct dns_decider *decider, const char *name,
                      struct dns_decision *decision)
{
	const struct dns_host *host = table_get(&decider->hosts, name, strlen(name));

	for (size_t i = 0; host && i < host->count; i++)
		decision->hosts[decision->host_count++] = host->addresses[i];
}

/* A rule may be meant for the address that the hosts file gives to a name under localhost. */
static void decide_locally(const struct dns_decider *decider, const char *name,
                           enum locality locality, bool pod, struct dns_decision *decision)
{
	decision->access = locality == LOCAL_NO_SUCH_NAME ? DNS_DENIED : DNS_ALLOWED;
	decision->local = true;
	if (locality == LOCAL_BY_RULE && !pod)
		add_hosts(decider, name, decision);
	if (decision->host_count)
		return;
	decision->hosts[decision->host_count++] = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	decision->hosts[decision->host_count++] = (struct address){ .words[3] = BE32(1) };
}

void dns_decide(struct dns_decider *decider, const struct dns_asker *asker, const char *name,
                bool report, struct dns_decision *decision)
{
	const struct dns_gate *gate = &decider->gate;
	const char *subject = dns_name_subject(name);
	struct dns_name_policy terms = gate->terms(gate->context, asker->sandbox, subject);
	bool pod = gate->pod_search && gate->pod_search(gate->context, asker->sandbox);

	/* The padding is zeroed too, since the bytes go to the resolver process. */
	memset(decision, 0, offsetof(struct dns_decision, hosts));
	decision->access = terms.access;
	decision->unfiltered = terms.unfiltered;
	if (terms.locality != LOCAL_NONE) {
		decide_locally(decider, name, terms.locality, pod, decision);
		return;
	}
	if (terms.access == DNS_HELD)
		decision->stand_in = terms.stand_in;
	if (may_resolve(terms.access)) {
		struct dns_servers servers = { .list = terms.upstreams,
			                       .count = terms.upstream_count };

		if (!servers.count)
			servers = (struct dns_servers){ .list = decider->config.servers,
				                        .count = decider->config.server_count };
		/* An engine forwards the names that it does not know over the link. Those queries
		 * must not go back to it. */
		if (gate->engine_servers && (pod || !asker->on_link))
			gate->engine_servers(gate->context, asker->sandbox, subject, &servers);
		offer_servers(decider, &servers, decision);
		decision->checks_aliases = pod;
		if (!pod)
			add_hosts(decider, name, decision);
		if (!servers.engine)
			decision->stand_in = terms.stand_in;
		dns_denials_note_attempt(&decider->denials, asker, name);
	}
	if (report && (terms.access == DNS_DENIED || terms.access == DNS_AUDITED))
		dns_denials_report(&decider->denials, asker, name);
}

__u64 dns_decider_generation(const struct dns_decider *decider, __u32 sandbox)
{
	const struct dns_gate *gate = &decider->gate;

	if (!gate->generation || dns_denials_are_held(&decider->denials, sandbox))
		return 0;
	return gate->generation(gate->context, sandbox);
}

int dns_decider_open(struct dns_decider *decider, const struct dns_asker *asker, const char *name,
                     struct address *addresses, size_t *count, __u32 ttl)
{
	const struct dns_gate *gate = &decider->gate;

	if (!*count)
		return 0;

	struct dns_name_policy terms = gate->terms(gate->context, asker->sandbox, name);
	bool is_stand_in =
		terms.access == DNS_HELD && *count == 1 &&
		!memcmp(addresses->bytes, terms.stand_in.bytes, sizeof(addresses->bytes));
	bool opens = terms.locality != LOCAL_LOOPBACK && (may_resolve(terms.access) || is_stand_in);

	if (terms.locality == LOCAL_NO_SUCH_NAME || (terms.locality == LOCAL_NONE && !opens))
		return -EPERM;
	dns_denials_note_answer(&decider->denials, asker, name);
	return opens ? gate->resolved(gate->context, asker, name, addresses, count, ttl) : 0;
}

void dns_decider_withheld(struct dns_decider *decider, const struct dns_asker *asker,
                          const char *name, const char *target, __u16 port)
{
	const struct dns_gate *gate = &decider->gate;
	const char *host = dns_name_subject(target), *protocol = strchrnul(name, '.');
	struct dns_name_policy terms = gate->terms(gate->context, asker->sandbox, host);
	__u32 service = SERVICE(text_starts_with(protocol, "._udp.") ? PROTO_UDP : PROTO_TCP, port);

	if (terms.access != DNS_GONE && terms.locality == LOCAL_NONE &&
	    (terms.access != DNS_ALLOWED || terms.unfiltered))
		dns_denials_report_target(&decider->denials, asker, name, host, port ? service : 0);
}

int dns_decider_connect(const struct dns_decider *decider, const struct dns_endpoint *server,
                        int type)
{
	const struct offer *offer = table_get(&decider->offers, server, sizeof(*server));
	union socket_address to;

	if (!offer || offer->until < clock_now())
		return -EPERM;

	socklen_t length = address_to_socket(&server->address, server->port, &to);
	AUTO_CLOSE int fd =
		offer->open_socket
			? offer->open_socket(offer->context, server->engine, type)
			: socket(to.any.sa_family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return offer->open_socket ? fd : -errno;
	return connect(fd, &to.any, length) && errno != EINPROGRESS ? -errno : take_fd(&fd);
}

void dns_decider_each_host(struct dns_decider *decider, dns_host_visitor *visit, void *context)
{
	const struct dns_host *host;

	/* A sandbox that starts just after an edit must see it. */
	dns_watch_check(decider->config_watch);
	dns_watch_check(decider->hosts_watch);
	table_foreach(&decider->hosts, host)
		visit(host->name, host->addresses, host->count, context);
}
