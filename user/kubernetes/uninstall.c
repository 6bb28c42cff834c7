#include "kubernetes/uninstall.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "kubernetes/api.h"
#include "kubernetes/object.h"
#include "util/clock.h"

#define PAUSE_US 500000
#define CONTAINERS "/spec/template/spec/containers"

struct exchange {
	struct kube *kube;
	const char *path;
	int status;
	json_t *daemonset; /* NULL after a failure */
	struct error *error;
};

static void on_reply(void *context, const struct kube_reply *reply)
{
	struct exchange *exchange = context;

	exchange->status = reply->status;
	if (reply->problem)
		error_format(exchange->error, 0, "%s", reply->problem);
	else
		exchange->daemonset = json_incref((json_t *)reply->body);
	event_base_loopbreak(kube_base(exchange->kube));
}

static void send_and_wait(struct exchange *exchange, const json_t *patch)
{
	json_decref(TAKE(exchange->daemonset));
	kube_send(exchange->kube,
	          &(struct kube_request){ .method = patch ? "PATCH" : NULL,
	                                  .path = exchange->path,
	                                  .body = patch,
	                                  .content_type =
	                                          patch ? "application/json-patch+json" : NULL,
	                                  .done = on_reply,
	                                  .context = exchange });
	event_base_loop(kube_base(exchange->kube), EVLOOP_NO_EXIT_ON_EMPTY);
}

static bool is_removing(const json_t *daemonset)
{
	const json_t *first =
		json_array_get(object_at(daemonset, "spec.template.spec.containers"), 0);
	const json_t *word;
	size_t i;

	json_array_foreach(json_object_get(first, "args"), i, word)
		if (!strcmp(json_string_value(word) ?: "", "--remove"))
			return true;
	return false;
}

/* All nodes at once. Each old pod serves until its successor has started. */
static json_t *removal_patch(void)
{
	return json_pack("[{s:s, s:s, s:s}, {s:s, s:s, s:i}, {s:s, s:s, s:{s:s, s:{s:s, s:i}}}]",
	                 "op", "add", "path", CONTAINERS "/0/args/-", "value", "--remove", "op",
	                 "add", "path", "/spec/minReadySeconds", "value", 0, "op", "add", "path",
	                 "/spec/updateStrategy", "value", "type", "RollingUpdate", "rollingUpdate",
	                 "maxSurge", "100%", "maxUnavailable", 0);
}

static json_int_t number_at(const json_t *daemonset, const char *path)
{
	return json_integer_value(object_at(daemonset, path));
}

static bool has_rolled_out(const json_t *daemonset, struct error *error)
{
	json_int_t nodes = number_at(daemonset, "status.desiredNumberScheduled");
	json_int_t updated = number_at(daemonset, "status.updatedNumberScheduled");
	json_int_t ready = number_at(daemonset, "status.numberReady");

	error_format(error, 0,
	             "of %lld nodes, %lld have the pod that removes it, and %lld a ready one",
	             nodes, updated, ready);
	return number_at(daemonset, "status.observedGeneration") >=
	               number_at(daemonset, "metadata.generation") &&
	       updated >= nodes && ready >= nodes;
}

static int roll_out(struct exchange *exchange, __u64 deadline, struct error *error)
{
	AUTO_JSON json_t *patch = removal_patch();

	for (;; usleep(PAUSE_US)) {
		send_and_wait(exchange, NULL);
		if (exchange->daemonset && !is_removing(exchange->daemonset))
			send_and_wait(exchange, patch);
		if (exchange->status == 404 ||
		    (exchange->daemonset && has_rolled_out(exchange->daemonset, error)))
			return 0;
		if (exchange->status == 403 || exchange->status == 422)
			return fail(error, EPERM, "cannot change the DaemonSet: %s", error->text);
		if (clock_now() >= deadline)
			return fail(error, ETIMEDOUT,
			            "Postern is not removed from every node: %s. Mend or delete "
			            "the nodes "
			            "whose Postern pod is not ready, and uninstall again",
			            error->text);
	}
}

int uninstall_run(const char *namespace, const char *daemonset, __u64 wait, struct error *error)
{
	AUTO_FREE char *space = kube_escape(namespace), *name = kube_escape(daemonset);
	AUTO_FREE char *path = xasprintf("/apis/apps/v1/namespaces/%s/daemonsets/%s", space, name);
	struct exchange exchange = { .path = path, .error = error };
	struct event_base *loop = event_base_new();

	if (!loop)
		return fail(error, errno, "cannot make an event loop: %m");

	int result = kube_open(loop, &exchange.kube, error);

	if (!result) {
		error_format(error, 0, "the API server's answer is no JSON");
		result = roll_out(&exchange, clock_now() + wait, error);
		kube_close(exchange.kube);
	}
	json_decref(exchange.daemonset);
	event_base_free(loop);
	return result;
}
