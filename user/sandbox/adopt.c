#include "sandbox/adopt.h"

#include <errno.h>
#include <sys/statvfs.h>

#include "kernel/heartbeat.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/commit.h"
#include "sandbox/core/record.h"
#include "sandbox/end.h"
#include "sandbox/gateway/secrets.h"
#include "sandbox/lookup/lookups.h"
#include "sandbox/tables/classes.h"
#include "sandbox/tables/store.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/orphan_search.h"
#include "sandbox/targets/orphans.h"
#include "sandbox/targets/targets.h"
#include "util/worker.h"

/* The keys that one epoch has in the map `learned`. */
struct epoch_keys {
	struct learned_key *keys;
	size_t count;
};

struct adoption_state {
	struct sandbox_manager *manager;
	struct table learned; /* a `struct epoch_keys` for each epoch */
	struct table rules;   /* by the id that the earlier daemon gave them */
};

static void list_learned(const void *found, void *learned)
{
	const struct learned_key *key = found;
	struct epoch_keys *epoch = table_get(learned, &key->epoch, sizeof(key->epoch));

	if (!epoch)
		table_put(learned, &key->epoch, sizeof(key->epoch), epoch = xalloc(sizeof(*epoch)));
	*APPEND(epoch->keys, epoch->count) = *key;
}

static int adoption_start(struct adoption_state *state)
{
	return state->manager->kernel->map_each(MAP_LEARNED, list_learned, &state->learned);
}

static void epoch_keys_free(void *epoch)
{
	free(((struct epoch_keys *)epoch)->keys);
	free(epoch);
}

static void adoption_release(struct adoption_state *state)
{
	table_clear(&state->rules, (void (*)(void *))rules_drop);
	table_clear(&state->learned, epoch_keys_free);
}

static void delete_entries(const struct adoption_state *state, struct epoch_keys *epoch)
{
	while (epoch && epoch->count)
		state->manager->kernel->map_delete(MAP_LEARNED, &epoch->keys[--epoch->count]);
}

static int restore_bindings(struct sandbox *sandbox, const struct epoch_keys *epoch,
                            struct error *error)
{
	for (size_t i = 0; epoch && i < epoch->count; i++) {
		const struct learned_key *key = &epoch->keys[i];
		struct learned entry;
		union name name;
		int result = kernel_of(sandbox)->map_get(MAP_LEARNED, key, &entry);

		if (!result && !bindings_entry_is_own(key, &entry))
			continue;
		result = result ?: kernel_of(sandbox)->map_get(MAP_NAMES, &key->name, &name);
		if (result == -ENOENT)
			continue;
		if (result)
			return fail(error, -result, "cannot read its learned addresses: %m");
		result = bindings_add(sandbox->bindings, name.text, &key->address, entry.expires);
		if (result)
			return fail(error, -result,
			            "the kernel has no room for its learned addresses: %m");
	}
	return 0;
}

static int restore_rules(struct adoption_state *state, __u32 id, struct rules **rules,
                         struct error *error)
{
	struct policy_tables *tables = &state->manager->tables;
	struct policy *policy;

	*rules = table_get(&state->rules, &id, sizeof(id));
	if (*rules)
		return 0;

	int result = rules_read_stored(tables, id, &policy, error)
	                     ?: rules_install(tables, policy, rules, error);

	if (!result)
		table_put(&state->rules, &id, sizeof(id), *rules);
	return result;
}

/* The policy is compiled afresh and committed like a reload, so nothing depends on how the earlier
 * daemon compiled it. */
static int recommit(struct adoption_state *state, struct sandbox *sandbox, struct error *error)
{
	__u32 epoch = WORD_EPOCH(sandbox->slot->word);
	struct epoch_keys *old_keys = table_get(&state->learned, &epoch, sizeof(epoch));
	bool cut_pending = sandbox->notes->cut_pending;
	struct rules *rules;
	int result = restore_rules(state, WORD_POLICY(sandbox->slot->word), &rules, error);

	result = result ?: secrets_adopt(sandbox, rules->policy, error);
	if (result)
		return result;
	sandbox->bindings =
		bindings_new(&state->manager->tables, rules->ruleset, sandbox_search_list(sandbox));
	result = restore_bindings(sandbox, old_keys, error) ?: targets_hook(sandbox, error);
	result = result
	                 ?: sandbox_commit(sandbox, rules, sandbox->source, lookups_bind_hosts,
	                                   error);
	sandbox->notes->cut_pending = cut_pending;
	if (!result)
		delete_entries(state, old_keys);
	return result;
}

static int adopt(struct adoption_state *state, __u32 index, struct error *error)
{
	struct slot *slot = state->manager->kernel->slot(index);
	struct sandbox *sandbox;

	if (!slot->word) {
		slot->sandbox = 0;
		return 0;
	}

	int result = record_read(state->manager, index, &sandbox, error);

	if (result)
		return result;
	if (slot->word & WORD_BYPASS) {
		sandbox_discard(sandbox);
		return 0;
	}
	sandbox->events = event_builder_new();
	result = recommit(state, sandbox, error);
	if (result)
		sandbox_forget(sandbox);
	return result;
}

static bool record_is_live(__u32 id, __u32 epoch, void *context)
{
	const struct sandbox_manager *manager = context;
	const struct sandbox *sandbox = sandbox_by_id(manager, id);
	const struct orphan *orphan = orphan_by_id(&manager->orphans, id);

	return sandbox ? WORD_EPOCH(sandbox->slot->word) == epoch
	               : orphan && orphan->epoch == epoch;
}

