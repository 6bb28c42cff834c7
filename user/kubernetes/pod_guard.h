/* Makes one pod's sandbox what the cluster's policies say, and reports where that fails. */
#pragma once

#include "kubernetes/pod_table.h"

#define QUIET_FAILURES 6 /* about 3 s, in which a daemon restarts */

/* A result of pod_reconcile(): the pod does not run, so there is nothing to attach. */
#define NOT_RUNNING 1

/* `links` are the veths of a pod that is waiting for the plugin, and otherwise NULL. */
int pod_reconcile(struct pod *pod, const json_t *links, struct error *error);

bool pod_has_lost_a_link(const struct pod *pod);

/* Tells of a failure once, until it changes. */
void pod_report_failure(struct pod *pod, const char *why);

/* Adds the pod's namespace and name to an event, from its labels. */
void pod_name_event(json_t *event);

/* The kubelet runs a static pod under a uid of its own, and the API has only a mirror of it. NULL
 * for any other pod. */
const char *pod_static_uid(const json_t *object);
