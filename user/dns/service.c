#include "dns/service.h"

#include <ares.h>
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "dns/request.h"
#include "dns/stream.h"
#include "dns/watch.h"

/* SERVFAIL has to reach a libc client before its own time-out of five seconds. */
#define DEADLINE_SECONDS 4
#define STREAM_IDLE_SECONDS 10

static const struct dns_limits waiting_limits = { .each = 1024, .total = 8192, .modest = 16 };
static const struct dns_limits stream_limits = { .each = 128, .total = 1024, .modest = 4 };

struct dns_service {
	struct dns_gate gate;
	struct dns_config config;
	struct table hosts;
	struct dns_watch *config_watch, *hosts_watch;
	struct event *hosts_notice;
	struct dns_denials denials;
	struct dns_requests requests;
	struct dns_streams streams;
};

static void on_config_text(char *text, void *context)
{
	struct dns_service *service = context;
	char host_name[HOST_NAME_MAX + 1] = "";

	gethostname(host_name, HOST_NAME_MAX);
	dns_config_parse(&service->config, text, host_name);
}

/* The gate is told from the loop, as it may be the caller that made us look. */
static void on_hosts_text(char *text, void *context)
{
	struct dns_service *service = context;

	dns_hosts_parse(&service->hosts, text);
	if (service->hosts_notice)
		event_active(service->hosts_notice, 0, 0);
}

static void on_hosts_notice(evutil_socket_t fd, short what, void *context)
{
	struct dns_service *service = context;

	(void)fd, (void)what;
	service->gate.hosts_changed(service->gate.context);
}

static void serve_from_stream(void *requests, const struct dns_asker *asker, const __u8 *query,
                              size_t size, dns_reply *reply, void *context)
{
	struct dns_caller caller = { *asker, .stream = true, reply, context };

	dns_requests_serve(requests, &caller, query, size);
}

static void connect_parts(struct dns_service *service, struct event_base *loop)
{
	service->denials = (struct dns_denials){
		.loop = loop,
		.gate = &service->gate,
		.config = &service->config,
	};
	service->requests = (struct dns_requests){
		.loop = loop,
		.gate = &service->gate,
		.config = &service->config,
		.hosts = &service->hosts,
		.resolver = dns_resolver_new(loop, &service->gate),
		.denials = &service->denials,
		.deadline.tv_sec = DEADLINE_SECONDS,
		.share.limits = waiting_limits,
	};
	service->streams = (struct dns_streams){
		.loop = loop,
		.serve = serve_from_stream,
		.service = &service->requests,
		.idle.tv_sec = STREAM_IDLE_SECONDS,
		.share.limits = stream_limits,
	};
}

int dns_service_start(struct event_base *loop, const struct dns_gate *gate,
                      const struct dns_files *files, struct dns_service **service,
                      struct error *error)
{
	int status = ares_library_init(ARES_LIB_INIT_ALL);

	if (status != ARES_SUCCESS)
		return fail(error, EIO, "cannot start c-ares: %s", ares_strerror(status));

	struct dns_service *new = xalloc(sizeof(*new));

	new->gate = *gate;
	connect_parts(new, loop);
	new->config_watch = dns_watch_start(loop, files->resolv_conf, on_config_text, new);
	new->hosts_watch = dns_watch_start(loop, files->hosts, on_hosts_text, new);
	new->hosts_notice = event_new(loop, -1, 0, on_hosts_notice, new);
	*service = new;
	return 0;
}

void dns_service_stop(struct dns_service *service)
{
	if (!service)
		return;
	dns_streams_close(&service->streams, NULL);
	dns_requests_drop(&service->requests, NULL);
	dns_denials_clear(&service->denials);
	dns_resolver_free(service->requests.resolver);
	dns_watch_stop(service->config_watch);
	dns_watch_stop(service->hosts_watch);
	event_free(service->hosts_notice);
	dns_config_clear(&service->config);
	dns_hosts_clear(&service->hosts);
	free(service);
	ares_library_cleanup();
}

void dns_service_datagram(struct dns_service *service, const struct dns_asker *asker,
                          const __u8 *query, size_t size, dns_reply *reply, void *context)
{
	struct dns_caller caller = { *asker, .stream = false, reply, context };

	dns_requests_serve(&service->requests, &caller, query, size);
}

void dns_service_stream(struct dns_service *service, const struct dns_asker *asker, int fd)
{
	dns_streams_add(&service->streams, asker, fd);
}

void dns_service_forget(struct dns_service *service, __u32 sandbox)
{
	dns_streams_close(&service->streams, &sandbox);
	dns_requests_drop(&service->requests, &sandbox);
	dns_denials_forget(&service->denials, sandbox);
}

void dns_service_each_host(struct dns_service *service, dns_host_visitor *visit, void *context)
{
	const struct dns_host *host;

	/* A sandbox that starts just after an edit must see it. */
	dns_watch_check(service->config_watch);
	dns_watch_check(service->hosts_watch);
	table_foreach(&service->hosts, host)
		visit(host->name, host->addresses, host->count, context);
}

const struct dns_backend dns_in_process = {
	dns_service_start,  dns_service_stop,   dns_service_datagram,
	dns_service_stream, dns_service_forget, dns_service_each_host,
};