/* Deletes what the earlier daemon left and no sandbox uses. */
static void sweep(struct adoption_state *state)
{
	struct policy_tables *tables = &state->manager->tables;
	const struct sandbox *sandbox;
	struct epoch_keys *epoch;

	table_foreach(&state->manager->by_id, sandbox) {
		__u32 live = WORD_EPOCH(sandbox->slot->word);

		if ((epoch = table_get(&state->learned, &live, sizeof(live))))
			epoch->count = 0;
	}
	table_foreach(&state->learned, epoch)
		delete_entries(state, epoch);
	table_clear(&state->rules, (void (*)(void *))rules_drop);
	rules_sweep(tables);
	classes_sweep(tables);
	names_sweep(tables);
	store_sweep(tables, STORE_SANDBOX, record_is_live, state->manager);
}

static bool lacks_room(int result)
{
	return result == -ENOSPC || result == -EDQUOT;
}

static void note_failure(__u32 id, struct unadopted *entry, int result, const struct error *error)
{
	entry->postponed = lacks_room(result);
	complain("cannot take over sandbox %08x: %s. It stays guarded, without look-ups, until %s",
	         id, error->text,
	         entry->postponed ? "there is room" : "it is attached again or detached");
}

static struct unadopted *add_unadopted(struct sandbox_manager *manager, __u32 index)
{
	struct unadopted *entry = xalloc(sizeof(*entry));
	__u32 id = manager->kernel->slot(index)->sandbox;

	entry->index = index;
	table_put(&manager->unadopted, &id, sizeof(id), entry);
	return entry;
}

/* Without its record, the next daemon does not take it for a sandbox that has all its hooks. */
void adopt_as_orphan(struct sandbox *sandbox)
{
	struct sandbox_manager *manager = sandbox->manager;
	__u32 id = sandbox->subject.id, epoch = WORD_EPOCH(sandbox->slot->word);

	sandbox_flag(sandbox, WORD_LOCKDOWN, true);
	links_hook(sandbox, &(struct error){ "" }); /* this closes the stubs that were prepared */
	add_unadopted(manager, sandbox->index);
	sandbox_forget(sandbox);
	orphans_search(manager);
	store_remove(&manager->tables, STORE_SANDBOX, id, epoch);
}

int adopt_all(struct sandbox_manager *manager, struct error *error)
{
	AUTO(adoption_release) struct adoption_state state = { .manager = manager };
	int failure = adoption_start(&state) ?: tables_inherit(&manager->tables);

	if (failure)
		return fail(error, -failure,
		            "cannot list the kernel's maps: %m. Any sandboxes stay guarded; start "
		            "the daemon again");
	for (__u32 index = 0; index < MAX_SANDBOXES; index++) {
		__u32 id = manager->kernel->slot(index)->sandbox;
		int result = id ? adopt(&state, index, error) : 0;

		if (result == -EPROTO)
			return result;
		if (result)
			note_failure(id, add_unadopted(manager, index), result, error);
	}
	secrets_sweep(manager);
	/* What looks unused may belong to a sandbox that could not be adopted. */
	manager->leftovers = orphans_search(manager) || sandbox_count_unadopted(manager);
	if (!manager->leftovers)
		sweep(&state);
	return 0;
}

/* A policy that a worker is installing would look unused. */
void adopt_sweep_leftovers(struct sandbox_manager *manager)
{
	if (!manager->leftovers || sandbox_count_unadopted(manager) || worker_is_busy())
		return;

	AUTO(adoption_release) struct adoption_state state = { .manager = manager };

	manager->leftovers = adoption_start(&state) != 0;
	if (!manager->leftovers)
		sweep(&state);
}

size_t sandbox_count_postponed(const struct sandbox_manager *manager)
{
	const struct unadopted *entry;
	size_t count = 0;

	table_foreach(&manager->unadopted, entry)
		count += entry->postponed;
	return count;
}

static bool disk_is_full(const char *path)
{
	struct statvfs disk;

	return !statvfs(path, &disk) && disk.f_blocks && !disk.f_bfree;
}

void adopt_postponed(struct sandbox_manager *manager, void (*resume)(struct sandbox *sandbox))
{
	if (!sandbox_count_postponed(manager) || disk_is_full(manager->tables.folder))
		return;

	AUTO(adoption_release) struct adoption_state state = { .manager = manager };
	AUTO(heartbeat_release)
	struct heartbeat *heartbeat = heartbeat_keep(manager->kernel->settings(), manager->now);
	struct unadopted *entry;
	struct error error;
	bool orphaned = false;

	if (adoption_start(&state))
		return; /* until the next call */
	table_foreach(&manager->unadopted, entry) {
		if (!entry->postponed)
			continue;

		__u32 id = manager->kernel->slot(entry->index)->sandbox;
		int result = adopt(&state, entry->index, &error);

		if (lacks_room(result))
			break;
		if (result) {
			note_failure(id, entry, result, &error);
			orphaned = true;
			continue;
		}
		free(table_remove(&manager->unadopted, &id, sizeof(id)));
		if (sandbox_by_id(manager, id))
			resume(sandbox_by_id(manager, id));
	}
	secrets_sweep(manager);
	if (orphaned)
		orphans_search(manager);
}
