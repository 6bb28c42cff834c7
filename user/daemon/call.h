/* One request to the API, and its reply. */
#pragma once

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "daemon/schema.h"
#include "sandbox/sandbox.h"

#define HTTP_FORBIDDEN 403

struct call {
	struct evhttp_request *request;
	struct api_peer caller;
	int pidfd; /* of the caller */
	struct event_base *loop;
	char *name; /* of the sandbox in the path, or NULL */
	struct evkeyvalq query;
	json_t *selector; /* the query's labels, or NULL */
	json_t *body;     /* an object, empty if the request had none */
	bool is_large;    /* its body would hold up the quick worker thread */
	json_t *digests;  /* of the body of a PUT */
	json_t *read_as;  /* see call_choose_rights() */
	const struct route *route;
	struct sandbox_manager *manager;
	struct sandbox *sandbox; /* the one in the path, if any; only until the route returns */
};

/* Authorizes a request. If that fails, this replies and returns NULL. */
struct call *call_new(struct sandbox_manager *manager, struct evhttp_request *request);
void call_free(struct call *call);

/* Fills in the query and the body, and then calls `next`: from the loop, if the body is large. If
 * they hold other fields than these, this replies with 400 instead, and frees the call. */
void call_read(struct call *call, const struct field *query, const struct field *body,
               void (*next)(struct call *call));

/* Sets `read_as`, the rights with which secrets' files are read: the body's, or else the caller's.
 * With `inherit` they stay NULL for root, so that root's reload does not lend its rights to a
 * user's policy. If this fails, it replies and frees the call. */
bool call_choose_rights(struct call *call, bool inherit);

/* The value of a parameter that is a whole number, or zero. */
__u64 call_number(const struct call *call, const char *name);

/* Whether the query has the parameter, with a value other than "0" or "false". */
bool call_flag(const struct call *call, const char *name);

/* Whether the body has the key, with the value true. */
bool call_is_true(const struct call *call, const char *key);

/* Replies to a request that has no call, and takes ownership of the body. */
void call_send(struct evhttp_request *request, int status, json_t *body);

/* The same with the JSON that is in the request's output buffer. */
void call_send_output(struct evhttp_request *request, int status);

/* These send the reply and free the call. call_reply() takes ownership of the body. */
void call_reply(struct call *call, int status, json_t *body);
void call_fail(struct call *call, int result, const struct error *error);
PRINTF(3, 4) void call_refuse(struct call *call, int status, const char *format, ...);

/* A `sandbox_done` whose context is the call. It replies with 200, or with the error. */
void call_finish(int result, json_t *body, const struct error *error, void *call);
