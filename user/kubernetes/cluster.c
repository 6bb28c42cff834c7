#include "kubernetes/cluster.h"

#include <errno.h>
#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/status_queue.h"
#include "kubernetes/unguarded.h"
#include "util/text.h"

#define MAX_REASON 250

/* Every node may have a pod for one policy's status. The fuller that is, the longer each waits,
 * so that most see it fill up and send nothing. */
#define STATUS_DELAY_MS 250
#define STATUS_DELAY_PER_ENTRY_MS 1000

struct cluster {
	struct cluster_hooks hooks;
	char *node, *pod_selector;
	struct kube_watch *pods, *namespaces;
	struct policy_watches policies;
	struct resources *resources;
	struct pod_events *events;
	struct status_queue *status;
	bool listed;    /* all four watches have been current together */
	bool announced; /* the hooks know that they are now */

	/* Changes are gathered, and passed on from the loop. */
	struct event *flush;
	json_t *changed_pods, *changed_namespaces; /* sets */
	bool all_changed;

	json_t *reported;  /* the caller's reasons, by a pod's key */
	json_t *unguarded; /* as unguarded_patch() takes them */
};

const char *cluster_problem(const struct cluster *cluster)
{
	const struct kube_watch *watches[] = { cluster->policies.cluster,
		                               cluster->policies.namespaced, cluster->namespaces,
		                               cluster->pods };

	for (size_t i = 0; i < ARRAY_SIZE(watches); i++)
		if (!kube_watch_is_current(watches[i]))
			return kube_watch_problem(watches[i]);
	return NULL;
}

json_t *cluster_pods(const struct cluster *cluster)
{
	return kube_watch_objects(cluster->pods);
}

const json_t *cluster_pod(const struct cluster *cluster, const char *namespace, const char *name)
{
	AUTO_FREE char *key = xasprintf("%s/%s", namespace, name);

	return json_object_get(cluster_pods(cluster), key);
}

struct pod_events *cluster_events(const struct cluster *cluster)
{
	return cluster->events;
}

static const json_t *namespace_of(const struct cluster *cluster, const json_t *pod)
{
	return json_object_get(kube_watch_objects(cluster->namespaces),
	                       object_text(pod, "metadata.namespace"));
}

bool cluster_is_terminating(const struct cluster *cluster, const json_t *pod)
{
	return object_at(pod, "metadata.deletionTimestamp") ||
	       object_at(namespace_of(cluster, pod), "metadata.deletionTimestamp");
}

int cluster_judge(struct cluster *cluster, const json_t *pod, struct ruling *ruling,
                  struct error *error)
{
	const char *name = object_text(pod, "metadata.namespace");
	const json_t *namespace = namespace_of(cluster, pod);

	*ruling = (struct ruling){ 0 };
	if (!cluster->listed)
		return fail(error, EAGAIN, "%s",
		            cluster_problem(cluster) ?: "the agent is starting");
	if (!namespace)
		return fail(error, EAGAIN, "the API server has not yet told of the namespace %s",
		            name);
	resources_judge(cluster->resources, pod, namespace, ruling);
	return 0;
}

static json_t *make_patch(void *context, const json_t *policy)
{
	const struct cluster *cluster = context;

	return cluster->listed ? unguarded_patch(policy, cluster->node, cluster->unguarded) : NULL;
}

static void review_status(struct cluster *cluster, const json_t *policy)
{
	AUTO_JSON json_t *patch = policy ? make_patch(cluster, policy) : NULL;
	json_t *entries = object_at(policy, "status.unguarded"), *entry;
	unsigned delay = STATUS_DELAY_MS;
	const char *name;

	if (!patch)
		return;
	json_object_foreach(entries, name, entry)
		if (json_object_size(entries) > POLICY_MAX_UNGUARDED / 4)
			delay += json_says(entry, "node", cluster->node)
			                 ? 0
			                 : STATUS_DELAY_PER_ENTRY_MS;

	AUTO_FREE char *key = object_key(policy);

	status_queue_add(cluster->status, key, delay);
}

