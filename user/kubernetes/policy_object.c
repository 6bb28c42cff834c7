#include "kubernetes/policy_object.h"

#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/policy_spec.h"

#define API "/apis/" KUBE_GROUP "/v1alpha1"

json_t *policy_object_trim(const json_t *policy)
{
	static const char *const kept[] = {
		"metadata.name",       "metadata.namespace",        "metadata.uid",
		"metadata.generation", "status.conditions",         "status.unguarded",
		"status.lastGoodSpec", "status.lastGoodGeneration", NULL,
	};
	json_t *trimmed = object_pick(policy, kept);
	json_t *spec = policy_spec_to_text(json_object_get(policy, "spec"));

	if (json_equal(spec, object_at(trimmed, "status.lastGoodSpec")))
		json_object_set(json_object_get(trimmed, "status"), "lastGoodSpec", spec);
	json_object_set_new(trimmed, "spec", spec);
	return trimmed;
}

void policy_watches_start(struct policy_watches *watches, struct kube *kube,
                          struct kube_watch_spec spec)
{
	spec.trim = policy_object_trim;
	spec.consistent = true; /* an old list could lift a denial */
	spec.path = API "/egresspolicies";
	watches->namespaced = kube_watch_start(kube, &spec);
	spec.path = API "/clusteregresspolicies";
	watches->cluster = kube_watch_start(kube, &spec);
}

void policy_watches_stop(struct policy_watches *watches)
{
	kube_watch_stop(watches->namespaced);
	kube_watch_stop(watches->cluster);
}

json_t *policy_watches_find(const struct policy_watches *watches, const char *key)
{
	const struct kube_watch *watch = strchr(key, '/') ? watches->namespaced : watches->cluster;

	return json_object_get(kube_watch_objects(watch), key);
}

struct kube_call *policy_object_patch(struct kube *kube, const json_t *policy, json_t *status,
                                      void (*done)(void *context, const struct kube_reply *reply),
                                      void *context)
{
	AUTO_FREE char *namespace = kube_escape(object_text(policy, "metadata.namespace"));
	AUTO_FREE char *name = kube_escape(object_text(policy, "metadata.name"));
	AUTO_FREE char *path = *namespace ? xasprintf(API "/namespaces/%s/egresspolicies/%s/status",
	                                              namespace, name)
	                                  : xasprintf(API "/clusteregresspolicies/%s/status", name);
	AUTO_JSON json_t *body = json_pack("{s{ss} sO}", "metadata", "uid",
	                                   object_text(policy, "metadata.uid"), "status", status);
	struct kube_request request = { .method = "PATCH",
		                        .path = path,
		                        .body = body,
		                        .content_type = KUBE_MERGE_PATCH,
		                        .done = done,
		                        .context = context };

	return kube_send(kube, &request);
}
