/* Finds the links by which a cgroup's workload could get past the cgroup hooks: the taps that its
 * processes hold, and the veths of the network namespaces that are its own. */
#pragma once

#include "sandbox/targets/netns_handles.h"

/* Adds the links that are new, without hooking them. It notes what cannot be covered in the
 * sandbox, and fails if that is all the traffic of a VM or of a network stack in user space. */
int discovery_survey(struct sandbox *sandbox, bool running, struct error *error);

/* The same for a sandbox that has begun. It records and hooks the new links. */
int discovery_rescan(struct sandbox *sandbox, struct error *error);

/* A rescan that nobody waits for, and that logs what goes wrong. */
void discovery_revisit(struct sandbox *sandbox);

/* For `struct netns_callbacks`: schedules a rescan of each sandbox that the change may concern. */
void discovery_on_link_change(const struct netns_handle *netns, const struct device *device);

void discovery_stop(struct sandbox_manager *manager);
