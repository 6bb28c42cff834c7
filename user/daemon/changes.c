/* The routes that change a live sandbox. */
#include "daemon/routes.h"
#include "policy/grant.h"

static void submit(struct call *call, struct change_request request)
{
	request.caller = &call->caller;
	request.done = call_finish;
	request.context = call;
	sandbox_change(call->sandbox, &request);
}

void route_reload(struct call *call)
{
	json_t *files = NULL, *documents = NULL;

	if (call_unpack(call, "{s?o, s?o}", "files", &files, "documents", &documents))
		submit(call, (struct change_request){ .kind = CHANGE_RELOAD,
		                                      .files = files || documents
		                                                       ? json_deep_copy(call->body)
		                                                       : NULL });
}

static void submit_with_entry(struct call *call, struct change_request request, const char *entry,
                              bool private)
{
	struct error error;

	if (grant_parse(entry, private, 0, &request.grant, &error))
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
	else
		submit(call, request);
}

void route_grant(struct call *call)
{
	struct change_request request = { .kind = CHANGE_GRANT };
	const char *entry;
	json_t *duration;
	int private = false;

	if (call_unpack(call, "{s:s, s:o, s?b}", "entry", &entry, "for", &duration, "private",
	                &private) &&
	    call_duration(call, duration, &request.duration))
		submit_with_entry(call, request, entry, private);
}

void route_revoke(struct call *call)
{
	const char *entry;

	if (call_unpack(call, "{s:s}", "entry", &entry))
		submit_with_entry(call, (struct change_request){ .kind = CHANGE_REVOKE }, entry,
		                  false);
}

void route_lockdown(struct call *call)
{
	if (call_unpack(call, "{}"))
		call_reply(call, HTTP_OK, sandbox_lockdown(call->sandbox, true, &call->caller));
}

void route_lift(struct call *call)
{
	call_reply(call, HTTP_OK, sandbox_lockdown(call->sandbox, false, &call->caller));
}
