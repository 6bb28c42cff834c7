#include "sandbox/targets/link_flows.h"

#include <errno.h>
#include <netinet/in.h>

#include "sandbox/targets/links.h"
#include "util/wire.h"

#define MINUTE (60 * SECOND)
#define DAY (24 * 60 * MINUTE)

struct flow_visit {
	const struct sandbox *sandbox;
	void (*visit)(const struct link_key *key, const struct link_flow *flow, void *context);
	void *context;
	int failure;
};

static bool has_flows(const struct sandbox *sandbox)
{
	return sandbox->slot->link_flows[false] || sandbox->slot->link_flows[true];
}

static void visit_own(const void *found, void *context)
{
	const struct link_key *key = found;
	struct flow_visit *each = context;
	struct link_flow flow;

	if ((key->protocol != IPPROTO_TCP && key->protocol != IPPROTO_UDP) ||
	    !link_by_id(each->sandbox, key->link))
		return;

	int result = kernel_of(each->sandbox)->map_get(MAP_LINK_FLOWS, key, &flow);

	if (!result && !flow.admission.refused)
		each->visit(key, &flow, each->context);
	if (result && result != -ENOENT)
		each->failure = result;
}

int link_flows_each(const struct sandbox *sandbox,
                    void (*visit)(const struct link_key *key, const struct link_flow *flow,
                                  void *context),
                    void *context)
{
	struct flow_visit each = { .sandbox = sandbox, .visit = visit, .context = context };

	if (!has_flows(sandbox))
		return 0;
	return kernel_of(sandbox)->map_each(MAP_LINK_FLOWS, visit_own, &each) ?: each.failure;
}

/* The guest takes the reset if it is idle. If it is not, the hook resets its next segment. */
int link_flow_cut(const struct sandbox *sandbox, const struct link_key *key,
                  const struct link_flow *flow)
{
	struct endpoint guest = { .address = key->guest, .port = key->guest_port };
	struct endpoint remote = { .address = key->remote, .port = key->remote_port };
	struct link_flow refused = *flow;
	__u8 packet[WIRE_HEADROOM];

	refused.admission.refused = true;
	refused.admission.word = 0;
	refused.seen = kernel_of(sandbox)->settings()->window;

	int result = kernel_of(sandbox)->map_replace(MAP_LINK_FLOWS, key, &refused);

	if (result)
		return result;
	link_inject(sandbox, key->link, &flow->ethernet, packet,
	            wire_reset(packet, &remote, &guest, flow->acknowledged));
	return 0;
}

static __u64 idle_limit(const struct link_key *key, const struct link_flow *flow)
{
	if (key->protocol == LINK_NEIGHBOUR)
		return 5 * DAY;
	if (key->protocol != IPPROTO_TCP)
		return key->protocol == LINK_FRAGMENT ? MINUTE : 3 * MINUTE;
	if (!flow->has_sent[FROM_GUEST] || !flow->has_sent[TO_GUEST])
		return 2 * MINUTE;
	if (flow->admission.refused || (flow->ending[FROM_GUEST] && flow->ending[TO_GUEST]))
		return 10 * MINUTE;
	return 5 * DAY;
}

static void remove_flow(const struct kernel_ops *kernel, const struct link_key *key)
{
	struct link_flow flow;

	kernel->map_delete(MAP_LINK_INSPECTIONS, key);
	if (kernel->map_take(MAP_LINK_FLOWS, key, &flow))
		return;

	struct slot *slot = kernel->slot(flow.slot % MAX_SANDBOXES);

	if (slot->sandbox == flow.sandbox)
		__atomic_sub_fetch(&slot->link_flows[key->protocol == IPPROTO_TCP], 1,
		                   __ATOMIC_RELAXED);
	__atomic_sub_fetch(&kernel->settings()->link_flows, 1, __ATOMIC_RELAXED);
}

static void remove_if_stale(const void *found, void *context)
{
	const struct sandbox_manager *manager = context;
	const struct kernel_ops *kernel = manager->kernel;
	const struct link_key *key = found;
	struct link_flow flow;
	int result = kernel->map_get(MAP_LINK_FLOWS, key, &flow);

	if (result == -ENOENT)
		kernel->map_delete(MAP_LINK_INSPECTIONS, key);
	if (result)
		return;

	const struct sandbox *sandbox = sandbox_by_id(manager, flow.sandbox);
	__u64 idle = (__u32)(kernel->settings()->window - flow.seen) * SANDBOX_TICK;

	if (idle > idle_limit(key, &flow) || (sandbox && !link_by_id(sandbox, key->link)) ||
	    kernel->slot(flow.slot % MAX_SANDBOXES)->sandbox != flow.sandbox)
		remove_flow(kernel, key);
}

void link_flows_clean(struct sandbox_manager *manager)
{
	if (!manager->kernel->settings()->link_flows)
		return;
	manager->kernel->map_each(MAP_LINK_FLOWS, remove_if_stale, manager);
	manager->kernel->map_each(MAP_LINK_INSPECTIONS, remove_if_stale, manager);
}

static void remove_if_own(const void *key, void *sandbox)
{
	struct link_flow flow;

	if (!kernel_of(sandbox)->map_get(MAP_LINK_FLOWS, key, &flow) &&
	    flow.sandbox == ((struct sandbox *)sandbox)->subject.id)
		remove_flow(kernel_of(sandbox), key);
}

void link_flows_forget(const struct sandbox *sandbox)
{
	if (has_flows(sandbox))
		kernel_of(sandbox)->map_each(MAP_LINK_FLOWS, remove_if_own, (void *)sandbox);
}
