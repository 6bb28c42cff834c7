/* What the agent knows of a pod and the API server does not. It is kept in the state folder, for
 * the next agent. */
#pragma once

#include <stdbool.h>

#include "util/error.h"

struct pod_record {
	char *uid, *sandbox;
	char *cgroup;       /* or NULL */
	json_t *attachment; /* from ADD until DEL: network, container, ifname, links and dns */
	bool seen;          /* the plugin asked about it, or it ran while no policy selected it */
	bool guarded;       /* it may have a sandbox */
	bool lockdown;      /* the agent may have locked it down */
	char *applied;      /* the digest of its sandbox's source, or NULL if that is in doubt */
};

int pod_record_write(const struct pod_record *record, struct error *error);
void pod_record_remove(const struct pod_record *record);
void pod_record_clear(struct pod_record *record);

/* Makes the folder, and passes each record to `take`, which then owns its members. */
int pod_records_read(void (*take)(void *context, const struct pod_record *record), void *context,
                     struct error *error);
