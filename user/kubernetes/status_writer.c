#include "kubernetes/status_writer.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/policy_spec.h"
#include "kubernetes/status_queue.h"
#include "util/backoff.h"
#include "util/text.h"

#define CONDITION "Accepted"
#define NODE_CHECK_MS (300 * 1000)
#define NODE_METADATA                                                                              \
	"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json"
#define HTTP_NOT_FOUND 404

struct writer {
	struct kube *kube;
	struct policy_watches policies;
	struct status_queue *queue;

	/* A node that has left the cluster cannot remove its entries from status.unguarded. */
	struct event *node_timer;
	json_t *unchecked; /* the keys of the policies that name it, by node */
	json_t *gone;      /* the nodes to remove, as a set, by a policy's key */
	struct kube_call *node_call;
};

static const json_t *find_condition(const json_t *policy)
{
	const json_t *condition;
	size_t index;

	json_array_foreach(object_at(policy, "status.conditions"), index, condition)
		if (json_says(condition, "type", CONDITION))
			return condition;
	return NULL;
}

static json_int_t number_at(const json_t *object, const char *path)
{
	return (json_int_t)json_number_value(object_at(object, path));
}

static char *describe_fault(const json_t *policy, const struct error *error)
{
	AUTO_FREE char *fault = text_printable(error->text);
	json_int_t good = number_at(policy, "status.lastGoodGeneration");

	/* They are equal if an upgrade has made the spec bad. */
	if (good &&
	    !json_equal(object_at(policy, "spec"), object_at(policy, "status.lastGoodSpec")))
		return xasprintf("%s. Generation %lld stays in force.", fault, good);
	return xasprintf("%s. The policy selects its pods, and allows nothing.", fault);
}

static void patch_condition(json_t *patch, const json_t *policy)
{
	AUTO_FREE char *key = object_key(policy);
	AUTO(policy_spec_clear) struct policy_spec spec = { 0 };
	struct error error;
	bool valid = !policy_spec_read(key, object_text(policy, "spec"), &spec, &error);
	AUTO_FREE char *message =
		valid ? xstrdup("The spec loads.") : describe_fault(policy, &error);
	json_int_t generation = number_at(policy, "metadata.generation");
	const json_t *before = find_condition(policy);
	const char *status = valid ? "True" : "False";
	bool same_status = json_says(before, "status", status);

	if (valid &&
	    !json_equal(object_at(policy, "spec"), object_at(policy, "status.lastGoodSpec")))
		json_object_set(patch, "lastGoodSpec", object_at(policy, "spec"));
	if (valid && number_at(policy, "status.lastGoodGeneration") != generation)
		json_object_set_new(patch, "lastGoodGeneration", json_integer(generation));
	if (same_status && json_says(before, "message", message) &&
	    number_at(before, "observedGeneration") == generation)
		return;

	json_t *since = same_status ? json_incref(object_at(before, "lastTransitionTime")) : NULL;

	json_object_set_new(patch, "conditions",
	                    json_pack("[{ss ss ss ss sI so}]", "type", CONDITION, "status", status,
	                              "reason", valid ? "Valid" : "Invalid", "message", message,
	                              "observedGeneration", generation, "lastTransitionTime",
	                              since ?: object_time_now()));
}

static void patch_gone_nodes(json_t *patch, const json_t *policy, json_t *gone)
{
	AUTO_FREE char *key = object_key(policy);
	AUTO_JSON json_t *removals = json_object();
	json_t *entries = object_at(policy, "status.unguarded"), *entry;
	const char *pod;

	json_object_foreach(entries, pod, entry)
		if (json_object_get(json_object_get(gone, key), object_text(entry, "node")))
			json_object_set_new(removals, pod, json_null());
	json_object_del(gone, key);
	if (json_object_size(removals))
		json_object_set(patch, "unguarded", removals);
}

static json_t *make_patch(void *context, const json_t *policy)
{
	struct writer *writer = context;
	AUTO_JSON json_t *patch = json_object();

	patch_condition(patch, policy);
	patch_gone_nodes(patch, policy, writer->gone);
	return json_object_size(patch) ? TAKE(patch) : NULL;
}