static void review_statuses(struct cluster *cluster, const json_t *unguarded_pod)
{
	const json_t *key;
	size_t index;

	json_array_foreach(json_object_get(unguarded_pod, "policies"), index, key)
		review_status(cluster,
		              policy_watches_find(&cluster->policies, json_string_value(key)));
}

/* Takes the entry, which is NULL for a pod that is guarded or gone. */
static void set_unguarded(struct cluster *cluster, const char *key, json_t *entry)
{
	AUTO_JSON json_t *before = json_incref(json_object_get(cluster->unguarded, key));

	if (entry)
		json_object_set_new(cluster->unguarded, key, entry);
	else
		json_object_del(cluster->unguarded, key);
	review_statuses(cluster, before);
	review_statuses(cluster, entry);
}

static void report(struct cluster *cluster, const char *key, const json_t *pod)
{
	AUTO(ruling_clear) struct ruling ruling = { 0 };

	if (cluster_judge(cluster, pod, &ruling, &(struct error){ "" }))
		return;

	const char *reason = ruling.unguardable ?: json_text(cluster->reported, key);

	if (!ruling.selected || pod_object_has_ended(pod)) {
		set_unguarded(cluster, key, NULL);
		return;
	}
	if (ruling.problem)
		pod_events_warn(cluster->events, pod, "PolicyReduced", ruling.problem);
	if (reason) {
		AUTO_FREE char *message =
			xasprintf("A policy selects this pod, but cannot hold it: %s", reason);

		pod_events_warn(cluster->events, pod, "Unguarded", message);
	}
	set_unguarded(cluster, key,
	              reason ? json_pack("{ss sO}", "reason", reason, "policies", ruling.policies)
	                     : NULL);
}

void cluster_report_unguarded(struct cluster *cluster, const json_t *pod, const char *reason)
{
	AUTO_FREE char *key = object_key(pod);
	AUTO_FREE char *clipped = text_clipped(reason ?: "", MAX_REASON);
	const json_t *known = json_object_get(cluster_pods(cluster), key);

	if (!json_equal(object_at(known, "metadata.uid"), object_at(pod, "metadata.uid")))
		return;
	if (reason)
		json_object_set_new(cluster->reported, key, text_json(clipped));
	else if (json_object_del(cluster->reported, key))
		return;
	report(cluster, key, known);
}

/* An agent that ran before this one may have left entries. */
static void review_every_status(struct cluster *cluster, const struct kube_watch *watch)
{
	const char *key;
	json_t *policy;

	json_object_foreach(kube_watch_objects(watch), key, policy)
		review_status(cluster, policy);
}

static void on_flush(int fd, short what, void *context)
{
	struct cluster *cluster = context;
	bool announce = !cluster->announced && !cluster_problem(cluster);
	const char *key;
	json_t *pod;

	(void)fd, (void)what;
	cluster->listed |= announce;
	json_object_foreach(cluster_pods(cluster), key, pod) {
		const char *namespace = object_text(pod, "metadata.namespace");

		if (!cluster->listed || !(announce || cluster->all_changed ||
		                          json_object_get(cluster->changed_pods, key) ||
		                          json_object_get(cluster->changed_namespaces, namespace)))
			continue;
		report(cluster, key, pod);
		cluster->hooks.pod_changed(cluster->hooks.context, pod);
	}
	cluster->all_changed = false;
	json_object_clear(cluster->changed_pods);
	json_object_clear(cluster->changed_namespaces);
	if (!announce)
		return;
	cluster->announced = true;
	review_every_status(cluster, cluster->policies.cluster);
	review_every_status(cluster, cluster->policies.namespaced);
	cluster->hooks.current(cluster->hooks.context);
}

