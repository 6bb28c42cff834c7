/* A sandbox's links: the taps and veths whose host's side it guards. */
#pragma once

#include "sandbox/targets/netns_handles.h"

/* Adds a device, without hooking it yet. `path` is that of its namespace, or NULL. Adding one that
 * the sandbox has already changes nothing. */
int links_add(struct sandbox *sandbox, const struct netns_handle *netns,
              const struct device *device, const char *path, bool found, __u32 flags,
              struct error *error);

/* Hooks the links that have been added, once the record has them. */
int links_hook(struct sandbox *sandbox, struct error *error);

/* After a failure, this may be repeated. */
int links_unhook(struct sandbox *sandbox);

/* Forgets the links whose devices are known to have gone. */
void links_prune(struct sandbox *sandbox);

/* Succeeds with NULL if no path, process or tap leads to the namespace any more. */
int link_find_netns(const struct sandbox *sandbox, const struct link_target *link,
                    struct netns_handle **netns);

struct link_target *link_by_id(const struct sandbox *sandbox, __u32 id);

/* The sandbox that guards a device, or NULL. */
int link_holder(const struct netns_handle *netns, int index, struct sandbox **holder);

/* The same for a device that may have gone. */
struct sandbox *link_last_holder(const struct netns_handle *netns, int index);

/* Enters a sandbox's links into the index of devices, or removes them. */
void links_index(struct sandbox *sandbox);
void links_unindex(const struct sandbox *sandbox);

/* Sends an IP packet to the guest, past the hooks. */
void link_inject(const struct sandbox *sandbox, __u32 id, const struct ethernet_addresses *ethernet,
                 const __u8 *packet, size_t size);
