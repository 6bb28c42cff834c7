/* The routes that make, show and end sandboxes. */
#include <string.h>

#include "daemon/routes.h"
#include "sandbox/end.h"
#include "sandbox/status.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"
#include "util/worker.h"

#define HTTP_CREATED 201
#define MAX_LABELS_SIZE 4096 /* they are in each of its events */

struct creation {
	struct call *call;
	struct plan plan;
	int result;
	struct error error;
};

static void compile(void *context)
{
	struct creation *creation = context;
	struct policy *policy;

	creation->result =
		policy_load(creation->plan.source, &policy, &creation->error)
			?: rules_install(policy, &creation->plan.rules, &creation->error);
}

static void begin(void *context)
{
	AUTO_FREE struct creation *creation = context;
	AUTO_JSON json_t *warnings = json_array();
	struct sandbox *sandbox = NULL;
	int result =
		creation->result
			?: sandbox_begin(&creation->plan, &sandbox, warnings, &creation->error);

	rules_drop_later(creation->plan.rules);
	if (result) {
		call_fail(creation->call, result, &creation->error);
		return;
	}

	json_t *summary = status_summary(sandbox);

	json_object_set(summary, "warnings", warnings);
	call_reply(creation->call, HTTP_CREATED, summary);
}

static bool are_labels(json_t *labels)
{
	const char *key;
	const json_t *value;

	json_object_foreach(labels, key, value)
		if (!*key || !json_is_string(value))
			return false;
	return json_is_object(labels) &&
	       json_dumpb(labels, NULL, 0, JSON_COMPACT) <= MAX_LABELS_SIZE;
}

void route_create(struct call *call)
{
	struct creation creation = { .call = call };
	struct plan *plan = &creation.plan;
	json_t *timeout = NULL;
	int run = false, watch = false;

	if (!json_object_get(call->body, "policy"))
		json_object_set_new(call->body, "policy", json_object());
	if (!call_unpack(call, "{s?b, s?o, s:o, s?s, s?o, s?b, s?o}", "run", &run, "targets",
	                 &plan->targets, "policy", &plan->source, "name", &plan->name, "labels",
	                 &plan->labels, "watch", &watch, "timeout", &timeout) ||
	    (timeout && !call_duration(call, timeout, &plan->timeout)))
		return;
	plan->caller = call->caller;
	plan->watch = watch;
	plan->began = clock_read(CLOCK_REALTIME_COARSE);

	if (run ? plan->targets != NULL : !json_array_size(plan->targets))
		call_refuse(call, HTTP_BADREQUEST,
		            "give either a list of \"targets\" or \"run\": true");
	else if (plan->labels && !are_labels(plan->labels))
		call_refuse(call, HTTP_BADREQUEST,
		            "labels are an object of strings, of %d bytes at most",
		            MAX_LABELS_SIZE);
	else
		worker_submit(compile, begin, xmemdup(&creation, sizeof(creation)));
}

static void reply_ended(void *context)
{
	struct call *call = context;

	call_reply(call, HTTP_OK, json_pack("{s:s}", "id", subject_id_text(call->sandbox).text));
}

void route_delete(struct call *call)
{
	struct sandbox *sandbox = sandbox_by_id(call->sandbox);

	sandbox_end(sandbox,
	            sandbox->runner.pid == call->caller.pid ? "its run has ended" : "detached",
	            &(struct farewell){ reply_ended, call, call->caller.uid });
}

static int by_start(const void *one, const void *other)
{
	const struct sandbox *first = *(struct sandbox *const *)one,
			     *second = *(struct sandbox *const *)other;

	return strcmp(json_text(first->attach_event, "time") ?: "",
	              json_text(second->attach_event, "time") ?: "")
	               ?: (int)first->index - (int)second->index;
}

void route_list(struct call *call)
{
	AUTO_FREE struct sandbox **sorted = xalloc(sandboxes()->count * sizeof(void *));
	json_t *list = json_array();
	struct sandbox *sandbox;
	size_t count = 0;

	table_foreach(sandboxes(), sandbox)
		sorted[count++] = sandbox;
	qsort(sorted, count, sizeof(void *), by_start);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, status_summary(sorted[i]));
	call_reply(call, HTTP_OK, json_pack("{s:o}", "sandboxes", list));
}

void route_status(struct call *call)
{
	call_reply(call, HTTP_OK, status_in_full(sandbox_by_id(call->sandbox)));
}

void route_explain(struct call *call)
{
	const char *destination = evhttp_find_header(&call->query, "destination");
	const char *address = evhttp_find_header(&call->query, "resolves_to");
	struct query query;
	struct error error;

	if (!destination) {
		call_refuse(call, HTTP_BADREQUEST, "add ?destination=NAME:PORT or ADDRESS:PORT");
	} else if (query_parse(destination, &query, &error)) {
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
	} else if (address && (query.has_address || !address_parse(address, &query.address))) {
		call_refuse(call, HTTP_BADREQUEST,
		            "resolves_to is an address, and goes with a name");
	} else {
		query.has_address |= address != NULL;
		call_reply(call, HTTP_OK, status_explain(sandbox_by_id(call->sandbox), &query));
	}
}
