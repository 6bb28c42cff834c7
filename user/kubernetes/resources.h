/* What the EgressPolicies and ClusterEgressPolicies say about a pod. This does no I/O. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct resources;

struct ruling {
	bool selected;           /* if not, the pod gets no hook and the rest is empty */
	bool lockdown;           /* by its annotation */
	json_t *source;          /* for the daemon; shared by equal pods, so do not change it */
	json_t *reduced;         /* the same without what a namespace's policies allow, or NULL */
	json_t *policies;        /* the object_key() of each that selects it */
	const char *unguardable; /* why it could leave its hooks, or NULL; part of the pod */
	char *problem;           /* why `source` opens less than the policies do, or NULL */
};

NOT_NULL struct resources *resources_new(void);
void resources_free(struct resources *resources);

/* Takes a change of a policy, as policy_object_trim() leaves it. False if no ruling can differ. */
bool resources_update(struct resources *resources, const json_t *before, const json_t *after);

/* The pod is as pod_object_trim() leaves it. */
void resources_judge(struct resources *resources, const json_t *pod, const json_t *namespace,
                     struct ruling *ruling);

void ruling_clear(struct ruling *ruling); /* for AUTO() */
