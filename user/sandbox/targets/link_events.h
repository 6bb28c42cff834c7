/* Turns notifications about network devices into work for the sandboxes that they may concern. */
#pragma once

#include "sandbox/targets/netns_handles.h"

/* For `struct netns_callbacks`. */
void link_events_on_change(const struct netns_handle *netns, const struct device *device);

/* For DUE_TAP_SEARCH. The kernel does not say who holds a tap, so the sandboxes are rescanned, the
 * newest first, until each new tap has been claimed. */
void link_events_search_for_taps(struct sandbox *sandbox);
