/* The routes that change a live sandbox. */
#include "daemon/routes.h"
#include "policy/grant.h"
#include "util/text.h"

#define MAX_REASON 512

bool reload_check(struct call *call)
{
	if (!json_object_get(call->body, "policy") || json_object_size(call->body) == 1)
		return true;
	call_refuse(call, HTTP_BADREQUEST,
	            "give either a whole \"policy\", or \"files\" and \"documents\"");
	return false;
}

void reload_submit(const struct call *call, struct sandbox *sandbox, sandbox_done *done,
                   void *context)
{
	json_t *policy = json_object_get(call->body, "policy");
	json_t *files = json_object_size(call->body) ? call->body : NULL;

	sandbox_change(sandbox, &(struct change_request){ .kind = CHANGE_RELOAD,
	                                                  .files = json_incref(policy ?: files),
	                                                  .whole = policy,
	                                                  .caller = &call->caller,
	                                                  .done = done,
	                                                  .context = context });
}

void route_reload(struct call *call)
{
	if (reload_check(call))
		reload_submit(call, call->sandbox, call_finish, call);
}

static void submit_with_entry(struct call *call, struct change_request request)
{
	const char *reason = json_text(call->body, "reason") ?: "";
	struct error error;

	if (grant_parse(json_text(call->body, "entry"), call_is_true(call, "private"), 0,
	                &request.grant, &error)) {
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
		return;
	}
	request.grant.reason = *reason ? xstrdup(reason) : NULL;
	request.caller = &call->caller;
	request.done = call_finish;
	request.context = call;
	sandbox_change(call->sandbox, &request);
}

void route_grant(struct call *call)
{
	__u64 duration = schema_duration(json_object_get(call->body, "for"));

	if (json_string_length(json_object_get(call->body, "reason")) > MAX_REASON)
		call_refuse(call, HTTP_BADREQUEST, "a grant's reason may have %d bytes",
		            MAX_REASON);
	else
		submit_with_entry(call, (struct change_request){ .kind = CHANGE_GRANT,
		                                                 .duration = duration });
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
