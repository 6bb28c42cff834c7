/* The routes that show, scan and end a sandbox. */
#include <errno.h>

#include "daemon/routes.h"
#include "util/net.h"

void route_scan(struct call *call)
{
	json_t *summary = NULL;
	struct error error;
	int result =
		sandbox_scan(call->sandbox, json_object_get(call->body, "links"),
	                     json_object_get(call->body, "pids"), &call->caller, &summary, &error);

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

void route_status(struct call *call)
{
	call_reply(call, HTTP_OK, sandbox_status(call->sandbox, call->caller.pid));
}

void route_orphan_status(struct call *call, struct orphan *orphan)
{
	call_reply(call, HTTP_OK, sandbox_orphan_summary(orphan));
}

void route_orphan_delete(struct call *call, struct orphan *orphan)
{
	json_t *reply = NULL;
	struct error error;
	int result = sandbox_detach_orphan(call->manager, orphan, &call->caller, &reply, &error);

	call_finish(result, reply, &error, call);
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
