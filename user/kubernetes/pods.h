/* The node's pods, and keeping each one's sandbox as the cluster's policies say. */
#pragma once

#include "kubernetes/cluster.h"
#include "kubernetes/output.h"
#include "kubernetes/pod_sandbox.h"

struct pods;

struct pods_setup {
	struct kube *kube;
	struct output *output;
	const char *node;
	const char *own_namespace, *own_name; /* of the agent's pod */
	struct cluster_dns dns;
};

/* Reads the last agent's records, and starts to watch the cluster. */
int pods_start(const struct pods_setup *setup, struct pods **out, struct error *error);
void pods_stop(struct pods *pods); /* NULL is fine; the sandboxes stay */

/* Why a new pod would have to wait, or NULL. */
const char *pods_problem(const struct pods *pods);

/* Serves a request of cni/protocol.h. `netns` is the pod's, or -1. Returns zero or a negative
 * enum cni_code. */
int pods_serve(struct pods *pods, const json_t *request, int netns, struct error *error);

/* Checks that each guarded pod still has its sandbox, as after a new daemon's start. */
void pods_verify(struct pods *pods);

/* Adds the pod's name and present labels to one of the daemon's events, and acts on it. */
void pods_take_event(struct pods *pods, json_t *event);
