/* The way from a link to the gateway. Links in one network namespace share a listener, which is in
 * a namespace of the daemon's own: see kernel/gateway_netns.h. */
#pragma once

#include "sandbox/core/registry.h"

/* Removes the ways that an earlier daemon left. Connections on them go on. */
void link_steering_start(struct sandbox_manager *manager);
void link_steering_stop(struct sandbox_manager *manager);

/* Gives the link a way, if the sandbox's policy has ever needed one. After a failure, the link's
 * steered connections wait, and each retransmitted SYN tries again. */
void link_steering_open(struct sandbox *sandbox, __u32 id);

void link_steering_forget(const struct sandbox *sandbox);

/* From now on new connections wait, for the next daemon. */
void link_steering_drain(struct sandbox_manager *manager);

/* The device is the daemon's end of such a way. */
bool link_steering_owns(const struct sandbox_manager *manager, __u64 netns, int device);
