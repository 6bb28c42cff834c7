/* Makes, changes and ends a pod's sandbox through the daemon's API. Each step is noted in the pod's
 * record first, so that the next agent can finish it. Errors are those of client/client.h. */
#pragma once

#include "kubernetes/pod_record.h"

#define LABEL_NAMESPACE "io.kubernetes.pod.namespace"
#define LABEL_POD "io.kubernetes.pod.name"
#define LABEL_UID "io.kubernetes.pod.uid"

struct cluster_dns {
	const char *domain;
	json_t *servers; /* or NULL for those of the daemon's resolv.conf */
};

/* The pod's own labels, and the three above. */
json_t *pod_labels(const json_t *pod);
NOT_NULL char *pod_sandbox_name(const json_t *pod);

/* Whether a working sandbox holds the pod's cgroup: 1, 0 or a negative errno. */
int pod_sandbox_exists(struct pod_record *record, struct error *error);

/* `links` are the names of veths. */
int pod_sandbox_create(struct pod_record *record, const json_t *pod, const struct cluster_dns *dns,
                       const json_t *links, const json_t *source, struct error *error);
int pod_sandbox_add_links(const struct pod_record *record, const json_t *links,
                          struct error *error);

/* By the record alone. */
bool pod_sandbox_is_current(const struct pod_record *record, const json_t *source, bool lockdown);

/* Calls the daemon only for what differs. */
int pod_sandbox_update(struct pod_record *record, const json_t *source, bool lockdown,
                       struct error *error);
int pod_sandbox_end(struct pod_record *record, struct error *error);
