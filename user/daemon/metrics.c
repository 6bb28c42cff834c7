#include "daemon/metrics.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <string.h>

#include "daemon/routes.h"
#include "daemon/sweep.h"
#include "events/log.h"
#include "policy/words.h"
#include "util/text.h"

#define MAX_REQUEST 8192
#define STALL_SECONDS 10

static struct evhttp *server;

static void put_header(struct evbuffer *out, const char *name, const char *type, const char *help)
{
	evbuffer_add_printf(out, "# HELP postern_%s %s\n# TYPE postern_%s %s\n", name, help, name,
	                    type);
}

static void put_single(struct evbuffer *out, const char *name, const char *help, __u64 value)
{
	put_header(out, name, strstr(name, "_total") ? "counter" : "gauge", help);
	evbuffer_add_printf(out, "postern_%s %llu\n", name, value);
}

/* Several reasons can share a word. */
static void put_verdicts(struct evbuffer *out, const struct sandbox_statistics *statistics)
{
	put_header(out, "verdicts_total", "counter",
	           "Connections, datagrams, look-ups and requests that were logged.");
	evbuffer_add_printf(out, "postern_verdicts_total{verdict=\"allow\"} %llu\n",
	                    statistics->verdicts[OUTCOME_ALLOW][0]);
	for (enum outcome outcome = 0; outcome < OUTCOME_ALLOW; outcome++) {
		AUTO_JSON json_t *sums = json_object();
		const json_t *sum;
		const char *word;

		for (enum reason reason = 0; reason < REASON_COUNT; reason++) {
			word = reason_word(reason);
			json_object_set_new(
				sums, word,
				json_integer(json_integer_value(json_object_get(sums, word)) +
			                     statistics->verdicts[outcome][reason]));
		}
		json_object_foreach(sums, word, sum)
			evbuffer_add_printf(
				out, "postern_verdicts_total{verdict=\"%s\",reason=\"%s\"} %lld\n",
				outcome_word(outcome), word, json_integer_value(sum));
	}
}

static void put_latencies(struct evbuffer *out, const struct sandbox_statistics *statistics)
{
	static const char name[] = "postern_dns_latency_seconds";
	__u64 count = 0;

	put_header(out, name + strlen("postern_"), "histogram", "Time to answer a query over UDP.");
	for (int bucket = 0; bucket < LATENCY_BUCKETS; bucket++)
		evbuffer_add_printf(out, "%s_bucket{le=\"%g\"} %llu\n", name,
		                    (double)latency_bound(bucket) / SECOND,
		                    count += statistics->latencies[bucket]);
	count += statistics->latencies[LATENCY_BUCKETS];
	evbuffer_add_printf(out, "%s_bucket{le=\"+Inf\"} %llu\n%s_sum %.6f\n%s_count %llu\n", name,
	                    count, name, (double)statistics->latency_sum / SECOND, name, count);
}

enum family {
	FAMILY_LEARNED,
	FAMILY_SENT,
	FAMILY_DENIALS,
	FAMILY_COUNT,
};

/* The metrics that each sandbox has. */
static const struct {
	const char *name, *type, *help;
} families[] = {
	[FAMILY_LEARNED] = { "sandbox_learned_addresses", "gauge",
	                     "Pairs of a name and an address that a sandbox has learned." },
	[FAMILY_SENT] = { "sandbox_sent_bytes_total", "counter",
	                  "What a sandbox has sent, loopback aside." },
	[FAMILY_DENIALS] = { "sandbox_denials_total", "counter",
	                     "Connections, datagrams and look-ups that a sandbox was denied." },
};

struct scrape {
	struct sweep sweep; /* first */
	struct evhttp_request *request;
	struct evbuffer *samples[FAMILY_COUNT]; /* a family's lines must stay together */
	size_t bindings;
};

/* The text format can escape a newline, but no other control character. Those are spelled \xNN. */
static char *label_value(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	char *value = xalloc(strlen(text) * sizeof("\\\\xNN") + 1), *end = value;

	for (char *rest = copy; rest;) {
		AUTO_FREE char *line = text_printable(strsep(&rest, "\n"));

		for (const char *at = line; *at; *end++ = *at++)
			if (*at == '\\' || *at == '"')
				*end++ = '\\';
		end = stpcpy(end, rest ? "\\n" : "");
	}
	return value;
}

static void put_sample(struct scrape *scrape, enum family family, const char *labels,
                       const char *more_labels, __u64 value)
{
	evbuffer_add_printf(scrape->samples[family], "postern_%s{%s%s} %llu\n",
	                    families[family].name, labels, more_labels, value);
}

static enum sweep_step put_sandbox(struct sweep *sweep, struct sandbox *sandbox)
{
	struct scrape *scrape = (struct scrape *)sweep;
	const struct subject *subject = sandbox_subject(sandbox);
	struct sandbox_usage usage = sandbox_usage(sandbox);
	AUTO_FREE char *name = label_value(subject->name);
	AUTO_FREE char *labels = xasprintf("sandbox=\"%s\",sandbox_id=\"%s\"", name,
	                                   subject_id_text(subject->id).text);

