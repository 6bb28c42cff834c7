#include "sandbox/targets/link_flows.h"

#include <errno.h>
#include <netinet/in.h>

#include "sandbox/targets/links.h"
#include "util/task.h"
#include "util/wire.h"

#define MINUTE (60 * SECOND)
#define DAY (24 * 60 * MINUTE)

/* With more flows that are not TCP, a sandbox is sending from one-shot sockets. */
#define MANY_DATAGRAM_FLOWS 1024

/* One pass goes through `link_flows` and then `link_inspections`, a batch at a time. */
struct link_flows_cleaner {
	struct task *task;
	struct map_cursor flows, inspections;
	bool wanted; /* another pass */
};

struct flow_visit {
	const struct sandbox *sandbox;
	void (*visit)(const struct link_key *key, const struct link_flow *flow, void *context);
	void *context;
};

static bool has_flows(const struct sandbox *sandbox)
{
	return sandbox->slot->link_flows[false] || sandbox->slot->link_flows[true];
}

static void visit_own(const void *found, const void *value, void *context)
{
	const struct link_key *key = found;
	const struct link_flow *flow = value;
	const struct flow_visit *each = context;

	if ((key->protocol == IPPROTO_TCP || key->protocol == IPPROTO_UDP) &&
	    link_by_id(each->sandbox, key->link) && !flow->admission.refused)
		each->visit(key, flow, each->context);
}

int link_flows_each(const struct sandbox *sandbox,
                    void (*visit)(const struct link_key *key, const struct link_flow *flow,
                                  void *context),
                    void *context)
{
	struct flow_visit each = { .sandbox = sandbox, .visit = visit, .context = context };
	struct map_cursor cursor = { .done = !has_flows(sandbox) };
	int result = 0;

	while (!cursor.done)
		result = kernel_of(sandbox)->map_read_batch(MAP_LINK_FLOWS, &cursor, visit_own,
		                                            &each);
	return result;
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

static __u64 idle_limit(const struct slot *slot, const struct link_key *key,
                        const struct link_flow *flow)
{
	if (key->protocol == LINK_NEIGHBOUR)
		return 5 * DAY;
	if (key->protocol != IPPROTO_TCP &&
	    !(flow->has_sent[FROM_GUEST] && flow->has_sent[TO_GUEST]) &&
	    slot->link_flows[false] > MANY_DATAGRAM_FLOWS)
		return 5 * SECOND;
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
	if (flow.admission.steered)
		kernel->map_delete(MAP_ALIASES, &flow.alias);

	struct slot *slot = kernel->slot(flow.slot % MAX_SANDBOXES);

	if (slot->sandbox == flow.sandbox)
		__atomic_sub_fetch(&slot->link_flows[key->protocol == IPPROTO_TCP], 1,
		                   __ATOMIC_RELAXED);
	__atomic_sub_fetch(&kernel->settings()->link_flows, 1, __ATOMIC_RELAXED);
}

static void remove_if_stale(const void *found, const void *value, void *context)
{
	const struct sandbox_manager *manager = context;
	const struct kernel_ops *kernel = manager->kernel;
	const struct link_key *key = found;
	const struct link_flow *flow = value;
	const struct slot *slot = kernel->slot(flow->slot % MAX_SANDBOXES);
	const struct sandbox *sandbox = sandbox_by_id(manager, flow->sandbox);
	__u64 idle = (__u32)(kernel->settings()->window - flow->seen) * SANDBOX_TICK;

	if (slot->sandbox != flow->sandbox || idle > idle_limit(slot, key, flow) ||
	    (sandbox && !link_by_id(sandbox, key->link)))
		remove_flow(kernel, key);
}

static void remove_if_flowless(const void *key, const void *value, void *context)
{
	const struct sandbox_manager *manager = context;
	struct link_flow flow;

	(void)value;
	if (manager->kernel->map_get(MAP_LINK_FLOWS, key, &flow) == -ENOENT)
		manager->kernel->map_delete(MAP_LINK_INSPECTIONS, key);
}

static bool clean_batch(void *context)
{
	struct sandbox_manager *manager = context;
	struct link_flows_cleaner *cleaner = manager->flows_cleaner;

	if (!cleaner->flows.done)
		manager->kernel->map_read_batch(MAP_LINK_FLOWS, &cleaner->flows, remove_if_stale,
		                                manager);
	else if (!cleaner->inspections.done)
		manager->kernel->map_read_batch(MAP_LINK_INSPECTIONS, &cleaner->inspections,
		                                remove_if_flowless, manager);
	else if (cleaner->wanted)
		*cleaner = (struct link_flows_cleaner){ .task = cleaner->task };
	else
		return false;
	return true;
}

void link_flows_start(struct sandbox_manager *manager)
{
	struct link_flows_cleaner *cleaner = manager->flows_cleaner = xalloc(sizeof(*cleaner));

	cleaner->task = task_new(manager->loop, manager->now, clean_batch, manager);
	cleaner->flows.done = cleaner->inspections.done = true;
}

void link_flows_stop(struct sandbox_manager *manager)
{
	task_free(manager->flows_cleaner->task);
	free(TAKE(manager->flows_cleaner));
}

void link_flows_clean(struct sandbox_manager *manager)
{
	if (!manager->kernel->settings()->link_flows)
		return;
	manager->flows_cleaner->wanted = true;
	task_run(manager->flows_cleaner->task);
}

void link_flows_forget(const struct sandbox *sandbox)
{
	if (has_flows(sandbox))
		link_flows_clean(sandbox->manager);
}
