/* Finds the links by which a cgroup's workload could get past the cgroup hooks: the taps that its
 * processes hold, and the veths of the network namespaces that are its own. */
#pragma once

#include "sandbox/targets/netns_handles.h"

/* Adds the links that are new, without hooking them, and notes which namespaces they cover. Fails
 * if it may have missed a link, or if a VM or a network stack in user space would go unseen. */
int discovery_scan(struct sandbox *sandbox, bool running, struct error *error);

/* The same for a sandbox that is enforcing. It records and hooks the new links. A failure is logged
 * as a gap, makes the coverage partial, and is retried until a rescan succeeds. */
int discovery_rescan(struct sandbox *sandbox, struct error *error);

/* Records and hooks the host's devices of these names, which no process of the sandbox need lead to
 * yet. `names` may be NULL. */
int discovery_add_links(struct sandbox *sandbox, const json_t *names, struct error *error);

/* A rescan whose result nobody waits for. It is put off if the sandbox's have been costly. */
void discovery_revisit(struct sandbox *sandbox);

/* Schedules a rescan if the last one, or the last check of the coverage, met an error. */
void discovery_retry_if_failed(struct sandbox *sandbox);
