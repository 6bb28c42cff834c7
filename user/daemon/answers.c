/* The routes of ask mode: listing the requests that wait, and answering them. */
#include <errno.h>

#include "daemon/routes.h"
#include "policy/grant.h"
#include "util/text.h"

#define DEFAULT_APPROVAL (3600 * SECOND)

void route_pending(struct call *call)
{
	const char *name = evhttp_find_header(&call->query, "sandbox");
	const struct sandbox *only = name ? sandbox_find(call->manager, name) : NULL;

	if (name && !only)
		call_refuse(call, HTTP_NOTFOUND,
		            "there is no sandbox '%s'; 'postern ls' lists them", name);
	else
		call_reply(call, HTTP_OK,
		           json_pack("{s:o}", "requests",
		                     sandbox_list_pending(call->manager, only, call->selector)));
}

/* Ends the call unless it comes from outside the sandbox. */
static bool may_answer(struct call *call)
{
	struct error error;
	int result = sandbox_check_answerer(call->sandbox, &call->caller, &error);

	if (result)
		call_refuse(call, result == -EPERM ? HTTP_FORBIDDEN : HTTP_INTERNAL, "%s",
		            error.text);
	return !result;
}

void route_approve(struct call *call)
{
	__u64 duration = schema_duration(json_object_get(call->body, "for"));
	bool saves = call_is_true(call, "save");
	struct change_request request = { .kind = saves ? CHANGE_RELOAD : CHANGE_GRANT,
		                          .approves = true,
		                          .duration = duration ?: DEFAULT_APPROVAL,
		                          .caller = &call->caller,
		                          .done = call_finish,
		                          .context = call };
	struct error error;

	if (!may_answer(call))
		return;
	if (saves && duration)
		call_refuse(call, HTTP_BADREQUEST, "give either \"for\" or \"save\"");
	else if (grant_parse(json_text(call->body, "entry"), false, 0, &request.grant, &error))
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
	else
		sandbox_change(call->sandbox, &request);
}

void route_refuse(struct call *call)
{
	json_t *report = NULL;
	struct error error;

	if (!may_answer(call))
		return;

	int result = sandbox_refuse(call->sandbox, json_text(call->body, "entry"), &call->caller,
	                            &report, &error);

	call_finish(result, report, &error, call);
}
