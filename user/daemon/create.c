/* The routes that make a sandbox. */
#include <errno.h>

#include "container/inspector.h"
#include "daemon/peer.h"
#include "daemon/routes.h"
#include "util/text.h"
#include "util/worker.h"

#define HTTP_CREATED 201

/* The call keeps alive what the spec points to. */
static struct sandbox_spec spec_of(const struct call *call)
{
	return (struct sandbox_spec){
		.targets = json_object_get(call->body, "targets"),
		.source = json_object_get(call->body, "policy"),
		.like = json_text(call->body, "like"),
		.name = json_text(call->body, "name"),
		.labels = json_object_get(call->body, "labels"),
		.engine = json_object_get(call->body, "engine"),
		.keep = json_object_get(call->body, "keep"),
		.job = json_object_get(call->body, "job"),
		.command = json_object_get(call->body, "command"),
		.user = json_object_get(call->body, "user"),
		.guard = json_object_get(call->body, "guard"),
		.secrets = json_object_get(call->body, "secrets"),
		.placeholders = json_object_get(call->body, "placeholders"),
		.read_as = call->read_as,
		.watch = call_is_true(call, "watch"),
		.fresh = call_is_true(call, "fresh"),
		.timeout = schema_duration(json_object_get(call->body, "timeout")),
		.digests = call->digests,
		.caller = call->caller,
	};
}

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

/* Replies if the name is taken. With `final`, that includes a sandbox whose targets are gone, which
 * sandbox_create() would otherwise end to take its place. */
static bool reply_if_taken(struct call *call, bool final)
{
	struct sandbox_spec spec = spec_of(call);
	struct error error;

	call->sandbox = sandbox_find(call->manager, spec.name);

	int result = call->sandbox ? sandbox_check_repeat(call->sandbox, &spec, &error) : 0;

	if (!call->sandbox || (result == -ESTALE && !final))
		return false;
	if (result)
		call_fail(call, result == -ESTALE ? -EEXIST : result, &error);
	else
		route_scan(call);
	return true;
}

/* Another request for the name may have won, while this one's policy was compiled. */
static void on_put_done(int result, json_t *summary, const struct error *error, void *call)
{
	if (!result || !reply_if_taken(call, result == -EEXIST))
		on_created(result, summary, error, call);
}

/* On a worker thread, since a policy may be large. */
static bool digest_body(void *context, bool quick)
{
	struct call *call = context;

	if (quick && call->is_large)
		return false;

	AUTO_JSON json_t *request = json_copy(call->body);
	__u64 timeout = schema_duration(json_object_get(request, "timeout"));

	if (timeout)
		json_object_set_new(request, "timeout", json_integer(timeout));
	call->digests = sandbox_digest_request(request);
	return true;
}

static void put(void *context)
{
	struct call *call = context;
	struct sandbox_spec spec = spec_of(call);

	if (!reply_if_taken(call, false))
		sandbox_create(call->manager, &spec, on_put_done, call);
}

static void create(struct call *call)
{
	struct sandbox_spec spec = spec_of(call);

	if (call->name)
		worker_submit(digest_body, put, call);
	else
		sandbox_create(call->manager, &spec, spec.targets ? on_created : on_run_created,
		               call);
}

/* Each container gives way to its cgroup. What the body says comes before what the engine says. */
static void on_inspected(int result, json_t *found, const struct error *error, void *context)
{
	struct call *call = context;
	json_t *targets = json_object_get(call->body, "targets"), *target;
	size_t i, used = 0;

	if (result) {
		call_fail(call, result, error);
		return;
	}
	json_array_foreach(targets, i, target)
		if (json_object_get(target, "container"))
			json_array_set(targets, i,
			               json_array_get(json_object_get(found, "targets"), used++));
	json_object_update_recursive(found, call->body);
	json_object_update(call->body, found);
	create(call);
}

static void inspect_and_create(struct call *call)
{
	AUTO_JSON json_t *names = json_array();
	json_t *target;
	size_t i;

	json_array_foreach(json_object_get(call->body, "targets"), i, target) {
		json_t *name = json_object_get(target, "container");

		if (name && json_object_size(target) > 1) {
			call_refuse(call, HTTP_BADREQUEST,
			            "\"targets[%zu]\" names a container, so it takes no other key",
			            i);
			return;
		}
		if (name)
			json_array_append(names, name);
	}
	if (json_array_size(names))
		inspector_submit(call->loop, names, on_inspected, call);
	else
		create(call);
}

void route_create(struct call *call)
{
	const json_t *targets = json_object_get(call->body, "targets");

	if (call_is_true(call, "run") ? targets != NULL : !json_array_size(targets))
		call_refuse(call, HTTP_BADREQUEST,
		            "give either a list of \"targets\" or \"run\": true");
	else if (json_object_get(call->body, "keep") && call->caller.uid)
		call_refuse(call, HTTP_FORBIDDEN, "only uid 0 may give \"keep\"; leave it out");
	else if (call_choose_rights(call, json_object_get(call->body, "like")))
		inspect_and_create(call);
}

void route_put(struct call *call)
{
	if (call_is_true(call, "run"))
		call_refuse(call, HTTP_BADREQUEST,
		            "a \"run\" belongs to its caller, and cannot be repeated; use POST");
	else if (json_text(call->body, "name") && !json_says(call->body, "name", call->name))
		call_refuse(call, HTTP_BADREQUEST,
		            "\"name\" differs from the name in the path; leave it out");
	else if (json_object_set_new(call->body, "name", json_string(call->name)))
		call_refuse(call, HTTP_BADREQUEST, "a sandbox's name must be UTF-8 text");
	else
		route_create(call);
}
