#include "sandbox/audit/tally_reader.h"

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/worklist.h"
#include "util/task.h"

struct tally_reader {
	struct ring_reader *ring;
	struct table open; /* the keys of the tallies that are yet to be collected */
	struct task *collector;
	struct table_cursor cursor; /* the collector's place in `open` */
};

static void remember(const void *key, void *set)
{
	table_put(set, key, sizeof(struct tally_key), set);
}

static void note_crowding(const struct sandbox_manager *manager)
{
	bool crowded = manager->tallies->open.count > MAX_ALL_TALLIES / 2;

	if (manager->kernel->settings()->tallies_crowded != crowded)
		manager->kernel->settings()->tallies_crowded = crowded;
}

/* A tally's first verdict is logged from the ring, and a ring cannot be read twice. So for a
 * sandbox that is not adopted yet, that verdict becomes the one repeat of a second tally, which
 * stays in the kernel until some daemon can log it. */
static void defer(struct sandbox_manager *manager, struct tally_key key, struct tally tally)
{
	const struct unadopted *entry =
		table_get(&manager->unadopted, &key.sandbox, sizeof(key.sandbox));

	if (!entry)
		return;

	struct slot *slot = manager->kernel->slot(entry->index);

	key.deferred = true;
	tally.count = 2;
	if (manager->kernel->map_put(MAP_TALLIES, &key, &tally)) {
		__atomic_add_fetch(&slot->lost[key.outcome], 1, __ATOMIC_RELAXED);
		return;
	}
	__atomic_add_fetch(&slot->tallies[key.outcome], 1, __ATOMIC_RELAXED);
	remember(&key, &manager->tallies->open);
}

static void on_new_tally(const void *record, void *context)
{
	const struct tally_key *key = record;
	struct sandbox_manager *manager = context;
	struct sandbox *sandbox = sandbox_by_id(manager, key->sandbox);
	struct tally tally;

	if (manager->kernel->map_get(MAP_TALLIES, key, &tally))
		return;
	remember(key, &manager->tallies->open);
	note_crowding(manager);
	if (sandbox && key->reason == REASON_BUDGET)
		worklist_add(sandbox, WAITING_FLUSH);
	if (sandbox)
		event_builder_tally(sandbox, key, &tally, 1, tally.time);
	else
		defer(manager, *key, tally);
}

/* The tallies of a sandbox that is not adopted yet stay in the kernel, within its quota. */
static void collect(struct sandbox_manager *manager, const struct tally_key *remembered)
{
	struct tally_key key = *remembered;
	struct sandbox *sandbox = sandbox_by_id(manager, key.sandbox);
	struct tally tally;

	if (!sandbox && table_get(&manager->unadopted, &key.sandbox, sizeof(key.sandbox)))
		return;
	table_remove(&manager->tallies->open, &key, sizeof(key));
	if (manager->kernel->map_take(MAP_TALLIES, &key, &tally) || !sandbox)
		return;
	__atomic_sub_fetch(&sandbox->slot->tallies[key.outcome], 1, __ATOMIC_RELAXED);
	if (tally.count > 1)
		event_builder_tally(sandbox, &key, &tally, tally.count - 1,
		                    key.deferred ? tally.time : manager->now());
}

/* A hook may still add to a tally of the window that has just ended. If `open` grows meanwhile, the
 * cursor may skip some keys, which the next tick's pass collects. */
static bool collect_next(void *context)
{
	struct sandbox_manager *manager = context;
	struct tally_reader *reader = manager->tallies;
	bool found = table_next(&reader->open, &reader->cursor);
	const struct tally_key *key = reader->cursor.key;

	if (found && manager->kernel->settings()->window - key->window > 1)
		collect(manager, key);
	note_crowding(manager);
	return found;
}

int tally_reader_start(struct sandbox_manager *manager, struct error *error)
{
	struct tally_reader *reader = manager->tallies = xalloc(sizeof(*reader));
	int result = manager->kernel->ring_open(manager->loop, MAP_TALLY_RING, on_new_tally,
	                                        manager, &reader->ring);

	reader->collector = task_new(manager->loop, manager->now, collect_next, manager);
	result = result ?: manager->kernel->map_each(MAP_TALLIES, remember, &reader->open);
	if (result)
		return fail(error, -result, "cannot read the kernel's events: %m");
	manager->kernel->ring_drain(reader->ring);
	return 0;
}

void tally_reader_stop(struct sandbox_manager *manager)
{
	AUTO_FREE struct tally_reader *reader = TAKE(manager->tallies);

	if (!reader)
		return;
	manager->kernel->ring_close(reader->ring);
	task_free(reader->collector);
	table_clear(&reader->open, NULL);
}

void tally_reader_tick(struct sandbox_manager *manager)
{
	struct tally_reader *reader = manager->tallies;

	manager->kernel->ring_drain(reader->ring);
	__atomic_add_fetch(&manager->kernel->settings()->window, 1, __ATOMIC_SEQ_CST);
	reader->cursor = (struct table_cursor){ 0 };
	task_run(reader->collector);
}

void tally_reader_finish(const struct sandbox *sandbox)
{
	struct sandbox_manager *manager = sandbox->manager;

	manager->kernel->ring_drain(manager->tallies->ring);
	for (struct table_cursor cursor = { 0 }; table_next(&manager->tallies->open, &cursor);)
		if (((const struct tally_key *)cursor.key)->sandbox == sandbox->subject.id)
			collect(manager, cursor.key);
}
