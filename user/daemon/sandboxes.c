/* The routes that make, show and end sandboxes. */
#include <errno.h>
#include <string.h>

#include "daemon/routes.h"
#include "policy/grant.h"
#include "sandbox/end.h"
#include "sandbox/lookup/container_dns.h"
#include "sandbox/status.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/discovery.h"
#include "util/clock.h"
#include "util/net.h"
#include "util/text.h"
#include "util/worker.h"

#define HTTP_CREATED 201
#define MAX_LABELS_SIZE 4096 /* they are in each of its events */

struct creation {
	struct call *call;
	struct plan plan;
	struct rules *model; /* of the sandbox that it is to be like, or NULL */
	int result;
	struct error error;
};

static void compile(void *context)
{
	struct creation *creation = context;
	struct error *error = &creation->error;
	struct policy *policy;

	creation->result = creation->model
	                           ? policy_without_grants(creation->model->policy, &policy, error)
	                           : policy_load(creation->plan.source, &policy, error);
	creation->result = creation->result ?: rules_install(policy, &creation->plan.rules, error);
	rules_drop(creation->model);
}

static void reply_with_warnings(struct call *call, int status, const struct sandbox *sandbox,
                                json_t *warnings)
{
	json_t *summary = status_summary(sandbox);

	json_object_set(summary, "warnings", warnings);
	call_reply(call, status, summary);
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
	if (result)
		call_fail(creation->call, result, &creation->error);
	else
		reply_with_warnings(creation->call, HTTP_CREATED, sandbox, warnings);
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

static int vet(const struct plan *plan, bool run, struct error *error)
{
	if (run ? plan->targets != NULL : !json_array_size(plan->targets))
		return fail(error, EINVAL, "give either a list of \"targets\" or \"run\": true");
	if (plan->labels && !are_labels(plan->labels))
		return fail(error, EINVAL, "labels are an object of strings, of %d bytes at most",
		            MAX_LABELS_SIZE);
	return plan->engine ? engine_vet(plan->engine, error) : 0;
}

/* The call's body keeps the source alive. */
static int choose_source(struct creation *creation, const char *like)
{
	struct plan *plan = &creation->plan;
	const struct sandbox *model = like ? sandbox_find(like) : NULL;

	if (like && plan->source)
		return fail(&creation->error, EINVAL, "give either a \"policy\" or \"like\"");
	if (like && !model)
		return fail(&creation->error, ESRCH,
		            "there is no sandbox '%s'; 'postern ls' lists them", like);
	if (model) {
		plan->like = model->subject.id;
		creation->model = rules_hold(model->rules);
	}
	if (!plan->source)
		json_object_set_new(creation->call->body, "policy",
		                    plan->source =
		                            model ? json_deep_copy(model->source) : json_object());
	return 0;
}

void route_create(struct call *call)
{
	struct creation creation = { .call = call };
	struct plan *plan = &creation.plan;
	const char *like = NULL;
	json_t *timeout = NULL;
	int run = false, watch = false, fresh = false;

	if (!call_unpack(call, "{s?b, s?o, s?o, s?s, s?s, s?o, s?b, s?b, s?o, s?o}", "run", &run,
	                 "targets", &plan->targets, "policy", &plan->source, "like", &like, "name",
	                 &plan->name, "labels", &plan->labels, "watch", &watch, "fresh", &fresh,
	                 "engine", &plan->engine, "timeout", &timeout) ||
	    (timeout && !call_duration(call, timeout, &plan->timeout)))
		return;
	plan->caller = call->caller;
	plan->watch = watch;
	plan->fresh = fresh;
	plan->began = clock_read(CLOCK_REALTIME_COARSE);

	int result = vet(plan, run, &creation.error) ?: choose_source(&creation, like);

	if (result)
		call_fail(call, result, &creation.error);
	else
		worker_submit(compile, begin, xmemdup(&creation, sizeof(creation)));
}

void route_scan(struct call *call)
{
	struct sandbox *sandbox = sandbox_by_id(call->sandbox);
	struct error error;
	int result = discovery_rescan(sandbox, &error);

	if (result) {
		call_fail(call, result, &error);
		return;
	}

	AUTO_JSON json_t *gaps = coverage_gaps(sandbox, call->caller.pid);

	reply_with_warnings(call, HTTP_OK, sandbox, gaps);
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
