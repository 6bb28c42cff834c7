#include "daemon/metrics.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/listener.h>
#include <string.h>

#include "daemon/routes.h"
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
	           "Connections, datagrams and look-ups that were logged.");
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

static void put_for_sandbox(struct evbuffer *out, const char *name, const struct subject *subject,
                            __u64 value)
{
	evbuffer_add_printf(out, "postern_%s{sandbox=\"", name);
	for (const char *at = subject->name; *at; at++) {
		if (strchr("\\\"\n", *at))
			evbuffer_add(out, "\\", 1);
		evbuffer_add(out, *at == '\n' ? "n" : at, 1);
	}
	evbuffer_add_printf(out, "\",sandbox_id=\"%s\"} %llu\n", subject_id_text(subject->id).text,
	                    value);
}

/* Returns how many bindings they have in all. */
static size_t put_sandboxes(struct evbuffer *out, const struct sandbox_manager *manager)
{
	AUTO_FREE struct sandbox_usage *usages = sandbox_usages(manager);
	size_t count = sandbox_count(manager), bindings = 0;

	put_single(out, "sandboxes", "Sandboxes that are guarded.", count);
	put_header(out, "sandbox_learned_addresses", "gauge",
	           "Pairs of a name and an address that a sandbox has learned.");
	for (size_t i = 0; i < count; i++) {
		put_for_sandbox(out, "sandbox_learned_addresses", usages[i].subject,
		                usages[i].bindings);
		bindings += usages[i].bindings;
	}
	put_header(out, "sandbox_sent_bytes_total", "counter",
	           "What a sandbox has sent, loopback aside.");
	for (size_t i = 0; i < count; i++)
		put_for_sandbox(out, "sandbox_sent_bytes_total", usages[i].subject, usages[i].sent);
	return bindings;
}

static void send_metrics(struct evhttp_request *request, const struct sandbox_manager *manager)
{
	const struct sandbox_statistics *statistics = sandbox_statistics(manager);
	struct evbuffer *out = evhttp_request_get_output_buffer(request);

	put_verdicts(out, statistics);
	put_single(out, "events_lost_total", "Denials that were counted but not logged.",
	           statistics->lost);

	size_t bindings = put_sandboxes(out, manager);

	put_single(out, "sandbox_learned_addresses_limit", "Each sandbox's quota.",
	           SANDBOX_MAX_BINDINGS);
	put_single(out, "learned_addresses", "Learned by all sandboxes.", bindings);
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

void route_metrics(struct call *call)
{
	send_metrics(call->request, call->manager);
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
		send_metrics(request, manager);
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
