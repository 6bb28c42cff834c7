#include "sandbox/adopt.h"

#include <errno.h>
#include <sys/statvfs.h>

#include "sandbox/core/commit.h"
#include "sandbox/core/record.h"
#include "sandbox/end.h"
#include "sandbox/tables/classes.h"
#include "sandbox/tables/store.h"
#include "sandbox/targets/targets.h"
#include "util/paths.h"

/* One epoch's entries in `learned`. */
struct heirloom {
	struct learned_key *keys;
	size_t count;
};

struct estate {
	struct table heirlooms; /* by epoch */
	struct table rules;     /* by their old id */
};

/* By slot, the ids of the sandboxes that wait for room in the state folder. */
static __u32 postponed[MAX_SANDBOXES];
static size_t postponed_count;

static void list_learned(const void *found, void *context)
{
	const struct learned_key *key = found;
	struct table *heirlooms = context;
	struct heirloom *heirloom = table_get(heirlooms, &key->epoch, sizeof(key->epoch));

	if (!heirloom)
		table_put(heirlooms, &key->epoch, sizeof(key->epoch),
		          heirloom = xalloc(sizeof(*heirloom)));
	*APPEND(heirloom->keys, heirloom->count) = *key;
}

static void heirloom_delete(void *context)
{
	AUTO_FREE struct heirloom *heirloom = context;

	for (size_t i = 0; heirloom && i < heirloom->count; i++)
		map_delete(MAP_LEARNED, &heirloom->keys[i]);
	free(heirloom ? heirloom->keys : NULL);
}

static void heirloom_leave(void *heirloom)
{
	((struct heirloom *)heirloom)->count = 0;
	heirloom_delete(heirloom);
}

static int inherit_bindings(struct bindings *bindings, const struct heirloom *heirloom,
                            struct error *error)
{
	for (size_t i = 0; heirloom && i < heirloom->count; i++) {
		const struct learned_key *key = &heirloom->keys[i];
		struct learned entry;
		union name name;

		if (!key->name || map_get(MAP_LEARNED, key, &entry) ||
		    map_get(MAP_NAMES, &key->name, &name))
			continue;

		int result = bindings_add(bindings, name.text, &key->address, entry.expires);

		if (result)
			return fail(error, -result,
			            "the kernel has no room for its learned addresses: %m");
	}
	return 0;
}

static int inherit_rules(struct estate *estate, __u32 id, struct rules **rules, struct error *error)
{
	struct policy *policy;

	*rules = table_get(&estate->rules, &id, sizeof(id));
	if (*rules)
		return 0;

	int result = rules_read_stored(id, &policy, error) ?: rules_install(policy, rules, error);

	if (!result)
		table_put(&estate->rules, &id, sizeof(id), *rules);
	return result;
}

/* The policy is compiled afresh and committed like a reload, so nothing depends on how the earlier
 * daemon compiled it. */
static int revive(struct estate *estate, struct sandbox *sandbox, struct error *error)
{
	__u32 epoch = WORD_EPOCH(sandbox->slot->word);
	bool cut_pending = sandbox->notes->cut_pending;
	struct rules *rules;
	int result = inherit_rules(estate, WORD_POLICY(sandbox->slot->word), &rules, error);

	if (result)
		return result;
	sandbox->bindings = bindings_new(sandbox_next_epoch(), rules->ruleset);
	result = inherit_bindings(sandbox->bindings,
	                          table_get(&estate->heirlooms, &epoch, sizeof(epoch)), error);
	result = result ?: targets_hook(sandbox, error);
	result = result ?: sandbox_commit(sandbox, rules, sandbox->source, error);
	sandbox->notes->cut_pending = cut_pending;
	if (!result)
		heirloom_delete(table_remove(&estate->heirlooms, &epoch, sizeof(epoch)));
	return result;
}

static int adopt(struct estate *estate, __u32 index, struct error *error)
{
	struct slot *slot = kernel_slot(index);
	struct sandbox *sandbox;

	if (!slot->word) {
		slot->sandbox = 0;
		return 0;
	}

	int result = record_read(index, &sandbox, error);

	if (result)
		return result;
	if (slot->word & WORD_BYPASS) {
		sandbox_discard(sandbox);
		return 0;
	}
	result = revive(estate, sandbox, error);
	if (result) {
		bindings_free(sandbox->bindings);
		sandbox_free(sandbox);
	}
	return result;
}

static bool record_is_live(__u32 id, __u32 epoch)
{
	const struct sandbox *sandbox = sandbox_by_id(id);

	return sandbox && WORD_EPOCH(sandbox->slot->word) == epoch;
}

static bool lacks_room(int result)
{
	return result == -ENOSPC || result == -EDQUOT;
}

static void note_failure(__u32 index, int result, const struct error *error)
{
	__u32 id = kernel_slot(index)->sandbox;

	complain("cannot take over sandbox %08x: %s. It stays guarded, without look-ups, until %s",
	         id, error->text, lacks_room(result) ? "there is room" : "its cgroup is removed");
	if (lacks_room(result)) {
		postponed[index] = id;
		postponed_count++;
	}
}

int adopt_all(struct error *error)
{
	struct estate estate = { 0 };
	bool whole = true;
	int result = 0;

	classes_inherit();
	names_inherit();
	map_each(MAP_LEARNED, list_learned, &estate.heirlooms);
	for (__u32 index = 0; index < MAX_SANDBOXES && result != -EPROTO; index++) {
		__u32 id = kernel_slot(index)->sandbox;

		result = id ? adopt(&estate, index, error) : 0;
		if (result && result != -EPROTO)
			note_failure(index, result, error);
		whole &= !result;
	}
	table_clear(&estate.rules, (void (*)(void *))rules_drop);

	/* What looks unused may belong to a sandbox that could not be taken over. */
	table_clear(&estate.heirlooms, whole ? heirloom_delete : heirloom_leave);
	if (whole) {
		rules_sweep();
		classes_sweep();
		names_sweep();
		store_sweep(STORE_SANDBOX, record_is_live);
	}
	return result == -EPROTO ? result : 0;
}

size_t adopt_count_postponed(void)
{
	return postponed_count;
}

/* Nothing is swept here, since other sandboxes are live by now. The next daemon does that. */
void adopt_postponed(void (*resume)(struct sandbox *sandbox))
{
	struct estate estate = { 0 };
	struct statvfs disk;
	struct error error;

	if (!postponed_count || (!statvfs(paths()->state, &disk) && disk.f_blocks && !disk.f_bfree))
		return;
	map_each(MAP_LEARNED, list_learned, &estate.heirlooms);
	for (__u32 index = 0; index < MAX_SANDBOXES; index++) {
		__u32 id = postponed[index];

		if (!id)
			continue;

		int result = kernel_slot(index)->sandbox == id ? adopt(&estate, index, &error) : 0;

		if (lacks_room(result))
			break;
		postponed[index] = 0;
		postponed_count--;
		if (result)
			note_failure(index, result, &error);
		else if (sandbox_by_id(id))
			resume(sandbox_by_id(id));
	}
	table_clear(&estate.rules, (void (*)(void *))rules_drop);
	table_clear(&estate.heirlooms, heirloom_leave);
}
