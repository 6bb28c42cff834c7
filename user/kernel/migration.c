#include "kernel/migration.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "kernel/cgroup_hooks.h"
#include "kernel/link_hooks.h"
#include "kernel/skeleton.h"
#include "util/cgroup.h"
#include "util/table.h"

/* Until they are replaced, the old programs keep counting in the old slots. The baseline map holds
 * each slot as it was last copied, so an old slot minus its baseline is what the new slot still
 * lacks. */
#define BASELINE "slots-baseline"

#define BATCH 4096

static int pin_open(const char *pins, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s", pins, name);

	return bpf_obj_get(path);
}

static int pin_remove(const char *pins, const char *name)
{
	AUTO_FREE char *path = xasprintf("%s/%s", pins, name);

	return unlink(path) && errno != ENOENT ? -errno : 0;
}

static int map_describe(int map, struct bpf_map_info *info)
{
	*info = (struct bpf_map_info){ 0 };
	return map < 0 ? map : bpf_obj_get_info_by_fd(map, info, &(__u32){ sizeof(*info) });
}

int migration_drop_drafts(const char *pins, __u32 layout, struct error *error)
{
	int result = layout < LAYOUT_VERSION ? pin_remove(pins, BASELINE) : 0;

	for (const struct map_change *change = map_changes; !result && change->map; change++)
		if (change->layout > layout)
			result = pin_remove(
				pins, layout_trace(map_changes, change->map, change->layout).pin);
	return result ? fail(error, -result, "cannot remove an unused map from %s: %m", pins) : 0;
}

/* Up to the commit point */

int migration_copy(int from, int to, const struct lineage *lineage)
{
	struct bpf_map_info old, new;
	int result = map_describe(from, &old) ?: map_describe(to, &new);

	if (result)
		return result;
	if (old.key_size != new.key_size ||
	    new.value_size != (lineage ? lineage->changes[0]->size : old.value_size))
		return -EPROTO;

	AUTO_FREE char *keys = xalloc((size_t)BATCH * old.key_size);
	AUTO_FREE char *values = xalloc((size_t)BATCH * old.value_size);
	AUTO_FREE char *converted = xalloc((size_t)BATCH * new.value_size);
	AUTO_FREE char *cursor = xalloc(old.key_size + sizeof(__u32));

	for (bool first = true, last = false; !result && !last; first = false) {
		__u32 count = BATCH;

		result = bpf_map_lookup_batch(from, first ? NULL : cursor, cursor, keys, values,
		                              &count, NULL);
		last = result == -ENOENT;
		if (result && !last)
			break;
		for (size_t i = 0; lineage && i < count; i++)
			layout_convert(lineage, values + i * old.value_size,
			               converted + i * new.value_size);
		result = bpf_map_update_batch(to, keys, lineage ? converted : values, &count, NULL);
	}
	return result;
}

static int make_baseline(const char *pins, int slots)
{
	AUTO_FREE char *path = xasprintf("%s/" BASELINE, pins);
	AUTO_CLOSE int baseline = bpf_map_create(BPF_MAP_TYPE_ARRAY, "baseline", sizeof(__u32),
	                                         sizeof(struct slot), MAX_SANDBOXES, NULL);

	return migration_copy(slots, baseline, NULL) ?: bpf_obj_pin(baseline, path);
}

static int copy_maps(const char *pins, __u32 layout, struct error *error)
{
	const struct postern *skeleton = kernel_skeleton();
	struct bpf_map *map;

	bpf_object__for_each_map(map, skeleton->obj) {
		struct lineage lineage = layout_trace(map_changes, bpf_map__name(map), layout);

		if (!lineage.count)
			continue;

		AUTO_CLOSE int old = pin_open(pins, lineage.pin);
		int result = migration_copy(old, bpf_map__fd(map), &lineage);

		if (!result && map == skeleton->maps.slots)
			result = make_baseline(pins, bpf_map__fd(map));
		if (result)
			return fail(
				error, -result,
				"cannot migrate the map %s/%s from layout %u: %m. Its sandboxes "
				"stay guarded, and the version that made them can take them back",
				pins, lineage.pin, layout);
	}
	return 0;
}

