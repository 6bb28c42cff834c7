/* The routes that change a live sandbox. */
#include "daemon/routes.h"
#include "policy/grant.h"
#include "util/text.h"

#define MAX_REASON 512

/* NULL if the body has neither. A source goes into the record, so it takes no other key. */
static json_t *files_of(const json_t *body)
{
	json_t *files = json_object_get(body, "files"),
	       *documents = json_object_get(body, "documents");

	return files || documents
	               ? json_pack("{s:O*, s:O*}", "files", files, "documents", documents)
	               : NULL;
}

bool reload_check(struct call *call)
{
	AUTO_JSON json_t *files = files_of(call->body);

	if (!json_object_get(call->body, "policy") || !files)
		return call_choose_rights(call, true);
	call_refuse(call, HTTP_BADREQUEST,
	            "give either a whole \"policy\", or \"files\" and \"documents\"");
	return false;
}

void reload_submit(const struct call *call, struct sandbox *sandbox, sandbox_done *done,
                   void *context)
{
	json_t *policy = json_object_get(call->body, "policy");
	struct change_request request = {
		.kind = CHANGE_RELOAD,
		.files = json_incref(policy) ?: files_of(call->body),
		.whole = policy,
		.secrets = json_incref(json_object_get(call->body, "secrets")),
		.read_as = json_incref(call->read_as),
		.caller = &call->caller,
		.done = done,
		.context = context,
	};

	sandbox_change(sandbox, &request);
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
