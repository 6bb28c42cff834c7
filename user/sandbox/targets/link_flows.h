/* The kernel's table of flows on links, from the daemon's side. */
#pragma once

#include "sandbox/core/registry.h"

/* Visits a sandbox's connections and UDP flows. Fails if it may have missed some. */
int link_flows_each(const struct sandbox *sandbox,
                    void (*visit)(const struct link_key *key, const struct link_flow *flow,
                                  void *context),
                    void *context);

/* Marks a connection as refused, and resets the guest's end of it. */
int link_flow_cut(const struct sandbox *sandbox, const struct link_key *key,
                  const struct link_flow *flow);

void link_flows_start(struct sandbox_manager *manager);
void link_flows_stop(struct sandbox_manager *manager);

/* Starts to remove what has been idle for too long, and what belongs to no link any more. */
void link_flows_clean(struct sandbox_manager *manager);

/* The same, if a sandbox that has left its slot had flows. */
void link_flows_forget(const struct sandbox *sandbox);
