/* The routes that change a live sandbox. */
#include "daemon/routes.h"
#include "policy/grant.h"
#include "sandbox/change.h"

static void reply(int result, json_t *report, const struct error *error, void *call)
{
	if (result)
		call_fail(call, result, error);
	else
		call_reply(call, HTTP_OK, report);
}

static void submit(struct call *call, struct change_order order)
{
	order.caller = &call->caller;
	order.done = reply;
	order.context = call;
	change_submit(sandbox_by_id(call->sandbox), &order);
}

void route_reload(struct call *call)
{
	json_t *files = NULL, *documents = NULL;

	if (call_unpack(call, "{s?o, s?o}", "files", &files, "documents", &documents))
		submit(call, (struct change_order){ .kind = CHANGE_RELOAD,
		                                    .files = files || documents
		                                                     ? json_deep_copy(call->body)
		                                                     : NULL });
}

static void submit_with_entry(struct call *call, struct change_order order, const char *entry,
                              bool private)
{
	struct error error;

	if (grant_parse(entry, private, 0, &order.grant, &error))
		call_refuse(call, HTTP_BADREQUEST, "%s", error.text);
	else
		submit(call, order);
}

void route_grant(struct call *call)
{
	struct change_order order = { .kind = CHANGE_GRANT };
	const char *entry;
	json_t *duration;
	int private = false;

	if (call_unpack(call, "{s:s, s:o, s?b}", "entry", &entry, "for", &duration, "private",
	                &private) &&
	    call_duration(call, duration, &order.duration))
		submit_with_entry(call, order, entry, private);
}

void route_revoke(struct call *call)
{
	const char *entry;

	if (call_unpack(call, "{s:s}", "entry", &entry))
		submit_with_entry(call, (struct change_order){ .kind = CHANGE_REVOKE }, entry,
		                  false);
}

void route_lockdown(struct call *call)
{
	if (call_unpack(call, "{}"))
		call_reply(call, HTTP_OK,
		           change_lockdown(sandbox_by_id(call->sandbox), true, &call->caller));
}

void route_lift(struct call *call)
{
	call_reply(call, HTTP_OK,
	           change_lockdown(sandbox_by_id(call->sandbox), false, &call->caller));
}