static void mark(struct cluster *cluster, json_t *set, const char *key)
{
	json_object_set_new(set, key, json_true());
	event_active(cluster->flush, 0, 0);
}

static void on_pod(void *context, const json_t *before, const json_t *after)
{
	struct cluster *cluster = context;
	AUTO_FREE char *key = object_key(after ?: before);

	if (after) {
		mark(cluster, cluster->changed_pods, key);
		return;
	}
	json_object_del(cluster->reported, key);
	set_unguarded(cluster, key, NULL);
	if (cluster->listed)
		cluster->hooks.pod_deleted(cluster->hooks.context, before);
	pod_events_forget(cluster->events, before);
}

static void on_namespace(void *context, const json_t *before, const json_t *after)
{
	struct cluster *cluster = context;

	(void)before;
	if (after)
		mark(cluster, cluster->changed_namespaces, object_text(after, "metadata.name"));
}

static void on_policy(void *context, const json_t *before, const json_t *after)
{
	struct cluster *cluster = context;
	const char *namespace = object_text(after ?: before, "metadata.namespace");

	if (resources_update(cluster->resources, before, after)) {
		cluster->all_changed |= !*namespace;
		mark(cluster, cluster->changed_namespaces, namespace);
	}
	review_status(cluster, after);
}

static void on_state(void *context)
{
	struct cluster *cluster = context;

	if (cluster_problem(cluster))
		cluster->announced = false;
	else
		event_active(cluster->flush, 0, 0);
}

static json_t *trim_namespace(const json_t *namespace)
{
	static const char *const kept[] = { "metadata.name", "metadata.labels",
		                            "metadata.deletionTimestamp", NULL };

	return object_pick(namespace, kept);
}

static void start_watches(struct cluster *cluster, struct kube *kube)
{
	struct kube_watch_spec common = { .state_changed = on_state, .context = cluster };
	struct kube_watch_spec pods = common, namespaces = common, policies = common;

	pods.path = "/api/v1/pods";
	pods.field_selector = cluster->pod_selector;
	pods.trim = pod_object_trim;
	pods.changed = on_pod;
	cluster->pods = kube_watch_start(kube, &pods);

	namespaces.path = "/api/v1/namespaces";
	namespaces.metadata_only = true;
	namespaces.trim = trim_namespace;
	namespaces.changed = on_namespace;
	cluster->namespaces = kube_watch_start(kube, &namespaces);

	policies.changed = on_policy;
	policy_watches_start(&cluster->policies, kube, policies);
}

struct cluster *cluster_open(struct kube *kube, const char *node, const struct cluster_hooks *hooks)
{
	struct cluster *cluster = xalloc(sizeof(*cluster));

	*cluster = (struct cluster){
		.hooks = *hooks,
		.node = xstrdup(node),
		.pod_selector = xasprintf("spec.nodeName=%s", node),
		.resources = resources_new(),
		.events = pod_events_new(kube, node),
		.status = status_queue_new(kube, &cluster->policies, make_patch, cluster),
		.flush = evtimer_new(kube_base(kube), on_flush, cluster),
		.changed_pods = json_object(),
		.changed_namespaces = json_object(),
		.reported = json_object(),
		.unguarded = json_object(),
	};
	start_watches(cluster, kube);
	return cluster;
}

void cluster_close(struct cluster *cluster)
{
	if (!cluster)
		return;
	kube_watch_stop(cluster->pods);
	kube_watch_stop(cluster->namespaces);
	policy_watches_stop(&cluster->policies);
	status_queue_free(cluster->status);
	pod_events_free(cluster->events);
	resources_free(cluster->resources);
	event_free(cluster->flush);
	json_decref(cluster->changed_pods);
	json_decref(cluster->changed_namespaces);
	json_decref(cluster->reported);
	json_decref(cluster->unguarded);
	free(cluster->node);
	free(cluster->pod_selector);
	free(cluster);
}
