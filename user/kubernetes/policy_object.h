/* EgressPolicies and ClusterEgressPolicies as objects in the API. Only the first have a
 * namespace. */
#pragma once

#include "kubernetes/watch.h"

#define POLICY_MAX_UNGUARDED 32 /* as in the CRDs */

/* Keeps metadata.{name,namespace,uid,generation}, and status.{conditions,unguarded,lastGoodSpec,
 * lastGoodGeneration}. "spec" becomes JSON text, which is a tenth of the size. */
json_t *policy_object_trim(const json_t *policy);

/* Both kinds, in one cache each. */
struct policy_watches {
	struct kube_watch *namespaced, *cluster;
};

/* It takes the callbacks and their context from `spec`. */
void policy_watches_start(struct policy_watches *watches, struct kube *kube,
                          struct kube_watch_spec spec);
void policy_watches_stop(struct policy_watches *watches);

/* By object_key(). NULL if there is none. */
json_t *policy_watches_find(const struct policy_watches *watches, const char *key);

/* Merges `status` into the policy's, unless another of that name has taken its place. */
struct kube_call *policy_object_patch(struct kube *kube, const json_t *policy, json_t *status,
                                      void (*done)(void *context, const struct kube_reply *reply),
                                      void *context);
