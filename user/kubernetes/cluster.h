/* The cluster as one node's agent sees it: that node's pods, the namespaces and the policies. It
 * also reports selected pods that cannot be guarded, in Events and in their policies' status.
 *
 * A pod is the API's object, less the fields that pod_object.c does not list. It lives until the
 * loop next runs, unless the caller takes a reference. */
#pragma once

#include "kubernetes/api.h"
#include "kubernetes/pod_events.h"
#include "kubernetes/resources.h"

struct cluster;

/* None is called before all has been listed once. */
struct cluster_hooks {
	/* The pod is new or has changed, or its ruling may have. */
	void (*pod_changed)(void *context, const json_t *pod);
	void (*pod_deleted)(void *context, const json_t *pod);

	/* cluster_problem() has turned NULL, and pod_changed() was called for every pod. A pod that
	 * is not among cluster_pods() now is gone. */
	void (*current)(void *context);
	void *context;
};

NOT_NULL struct cluster *cluster_open(struct kube *kube, const char *node,
                                      const struct cluster_hooks *hooks);
void cluster_close(struct cluster *cluster);

/* NULL while all four watches follow the server. Otherwise a new pod should wait, and this says
 * why. */
const char *cluster_problem(const struct cluster *cluster);

/* By NAMESPACE/NAME. Do not change it. */
json_t *cluster_pods(const struct cluster *cluster);

/* NULL if it is not known yet; pod_changed() tells when it is. */
const json_t *cluster_pod(const struct cluster *cluster, const char *namespace, const char *name);

/* Whether the pod, or its namespace, is being deleted. */
bool cluster_is_terminating(const struct cluster *cluster, const json_t *pod);

/* Rules by what was last heard. Returns -EAGAIN if that is not enough: before the first lists, or
 * while the pod's namespace is unknown. pod_changed() follows when it is. */
int cluster_judge(struct cluster *cluster, const json_t *pod, struct ruling *ruling,
                  struct error *error);

/* Reports a pod as unguarded for a reason of the caller's, until it goes or `reason` is NULL. */
void cluster_report_unguarded(struct cluster *cluster, const json_t *pod, const char *reason);

struct pod_events *cluster_events(const struct cluster *cluster);