static void on_policy(void *context, const json_t *before, const json_t *after)
{
	struct writer *writer = context;
	AUTO_FREE char *key = object_key(after ?: before);

	if (after)
		status_queue_add(writer->queue, key, 0);
	else
		json_object_del(writer->gone, key);
}

static void add_to_set(json_t *sets, const char *key, const char *member)
{
	if (!json_object_get(sets, key))
		json_object_set_new(sets, key, json_object());
	json_object_set_new(json_object_get(sets, key), member, json_true());
}

static void check_next_node(struct writer *writer);

static void on_node(void *context, const struct kube_reply *reply)
{
	struct writer *writer = context;
	void *first = json_object_iter(writer->unchecked);
	const char *node = json_object_iter_key(first), *key;
	json_t *value;

	writer->node_call = NULL;
	if (reply->status == HTTP_NOT_FOUND) {
		json_object_foreach(json_object_iter_value(first), key, value) {
			add_to_set(writer->gone, key, node);
			status_queue_add(writer->queue, key, 0);
		}
	} else if (reply->problem) {
		complain("cannot tell whether the node %s still exists: %s", node, reply->problem);
		json_object_clear(writer->unchecked);
	}
	if (json_object_size(writer->unchecked))
		json_object_del(writer->unchecked, node);
	check_next_node(writer);
}

static void check_next_node(struct writer *writer)
{
	void *first = json_object_iter(writer->unchecked);

	if (!first) {
		timer_start_ms(writer->node_timer, NODE_CHECK_MS);
		return;
	}

	AUTO_FREE char *node = kube_escape(json_object_iter_key(first));
	AUTO_FREE char *path = xasprintf("/api/v1/nodes/%s", node);
	struct kube_request request = {
		.path = path, .accept = NODE_METADATA, .done = on_node, .context = writer
	};

	writer->node_call = kube_send(writer->kube, &request);
}

static void gather_nodes(struct writer *writer, const struct kube_watch *watch)
{
	const char *key, *pod;
	json_t *policy, *entry;

	json_object_foreach(kube_watch_objects(watch), key, policy)
		json_object_foreach(object_at(policy, "status.unguarded"), pod, entry)
			if (*object_text(entry, "node"))
				add_to_set(writer->unchecked, object_text(entry, "node"), key);
}

static void on_node_timer(int fd, short what, void *context)
{
	struct writer *writer = context;

	(void)fd, (void)what;
	gather_nodes(writer, writer->policies.cluster);
	gather_nodes(writer, writer->policies.namespaced);
	check_next_node(writer);
}

static void on_state(void *context)
{
	struct writer *writer = context;

	if (!writer->node_call && kube_watch_is_current(writer->policies.cluster) &&
	    kube_watch_is_current(writer->policies.namespaced))
		timer_start_ms(writer->node_timer, 0);
}

static void on_signal(int fd, short what, void *base)
{
	(void)fd, (void)what;
	event_base_loopbreak(base);
}

static void serve(struct event_base *base, struct kube *kube)
{
	struct writer writer = { .kube = kube, .unchecked = json_object(), .gone = json_object() };
	struct event *term = evsignal_new(base, SIGTERM, on_signal, base);
	struct event *interrupt = evsignal_new(base, SIGINT, on_signal, base);

	event_add(term, NULL);
	event_add(interrupt, NULL);
	writer.node_timer = evtimer_new(base, on_node_timer, &writer);
	writer.queue = status_queue_new(kube, &writer.policies, make_patch, &writer);
	policy_watches_start(&writer.policies, kube,
	                     (struct kube_watch_spec){ .changed = on_policy,
	                                               .state_changed = on_state,
	                                               .context = &writer });
	event_base_dispatch(base);
	policy_watches_stop(&writer.policies);
	status_queue_free(writer.queue);
	kube_cancel(writer.node_call);
	event_free(writer.node_timer);
	event_free(term);
	event_free(interrupt);
	json_decref(writer.unchecked);
	json_decref(writer.gone);
}

int status_writer_run(struct error *error)
{
	struct event_base *base = event_base_new();
	struct kube *kube = NULL;

	if (!base)
		return fail(error, ENOMEM, "cannot make an event loop");
	signal(SIGPIPE, SIG_IGN);

	int result = kube_open(base, &kube, error);

	if (!result)
		serve(base, kube);
	kube_close(kube);
	event_base_free(base);
	return result;
}
