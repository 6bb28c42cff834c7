#include "daemon/api.h"

#include <errno.h>
#include <string.h>

#include "container/inspector.h"
#include "daemon/connection.h"
#include "daemon/listener.h"
#include "daemon/routes.h"
#include "util/text.h"

#define MAX_HEAD (16 << 10)
#define MAX_BODY (2 * POLICY_MAX_BYTES)

/* A '*' in a path stands for a sandbox's name or id. */
static const struct route {
	enum evhttp_cmd_type method;
	const char *path;
	void (*handle)(struct call *call);
	const struct field *query, *body;                                /* all that it takes */
	void (*handle_orphan)(struct call *call, struct orphan *orphan); /* NULL to refuse one */
} routes[] = {
	{ EVHTTP_REQ_GET, "/v1/status", .handle = route_daemon },
	{ EVHTTP_REQ_GET, "/v1/ca", .handle = route_ca },
	{ EVHTTP_REQ_GET, "/v1/events", .handle = route_events, .query = events_query },
	{ EVHTTP_REQ_GET, "/v1/history", .handle = route_history, .query = history_query },
	{ EVHTTP_REQ_GET, "/v1/sandboxes", .handle = route_list, .query = list_query },
	{ EVHTTP_REQ_POST, "/v1/sandboxes", .handle = route_create, .body = create_body },
	{ EVHTTP_REQ_PUT, "/v1/sandboxes/*", .handle = route_put, .body = create_body },
	{ EVHTTP_REQ_GET, "/v1/sandboxes/*", .handle = route_status,
	  .handle_orphan = route_orphan_status },
	{ EVHTTP_REQ_DELETE, "/v1/sandboxes/*", .handle = route_delete,
	  .handle_orphan = route_orphan_delete },
	{ EVHTTP_REQ_GET, "/v1/sandboxes/*/explain", .handle = route_explain,
	  .query = explain_query },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/scan", .handle = route_scan, .body = scan_body },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/reload", .handle = route_reload, .body = reload_body },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/grant", .handle = route_grant, .body = grant_body },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/revoke", .handle = route_revoke, .body = revoke_body },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/approve", .handle = route_approve,
	  .body = approve_body },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/refuse", .handle = route_refuse, .body = revoke_body },
	{ EVHTTP_REQ_GET, "/v1/pending", .handle = route_pending, .query = pending_query },
	{ EVHTTP_REQ_POST, "/v1/sandboxes/*/lockdown", .handle = route_lockdown },
	{ EVHTTP_REQ_DELETE, "/v1/sandboxes/*/lockdown", .handle = route_lift },
	{ EVHTTP_REQ_POST, "/v1/reload", .handle = route_reload_selected, .query = selector_query,
	  .body = reload_body },
	{ EVHTTP_REQ_POST, "/v1/lockdown", .handle = route_lockdown_selected,
	  .query = selector_query },
	{ EVHTTP_REQ_DELETE, "/v1/lockdown", .handle = route_lockdown_selected,
	  .query = selector_query },
	{ EVHTTP_REQ_GET, "/metrics", .handle = route_metrics },
};

static struct evhttp *server;

/* The caller frees `name`, which is what the star matched. */
static bool matches(const char *pattern, const char *path, char **name)
{
	size_t fixed = strcspn(pattern, "*");

	if (!pattern[fixed] || strncmp(pattern, path, fixed) != 0)
		return !strcmp(pattern, path);

	size_t length = strcspn(path + fixed, "/");
	AUTO_FREE char *encoded = xstrndup(path + fixed, length);

	/* A NUL would cut the name short, perhaps to another sandbox's. */
	if (!length || strstr(encoded, "%00") ||
	    strcmp(pattern + fixed + 1, path + fixed + length) != 0)
		return false;
	*name = evhttp_uridecode(encoded, 0, NULL);
	return *name;
}

static void dispatch(struct call *call)
{
	/* PUT makes the sandbox that it names. */
	const char *name = call->route->method == EVHTTP_REQ_PUT ? NULL : call->name;
	struct sandbox *sandbox = name ? sandbox_find(call->manager, name) : NULL;
	struct orphan *orphan = name && !sandbox ? sandbox_find_orphan(call->manager, name) : NULL;

	if (orphan && call->route->handle_orphan) {
		call->route->handle_orphan(call, orphan);
		return;
	}
	if (orphan) {
		call_fail(call, -EEXIST, &(struct error){ ORPHAN_PROBLEM });
		return;
	}
	if (name && !sandbox && sandbox_count_postponed(call->manager)) {
		call_refuse(call, HTTP_NOTFOUND,
		            "there is no sandbox '%s' yet: the state folder's disk is full, so %zu "
		            "could not be taken over. They stay guarded, without look-ups; make "
		            "room there",
		            name, sandbox_count_postponed(call->manager));
		return;
	}
	if (name && !sandbox) {
		call_refuse(call, HTTP_NOTFOUND,
		            "there is no sandbox '%s'; 'postern ls' lists them", name);
		return;
	}
	call->sandbox = sandbox;
	call->route->handle(call);
}

static void on_request(struct evhttp_request *request, void *manager)
{
	const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request)) ?: "";
	struct call *call = call_new(manager, request);
	bool known = false;

	if (!call)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		AUTO_FREE char *name = NULL;

		if (!matches(routes[i].path, path, &name))
			continue;
		if (routes[i].method == evhttp_request_get_command(request)) {
			call->route = &routes[i];
			call->name = TAKE(name);
			call_read(call, routes[i].query, routes[i].body, dispatch);
			return;
		}
		known = true;
	}
	if (known)
		call_refuse(call, HTTP_BADMETHOD, "%s does not take that method", path);
	else
		call_refuse(call, HTTP_NOTFOUND, "there is no route %s", path);
}

int api_start(struct event_base *loop, struct sandbox_manager *manager, const char *path,
              struct error *error)
{
	server = evhttp_new(loop);
	evhttp_set_max_headers_size(server, MAX_HEAD);
	evhttp_set_max_body_size(server, MAX_BODY);
	connections_track(server);
	evhttp_set_gencb(server, on_request, manager);
	return listener_start(loop, server, path, error);
}

void api_stop(void)
{
	if (!server)
		return;
	listener_stop();
	inspector_stop();
	evhttp_free(TAKE(server));
	connections_clear();
}
