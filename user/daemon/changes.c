/* The routes that change a live sandbox. */
#include "daemon/routes.h"
#include "policy/grant.h"
#include "util/text.h"

static void submit(struct call *call, struct change_request request)
{
	request.caller = &call->caller;
	request.done = call_finish;
	request.context = call;
	sandbox_change(call->sandbox, &request);
}

void route_reload(struct call *call)
{
	json_t *files = json_object_size(call->body) ? json_deep_copy(call->body) : NULL;

	submit(call, (struct change_request){ .kind = CHANGE_RELOAD, .files = files });
}

static void submit_with_entry(struct call *call, struct change_request request)
{
	struct error error;

	if (grant_parse(json_text(call->body, "entry"), call_is_true(call, "private"), 0,
	                &request.grant, &error))
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
	else
		submit(call, request);
}

void route_grant(struct call *call)
{
	__u64 duration = schema_duration(json_object_get(call->body, "for"));

	submit_with_entry(call,
	                  (struct change_request){ .kind = CHANGE_GRANT, .duration = duration });
}

void route_revoke(struct call *call)
{
	submit_with_entry(call, (struct change_request){ .kind = CHANGE_REVOKE });
}

void route_lockdown(struct call *call)
{
	call_reply(call, HTTP_OK, sandbox_lockdown(call->sandbox, true, &call->caller));
}

void route_lift(struct call *call)
{
	call_reply(call, HTTP_OK, sandbox_lockdown(call->sandbox, false, &call->caller));
}