	put_sample(scrape, FAMILY_LEARNED, labels, "", usage.bindings);
	put_sample(scrape, FAMILY_SENT, labels, "", usage.sent);
	put_sample(scrape, FAMILY_DENIALS, labels, ",verdict=\"deny\"", usage.denied);
	put_sample(scrape, FAMILY_DENIALS, labels, ",verdict=\"would-deny\"", usage.would_deny);
	scrape->bindings += usage.bindings;
	return SWEEP_NEXT;
}

static void send_metrics(const struct scrape *scrape)
{
	const struct sandbox_manager *manager = scrape->sweep.manager;
	const struct sandbox_statistics *statistics = sandbox_statistics(manager);
	struct evhttp_request *request = scrape->request;
	struct evbuffer *out = evhttp_request_get_output_buffer(request);

	put_verdicts(out, statistics);
	put_single(out, "events_lost_total", "Denials that were counted but not logged.",
	           statistics->lost);
	put_single(out, "sandboxes", "Sandboxes that are guarded.", sandbox_count(manager));
	for (enum family family = 0; family < FAMILY_COUNT; family++) {
		put_header(out, families[family].name, families[family].type,
		           families[family].help);
		evbuffer_add_buffer(out, scrape->samples[family]);
	}
	put_single(out, "sandbox_learned_addresses_limit", "Each sandbox's quota.",
	           SANDBOX_MAX_BINDINGS);
	put_single(out, "learned_addresses", "Learned by all sandboxes.", scrape->bindings);
	put_single(out, "learned_addresses_limit", "Room in the kernel's table.",
	           SANDBOX_MAX_ALL_BINDINGS);
	put_single(out, "learned_addresses_evicted_total", "Removed to make room.",
	           statistics->evicted);
	put_latencies(out, statistics);
	put_single(out, "dns_failures_total", "Queries over UDP that got SERVFAIL.",
	           statistics->lookups_failed);
	put_single(out, "dns_dropped_total", "Queries that never reached the daemon.",
	           statistics->lookups_dropped);
	put_single(out, "resolver_restarts_total", "Times that the resolver process ended.",
	           statistics->resolver_restarts);
	put_header(out, "reloads_total", "counter", "Reloads, by whether they worked.");
	evbuffer_add_printf(out,
	                    "postern_reloads_total{result=\"ok\"} %llu\n"
	                    "postern_reloads_total{result=\"failed\"} %llu\n",
	                    statistics->reloads[0], statistics->reloads[1]);
	put_single(out, "log_failing", "1 while the log cannot be written.", log_fault() != 0);

	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  "text/plain; version=0.0.4; charset=utf-8");
	evhttp_send_reply(request, HTTP_OK, NULL, NULL);
}

static void finish_scrape(struct sweep *sweep, bool cancelled)
{
	AUTO_FREE struct scrape *scrape = (struct scrape *)sweep;

	if (!cancelled)
		send_metrics(scrape);
	for (enum family family = 0; family < FAMILY_COUNT; family++)
		evbuffer_free(scrape->samples[family]);
}

static void start_scrape(struct evhttp_request *request, struct sandbox_manager *manager)
{
	struct scrape *scrape = xalloc(sizeof(*scrape));

	scrape->sweep =
		(struct sweep){ .manager = manager, .visit = put_sandbox, .finish = finish_scrape };
	scrape->request = request;
	for (enum family family = 0; family < FAMILY_COUNT; family++)
		if (!(scrape->samples[family] = evbuffer_new()))
			abort();
	sweep_start(&scrape->sweep,
	            evhttp_connection_get_base(evhttp_request_get_connection(request)));
}

void route_metrics(struct call *call)
{
	start_scrape(call->request, call->manager);
	call_free(call);
}

static void on_request(struct evhttp_request *request, void *manager)
{
	const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
	struct evkeyvalq parameters;
	struct error error;

	if (schema_read_query(NULL, query, &parameters, &error))
		call_send(request, HTTP_BADREQUEST,
		          json_pack("{s:o}", "error", text_json(error.text)));
	else
		start_scrape(request, manager);
	evhttp_clear_headers(&parameters);
}

int metrics_start(struct event_base *loop, struct sandbox_manager *manager, const char *where,
                  struct error *error)
{
	struct sockaddr_storage local;
	int length = sizeof(local);

	if (evutil_parse_sockaddr_port(where, (void *)&local, &length) ||
	    !((struct sockaddr_in *)&local)->sin_port)
		return fail(error, EINVAL,
		            "--metrics takes ADDRESS:PORT, such as 127.0.0.1:9464, not '%s'",
		            where);

	struct evconnlistener *listener = evconnlistener_new_bind(
		loop, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
		-1, (void *)&local, length);

	if (!listener)
		return fail(error, errno, "cannot listen on %s for metrics: %m", where);
	server = evhttp_new(loop);
	evhttp_set_allowed_methods(server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
	evhttp_set_max_headers_size(server, MAX_REQUEST);
	evhttp_set_max_body_size(server, MAX_REQUEST);
	evhttp_set_timeout(server, STALL_SECONDS);
	evhttp_set_cb(server, "/metrics", on_request, manager);
	evhttp_bind_listener(server, listener);
	return 0;
}

void metrics_stop(void)
{
	if (server)
		evhttp_free(TAKE(server));
}