/* After the commit point */

struct handover {
	struct lineage lineage; /* of the slots */
	int old_slots, baseline;
	void *old_slot; /* a buffer for one slot of the old layout */
	struct table
		stuck; /* the indexes of the slots with a cgroup that refuses the new programs */
	struct error *error;
};

#define ADD_DIFFERENCE(field)                                                                      \
	__atomic_add_fetch(&live->field, now->field - before->field, __ATOMIC_RELAXED)

/* Adds `now` minus `before` to `live`. This must cover every field of a slot that a program
 * writes, but for those that each window resets. */
static void add_counts(struct slot *live, const struct slot *before, const struct slot *now)
{
	ADD_DIFFERENCE(sent);
	ADD_DIFFERENCE(precharged);
	ADD_DIFFERENCE(flows_refused);
	ADD_DIFFERENCE(link_flows[false]);
	ADD_DIFFERENCE(link_flows[true]);
	ADD_DIFFERENCE(requests);
	ADD_DIFFERENCE(queries);
	ADD_DIFFERENCE(lookups_lost);
	for (int outcome = 0; outcome < OUTCOME_COUNT; outcome++) {
		ADD_DIFFERENCE(lost[outcome]);
		ADD_DIFFERENCE(tallies[outcome]);
	}
	if (now->exhausted > live->exhausted)
		live->exhausted = now->exhausted;
	live->refusals_forgotten |= now->refusals_forgotten;
	live->datagram_untracked |= now->datagram_untracked;
}

/* Adds to a new slot what the old programs have counted since its baseline, and advances the
 * baseline. */
static int catch_up(const struct handover *handover, __u32 index)
{
	struct slot *live = kernel_slot(index), before, now;

	if (!handover->lineage.count || !live->sandbox)
		return 0;

	int result = bpf_map_lookup_elem(handover->old_slots, &index, handover->old_slot)
	                     ?: bpf_map_lookup_elem(handover->baseline, &index, &before);

	if (result)
		return result;
	layout_convert(&handover->lineage, handover->old_slot, &now);
	if (now.sandbox != live->sandbox)
		return 0;
	/* If the daemon is killed between these two steps, one difference is lost. */
	result = bpf_map_update_elem(handover->baseline, &index, &now, BPF_ANY);
	if (!result)
		add_counts(live, &before, &now);
	return result;
}

static int catch_up_all(const struct handover *handover)
{
	int result = 0;

	for (__u32 index = 0; !result && index < MAX_SANDBOXES; index++)
		result = catch_up(handover, index);
	return result;
}

/* `owners` says which cgroups are guarded, so this needs no record and no room on any disk. */
static int rehook_if_owned(const char *path, void *context)
{
	struct handover *handover = context;
	struct owner owner;
	__u64 id;
	int result = cgroup_id(path, &id) ?: map_get(MAP_OWNERS, &id, &owner);

	if (result)
		return result == -ENOENT ? 0 : result;
	if (!owner.sandbox || kernel_slot(owner.slot % MAX_SANDBOXES)->sandbox != owner.sandbox)
		return 0;
	result = cgroup_hooks_attach(path, &owner, handover->error);
	/* Another tool's program is in the way, which must not cost the other sandboxes their
	 * daemon. Adoption fails on it too, and says so. */
	if (result == -EPERM) {
		table_put(&handover->stuck, &owner.slot, sizeof(owner.slot), handover);
		*handover->error = (struct error){ "" };
		return 0;
	}
	if (result)
		return cgroup_has_id(path, owner.cgroup) ? result : 0;
	return catch_up(handover, owner.slot);
}

/* A cgroup whose path is too long to open was never a target. */
static int rehook_all(const char *root, struct handover *handover)
{
	int result = cgroup_each(root, rehook_if_owned, handover);

	return result == -ENAMETOOLONG ? 0 : result;
}

