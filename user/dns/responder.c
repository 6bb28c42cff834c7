#include "dns/responder.h"

#include <ares.h>
#include <errno.h>

/* SERVFAIL has to reach a libc client before its own time-out of five seconds. */
#define DEADLINE_SECONDS 4
#define PATIENCE_SECONDS 1
#define SILENCES_BUDGET (1 << 20)
#define STREAM_IDLE_SECONDS 10

static const struct dns_limits waiting_limits = { .each = 4096, .total = 32768, .reserved = 64 };
static const struct dns_limits stream_limits = { .each = 128, .total = 1024, .reserved = 4 };

static void serve_from_stream(void *requests, const struct dns_asker *asker, const __u8 *query,
                              size_t size, dns_reply *reply, void *context)
{
	struct dns_caller caller = { *asker, .stream = true, reply, context };

	dns_requests_serve(requests, &caller, query, size);
}

int dns_responder_start(struct dns_responder *responder, struct event_base *loop,
                        const struct dns_daemon_ops *daemon, struct error *error)
{
	int status = ares_library_init(ARES_LIB_INIT_ALL);

	if (status != ARES_SUCCESS)
		return fail(error, EIO, "cannot start c-ares: %s", ares_strerror(status));
	responder->requests = (struct dns_requests){
		.loop = loop,
		.daemon = daemon,
		.resolver = dns_resolver_new(loop, daemon),
		.deadline.tv_sec = DEADLINE_SECONDS,
		.patience.tv_sec = PATIENCE_SECONDS,
		.share.limits = waiting_limits,
	};
	dns_cache_init(&responder->requests.silences, SILENCES_BUDGET);
	responder->streams = (struct dns_streams){
		.loop = loop,
		.serve = serve_from_stream,
		.service = &responder->requests,
		.closed = daemon->stream_closed,
		.shed = daemon->shed,
		.idle.tv_sec = STREAM_IDLE_SECONDS,
		.share.limits = stream_limits,
	};
	return 0;
}

void dns_responder_stop(struct dns_responder *responder)
{
	dns_streams_close(&responder->streams, NULL);
	dns_requests_drop(&responder->requests, NULL);
	dns_cache_clear(&responder->requests.silences);
	dns_resolver_free(responder->requests.resolver);
	ares_library_cleanup();
}

void dns_responder_datagram(struct dns_responder *responder, const struct dns_asker *asker,
                            const __u8 *query, size_t size, dns_reply *reply, void *context)
{
	struct dns_caller caller = { *asker, .stream = false, reply, context };

	dns_requests_serve(&responder->requests, &caller, query, size);
}

void dns_responder_forget(struct dns_responder *responder, __u32 sandbox)
{
	dns_streams_close(&responder->streams, &sandbox);
	dns_requests_drop(&responder->requests, &sandbox);
}
