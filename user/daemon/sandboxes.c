/* The routes that make and end sandboxes. */
#include <errno.h>

#include "daemon/routes.h"
#include "sandbox/end.h"
#include "util/text.h"
#include "util/worker.h"

#define HTTP_CREATED 201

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

static json_t *describe(const struct sandbox *sandbox)
{
	const struct policy *policy = sandbox->rules->policy;
	json_t *files = json_array();

	for (size_t i = 0; i < policy->file_count; i++)
		json_array_append_new(files, text_json(policy->files[i]));
	return json_pack("{s:s, s:s, s:s, s:o}", "id", subject_id_text(sandbox->subject.id).text,
	                 "name", sandbox->subject.name, "cgroup", sandbox->cgroups[0].path, "files",
	                 files);
}

static void begin(void *context)
{
	AUTO_FREE struct creation *creation = context;
	struct sandbox *sandbox = NULL;
	int result = creation->result ?: sandbox_begin(&creation->plan, &sandbox, &creation->error);

	rules_drop_later(creation->plan.rules);
	if (result)
		call_fail(creation->call, result, &creation->error);
	else
		call_reply(creation->call, HTTP_CREATED, describe(sandbox));
}

void route_create(struct call *call)
{
	struct creation creation = { .call = call, .plan.caller = call->caller };
	json_error_t problem;
	int run = false;

	if (!json_object_get(call->body, "policy"))
		json_object_set_new(call->body, "policy", json_object());
	if (json_unpack_ex(call->body, &problem, JSON_STRICT, "{s:b, s:o, s?s}", "run", &run,
	                   "policy", &creation.plan.source, "name", &creation.plan.name) ||
	    !run) {
		call_refuse(call, HTTP_BADREQUEST, "the request is malformed: %s", problem.text);
		return;
	}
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