/* Waits until no old program is still running: an update of a map of maps returns only after an RCU
 * grace period. */
static int wait_for_running_programs(void)
{
	int inner = bpf_map__fd(kernel_skeleton()->maps.settings);
	LIBBPF_OPTS(bpf_map_create_opts, options, .inner_map_fd = inner);
	AUTO_CLOSE int outer = bpf_map_create(BPF_MAP_TYPE_ARRAY_OF_MAPS, NULL, sizeof(__u32),
	                                      sizeof(inner), 1, &options);

	return outer < 0 ? outer : bpf_map_update_elem(outer, &(__u32){ 0 }, &inner, BPF_ANY);
}

/* A socket can outlive its cgroup, and then keeps the old programs. No lockdown would reach it
 * through the old slot, so that is cleared: in every layout, a slot of zeros denies everything. */
static int clear_old_slots(const struct handover *handover, size_t size)
{
	int result = 0;

	memset(handover->old_slot, 0, size);
	for (__u32 index = 0; !result && index < MAX_SANDBOXES; index++)
		if (kernel_slot(index)->sandbox &&
		    !table_get(&handover->stuck, &index, sizeof(index)))
			result = bpf_map_update_elem(handover->old_slots, &index,
			                             handover->old_slot, BPF_ANY);
	return result;
}

/* Replaces the old programs with the new ones. Each step is idempotent, so the next daemon can
 * start again from the top. */
static int hand_over(const char *pins, __u32 layout, bool *finished, struct error *error)
{
	struct lineage lineage = layout_trace(map_changes, "slots", layout);
	AUTO_CLOSE int old_slots = pin_open(pins, lineage.pin);
	AUTO_CLOSE int baseline = lineage.count ? pin_open(pins, BASELINE) : -1;
	AUTO_FREE char *root = NULL;
	struct error cause = { "" };
	struct bpf_map_info info;
	int result = map_describe(old_slots, &info);
	AUTO_FREE void *old_slot = xalloc(info.value_size + 1);
	struct handover handover = { lineage, old_slots, baseline, old_slot, .error = &cause };

	result = result ?: cgroup_root(&root, &cause);
	result = result ?: link_hooks_route(&cause) ?: catch_up_all(&handover);
	result = result ?: rehook_all(root, &handover);
	result = result ?: wait_for_running_programs() ?: catch_up_all(&handover);
	if (!result && lineage.count)
		result = clear_old_slots(&handover, info.value_size);
	*finished = !handover.stuck.count;
	table_clear(&handover.stuck, NULL);
	if (result)
		return fail(error, -result,
		            "cannot replace the programs of layout %u: %s. The sandboxes stay "
		            "guarded; start this version again to finish the upgrade",
		            layout, *cause.text ? cause.text : strerror(-result));
	return 0;
}

static void remove_old_pins(const char *pins)
{
	pin_remove(pins, BASELINE);
	for (const struct map_change *change = map_changes; change->map; change++) {
		struct lineage old = layout_trace(map_changes, change->source, change->layout - 1);

		if (old.count)
			pin_remove(pins, old.pin);
	}
}

int migration_run(const char *pins, struct error *error)
{
	struct settings *settings = kernel_settings();
	bool finished = true;
	int result = 0;

	if (settings->layout != LAYOUT_VERSION) {
		result = copy_maps(pins, settings->layout, error);
		if (result) {
			migration_drop_drafts(pins, settings->layout, &(struct error){ "" });
			return result;
		}
		settings->previous_layout = settings->layout;
		__atomic_store_n(&settings->layout, LAYOUT_VERSION, __ATOMIC_SEQ_CST);
	}
	if (settings->previous_layout)
		result = hand_over(pins, settings->previous_layout, &finished, error);
	if (result || !finished)
		return result;
	settings->previous_layout = 0;
	remove_old_pins(pins);
	return 0;
}
