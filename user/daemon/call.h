/* One request to the API, and its reply. */
#pragma once

#include <event2/http.h>
#include <event2/keyvalq_struct.h>

#include "sandbox/sandbox.h"

struct call {
	struct evhttp_request *request;
	struct api_peer caller;
	int pidfd; /* of the caller */
	struct evkeyvalq query;
	json_t *body; /* an object, empty if the request had none */
	struct sandbox_manager *manager;
	struct sandbox *sandbox; /* the one in the path, if any; only until the route returns */
};

/* Reads a request. If it is malformed, this replies and gives NULL. */
struct call *call_new(struct sandbox_manager *manager, struct evhttp_request *request);
void call_free(struct call *call);

/* A parameter of the query is there, and is neither "0" nor "false". */
bool call_flag(const struct call *call, const char *name);

/* These read the body, as json_unpack() does, and a duration in it. If that fails, they end the
 * call. */
bool call_unpack(struct call *call, const char *format, ...);
bool call_duration(struct call *call, const json_t *value, __u64 *duration);

/* These end the call. The first takes over the body. */
void call_reply(struct call *call, int status, json_t *body);
void call_fail(struct call *call, int result, const struct error *error);
PRINTF(3, 4) void call_refuse(struct call *call, int status, const char *format, ...);

/* A `sandbox_done` whose context is the call. It replies with 200, or with the error. */
void call_finish(int result, json_t *body, const struct error *error, void *call);
