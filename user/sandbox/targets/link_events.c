#include "sandbox/targets/link_events.h"

#include <errno.h>
#include <string.h>

#include "sandbox/core/worklist.h"
#include "sandbox/targets/discovery.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/presence.h"

/* No device has this index, so a search for it visits every sandbox. */
#define ANY_TAP 0

/* A new tap is mostly a new sandbox's, which should not wait for the end of an earlier search. */
#define LIKELY_HOLDERS 32

static void search_for_tap(struct sandbox_manager *manager, int index)
{
	table_put(&manager->unclaimed_taps, &index, sizeof(index), manager);
	worklist_add_all(manager, DUE_TAP_SEARCH);
	worklist_put_newest_first(manager, DUE_TAP_SEARCH, LIKELY_HOLDERS);
}

static bool is_claimed(const struct netns_handle *host, int index)
{
	struct sandbox *holder;

	return !link_holder(host, index, &holder) && holder;
}

/* The search ends early once links.c has indexed each of the taps. */
void link_events_search_for_taps(struct sandbox *sandbox)
{
	struct sandbox_manager *manager = sandbox->manager;

	if (manager->unclaimed_taps.count && sandbox->cgroup_count)
		discovery_revisit(sandbox);
	if (TAILQ_EMPTY(&manager->worklists[DUE_TAP_SEARCH]))
		table_clear(&manager->unclaimed_taps, NULL);
}

/* A tap's first notification comes before its creator has it open, so this asks again. True if
 * unknown. */
static bool is_open(const struct netns_handle *host, int index)
{
	struct device device;
	int result = host->manager->kernel->device_find(host->fd, NULL, index, &device);

	return result ? result != -ENODEV : !device.unopened;
}

static void on_host_device(const struct netns_handle *host, const struct device *device)
{
	struct sandbox_manager *manager = host->manager;

	if (device->removed || is_claimed(host, device->index))
		return;
	if (!strcmp(device->kind, "tun") && is_open(host, device->index))
		search_for_tap(manager, device->index);
	/* It may lead into a namespace that a sandbox has made, and has not used a socket in. */
	if (!strcmp(device->kind, "veth") && device->peer_nsid != NO_NSID)
		manager->hurried_sweeps = sandbox_count(manager);
}

void link_events_on_change(const struct netns_handle *netns, const struct device *device)
{
	struct sandbox_manager *manager = netns->manager;
	struct sandbox *holder = device ? link_last_holder(netns, device->index) : NULL;
	const struct netns_user *user;

	table_foreach(&netns->users, user)
		worklist_add(user->sandbox, DUE_RESCAN);
	if (holder && device->removed)
		presence_suspect(holder);
	if (netns != netns_host(manager))
		return;
	if (device) {
		on_host_device(netns, device);
	} else {
		search_for_tap(manager, ANY_TAP);
		manager->hurried_sweeps = sandbox_count(manager);
	}
}
