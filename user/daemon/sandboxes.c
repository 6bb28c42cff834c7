/* The routes that make, show and end sandboxes. */
#include <errno.h>

#include "daemon/peer.h"
#include "daemon/routes.h"
#include "util/net.h"
#include "util/text.h"

#define HTTP_CREATED 201

static void on_created(int result, json_t *summary, const struct error *error, void *call)
{
	if (result)
		call_fail(call, result, error);
	else
		call_reply(call, HTTP_CREATED, summary);
}

static void on_run_undone(int result, json_t *reply, const struct error *error, void *context)
{
	struct call *call = context;

	(void)result, (void)error;
	json_decref(reply);
	call_refuse(call, HTTP_NOTFOUND, "process %d has ended", call->caller.pid);
}

/* The sandbox of a `run` is made by the caller's pid, once the policy has been compiled. If the
 * caller is gone by then, that pid may have been another process's, so the sandbox is ended. */
static void on_run_created(int result, json_t *summary, const struct error *error, void *context)
{
	struct call *call = context;
	struct sandbox *sandbox =
		result ? NULL
		       : sandbox_by_id(call->manager, strtoul(json_text(summary, "id"), NULL, 16));

	if (!sandbox || peer_exists(call->pidfd)) {
		on_created(result, summary, error, call);
		return;
	}
	json_decref(summary);
	sandbox_detach(sandbox, &call->caller, on_run_undone, call);
}

/* The call's body keeps alive what the spec points to. */
void route_create(struct call *call)
{
	struct sandbox_spec spec = {
		.targets = json_object_get(call->body, "targets"),
		.source = json_object_get(call->body, "policy"),
		.like = json_text(call->body, "like"),
		.name = json_text(call->body, "name"),
		.labels = json_object_get(call->body, "labels"),
		.engine = json_object_get(call->body, "engine"),
		.command = json_object_get(call->body, "command"),
		.user = json_object_get(call->body, "user"),
		.guard = json_object_get(call->body, "guard"),
		.watch = call_is_true(call, "watch"),
		.fresh = call_is_true(call, "fresh"),
		.timeout = schema_duration(json_object_get(call->body, "timeout")),
		.caller = call->caller,
	};
	bool run = call_is_true(call, "run");

	if (run ? spec.targets != NULL : !json_array_size(spec.targets))
		call_refuse(call, HTTP_BADREQUEST,
		            "give either a list of \"targets\" or \"run\": true");
	else
		sandbox_create(call->manager, &spec, run ? on_run_created : on_created, call);
}

void route_scan(struct call *call)
{
	json_t *summary = NULL;
	struct error error;
	int result = sandbox_scan(call->sandbox, &call->caller, &summary, &error);

	call_finish(result, summary, &error, call);
}

/* A client whose daemon stops first gets no reply, and asks the next daemon. */
static void on_detached(int result, json_t *reply, const struct error *error, void *call)
{
	if (result == -ECANCELED)
		call_free(call);
	else
		call_finish(result, reply, error, call);
}

void route_delete(struct call *call)
{
	sandbox_detach(call->sandbox, &call->caller, on_detached, call);
}

void route_list(struct call *call)
{
	call_reply(call, HTTP_OK, json_pack("{s:o}", "sandboxes", sandbox_list(call->manager)));
}

void route_status(struct call *call)
{
	call_reply(call, HTTP_OK, sandbox_status(call->sandbox));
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
		call_reply(call, HTTP_OK, sandbox_explain(call->sandbox, &query));
	}
}
