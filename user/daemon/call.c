#include "daemon/call.h"

#include <errno.h>
#include <event2/buffer.h>
#include <linux/capability.h>
#include <stdarg.h>
#include <string.h>

#include "daemon/connection.h"
#include "daemon/peer.h"
#include "events/event_bus.h"
#include "events/labels.h"
#include "util/process.h"
#include "util/text.h"
#include "util/worker.h"

#define HTTP_CONFLICT 409

/* The loop parses a body of this size in about a millisecond. */
#define SMALL_BODY (32 << 10)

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
	call->loop = evhttp_connection_get_base(evhttp_request_get_connection(request));
	return authorize(call) ? call : NULL;
}

struct reading {
	struct call *call;
	const struct field *fields;
	struct evbuffer *text;
	void (*next)(struct call *call);
	int result;
	struct error error;
};

static void free_body(json_t *body)
{
	const json_t *value;
	const char *name;

	json_object_foreach(json_object_get(body, "secrets"), name, value)
		if (json_is_string(value))
			explicit_bzero((char *)json_string_value(value), json_string_length(value));
	json_decref(body);
}

/* On a worker thread, unless the body is small. */
static bool parse_body(void *context, bool quick)
{
	struct reading *reading = context;

	if (quick && reading->call->is_large)
		return false;

	char *text = (char *)evbuffer_pullup(reading->text, -1);
	size_t size = evbuffer_get_length(reading->text);

	reading->result = schema_read_body(reading->fields, text, size, &reading->call->body,
	                                   &reading->error);
	if (text)
		explicit_bzero(text, size); /* it may hold secrets */
	evbuffer_free(reading->text);
	if (reading->result)
		free_body(TAKE(reading->call->body));
	return true;
}

static void on_parsed(void *context)
{
	AUTO_FREE struct reading *reading = context;

	if (reading->result)
		call_fail(reading->call, reading->result, &reading->error);
	else
		reading->next(reading->call);
}

static int read_query(struct call *call, const struct field *fields, struct error *error)
{
	const struct evhttp_uri *uri = evhttp_request_get_evhttp_uri(call->request);
	int result = schema_read_query(fields, evhttp_uri_get_query(uri), &call->query, error);

	for (const struct evkeyval *each = call->query.tqh_first; !result && each;
	     each = each->next.tqe_next)
		if (!strcasecmp(each->key, "label"))
			result = labels_add(&call->selector, each->value, error);
	return result;
}

void call_read(struct call *call, const struct field *query, const struct field *body,
               void (*next)(struct call *call))
{
	struct error error;

	if (read_query(call, query, &error)) {
		call_fail(call, -EINVAL, &error);
		return;
	}

	struct reading *reading = xalloc(sizeof(*reading));

	*reading = (struct reading){ call, body, evbuffer_new(), .next = next };
	if (!reading->text ||
	    evbuffer_add_buffer(reading->text, evhttp_request_get_input_buffer(call->request)))
		abort();
	call->is_large = evbuffer_get_length(reading->text) > POLICY_SMALL_BYTES;
	if (evbuffer_get_length(reading->text) > SMALL_BODY) {
		worker_submit(parse_body, on_parsed, reading);
		return;
	}
	parse_body(reading, true);
	on_parsed(reading);
}

bool call_choose_rights(struct call *call, bool inherit)
{
	json_t *given = json_object_get(call->body, "read_as");

	if (given && call->caller.uid) {
		call_refuse(call, HTTP_FORBIDDEN, "only uid 0 may give \"read_as\"; leave it out");
		return false;
	}
	if (!given && inherit && !call->caller.uid)
		return true;
	call->read_as = json_incref(given) ?: peer_rights(connection_fd(call->request));
	if (call->read_as)
		return true;
	call_refuse(call, HTTP_INTERNAL, "cannot tell the caller's groups: %s", strerror(errno));
	return false;
}

__u64 call_number(const struct call *call, const char *name)
{
	return strtoull(evhttp_find_header(&call->query, name) ?: "0", NULL, 10);
}

void call_free(struct call *call)
{
	evhttp_clear_headers(&call->query);
	json_decref(call->selector);
	free_body(call->body);
	json_decref(call->read_as);
	json_decref(call->digests);
	free(call->name);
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

void call_send_output(struct evhttp_request *request, int status)
{
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
	                  "application/json");
	evhttp_send_reply(request, status, NULL, NULL);
}

void call_send(struct evhttp_request *request, int status, json_t *body)
{
	AUTO_JSON json_t *owned = body;
	AUTO_FREE char *line = event_to_line(owned);

	evbuffer_add(evhttp_request_get_output_buffer(request), line, strlen(line));
	call_send_output(request, status);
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
