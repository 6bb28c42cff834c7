/* Prints a proposal as an EgressPolicy, for the pods that the events came from. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "util/alloc.h"
#include "util/error.h"

/* What the pods of some events have in common. A zeroed one has seen none. */
struct pod_group {
	json_t *labels;
	char *other_namespace; /* a second one, or NULL */
};

/* False for an event that is no pod's. */
bool event_is_pods(const json_t *event);

void pod_group_add(struct pod_group *group, const json_t *event);
void pod_group_release(struct pod_group *group); /* for AUTO() */

/* Fails, and prints nothing, if the pods are in several namespaces. */
int proposal_print_kubernetes(const json_t *proposal, const struct pod_group *group, FILE *out,
                              struct error *error);
