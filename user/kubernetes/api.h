/* Requests to the Kubernetes API server, from inside a pod, on a libevent loop. */
#pragma once

#include <event2/event.h>
#include <stdbool.h>

#include "util/error.h"

#define KUBE_MERGE_PATCH "application/merge-patch+json"
#define KUBE_MAX_REPLY (16 << 20)

struct kube;
struct kube_call;

struct kube_reply {
	int status;           /* HTTP's, or 0 if no whole reply came */
	const json_t *body;   /* NULL if it was streamed, or is not JSON */
	unsigned retry_after; /* in seconds, or 0 */
	const char *problem;  /* NULL if the status is 2xx */
};

struct kube_request {
	const char *method; /* NULL for GET */
	const char *path;   /* with its query */
	const json_t *body;
	const char *content_type, *accept; /* NULL for JSON */
	unsigned timeout;                  /* in seconds, for all of it; 0 for 30 */

	/* If set, this takes the body of a 200 as it comes, after one call with no bytes. It
	 * returns false to end the call, and must not use this module. */
	bool (*stream)(void *context, const char *bytes, size_t size);

	/* Called once, from the loop, and then the call is gone. May be NULL. */
	void (*done)(void *context, const struct kube_reply *reply);
	void *context;
};

/* Takes the server from KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT, and `token` and
 * `ca.crt` from the pod's service account, or from the folder that POSTERN_SERVICE_ACCOUNT names.
 */
int kube_open(struct event_base *base, struct kube **opened, struct error *error);

/* Cancels the calls that remain. */
void kube_close(struct kube *kube);

struct event_base *kube_base(const struct kube *kube);

/* Copies what it needs of the request. */
NOT_NULL struct kube_call *kube_send(struct kube *kube, const struct kube_request *request);

/* `done` is not called. NULL is ignored. */
void kube_cancel(struct kube_call *call);

/* Escapes a part of a path or a query. */
NOT_NULL char *kube_escape(const char *text);
