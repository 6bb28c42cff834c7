/* Kubernetes Events on pods. They are merged and rate-limited, for each pod and for the node, so
 * the load on the API server does not grow with traffic. */
#pragma once

#include "kubernetes/api.h"

struct pod_events;

NOT_NULL struct pod_events *pod_events_new(struct kube *kube, const char *node);
void pod_events_free(struct pod_events *events);

/* Counts denials. `what` is such as "evil.example:443 (not-allowed)", and may hold any bytes.
 * `audit` is for those that were let through. */
void pod_events_denied(struct pod_events *events, const json_t *pod, const char *what,
                       unsigned long long count, bool audit);

/* A warning, which denials never crowd out. `reason` is one word, such as "Unguarded". It is
 * dropped if it repeats the pod's last message for that reason. */
void pod_events_warn(struct pod_events *events, const json_t *pod, const char *reason,
                     const char *message);

/* Call this when a pod is deleted. */
void pod_events_forget(struct pod_events *events, const json_t *pod);
