#include "daemon/call.h"

#include <errno.h>
#include <event2/buffer.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <string.h>

#include "daemon/connection.h"
#include "daemon/peer.h"
#include "events/event_bus.h"
#include "util/process.h"
#include "util/text.h"

#define HTTP_FORBIDDEN 403
#define HTTP_CONFLICT 409

/* Ends the call unless its caller has CAP_NET_ADMIN. A sandboxed uid 0 may find the socket, but it
 * has no capabilities. */
static bool authorize(struct call *call)
{
	call->pidfd = peer_pin(connection_fd(call->request), connection_accept_time(call->request),
	                       &call->caller);
	if (call->pidfd < 0 && call->pidfd != -ESRCH)
		call_refuse(call, HTTP_INTERNAL, "cannot tell which process is calling: %s",
		            strerror(-call->pidfd));
	else if (call->pidfd < 0 || !process_is_capable(call->caller.pid, CAP_NET_ADMIN) ||
	         !peer_exists(call->pidfd))
		call_refuse(call, HTTP_FORBIDDEN, "the API is for root with CAP_NET_ADMIN");
	else
		return true;
	return false;
}

struct call *call_new(struct sandbox_manager *manager, struct evhttp_request *request)
{
	struct call *call = xalloc(sizeof(*call));

	connection_got_request(request);
	call->pidfd = -1;
	call->manager = manager;
	call->request = request;
	return authorize(call) ? call : NULL;
}

bool call_read(struct call *call, const struct field *query, const struct field *body)
{
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(call->request);
	struct evbuffer *input = evhttp_request_get_input_buffer(call->request);
	struct error error;

	if (!schema_read_query(query, evhttp_uri_get_query(uri), &call->query, &error) &&
	    !schema_read_body(body, (char *)evbuffer_pullup(input, -1), evbuffer_get_length(input),
	                      &call->body, &error))
		return true;
	call_fail(call, -EINVAL, &error);
	return false;
}

void call_free(struct call *call)
{
	evhttp_clear_headers(&call->query);
	json_decref(call->body);
	release_fd(&call->pidfd);
	free(call);
}

bool call_flag(const struct call *call, const char *name)
{
	const char *value = evhttp_find_header(&call->query, name);

	return value && strcmp(value, "0") != 0 && strcmp(value, "false") != 0;
}

bool call_is_true(const struct call *call, const char *key)
{
	return json_is_true(json_object_get(call->body, key));
}

void call_send(struct evhttp_request *request, int status, json_t *body)
{
	AUTO_JSON json_t *owned = body;
	AUTO_FREE char *line = event_to_line(owned);

	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  "application/json");
	evbuffer_add(evhttp_request_get_output_buffer(request), line, strlen(line));
	evhttp_send_reply(request, status, NULL, NULL);
}

void call_reply(struct call *call, int status, json_t *body)
{
	call_send(call->request, status, body);
	call_free(call);
}

void call_refuse(struct call *call, int status, const char *format, ...)
{
	char message[2048];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	call_reply(call, status, json_pack("{s:o}", "error", text_json(message)));
}

static int status_of(int result)
{
	switch (-result) {
	case EINVAL:
		return HTTP_BADREQUEST;
	case ESRCH:
		return HTTP_NOTFOUND;
	case EEXIST:
		return HTTP_CONFLICT;
	default:
		return HTTP_INTERNAL;
	}
}

void call_fail(struct call *call, int result, const struct error *error)
{
	call_refuse(call, status_of(result), "%s", error->text);
}

void call_finish(int result, json_t *body, const struct error *error, void *call)
{
	if (result)
		call_fail(call, result, error);
	else
		call_reply(call, HTTP_OK, body);
}
