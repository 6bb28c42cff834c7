#include "sandbox/audit/tally_reader.h"

#include "kernel/ring.h"
#include "sandbox/audit/event_builder.h"
#include "util/clock.h"

static struct reader *reader;
static struct table waiting; /* the keys of the tallies whose first event is logged */

static void remember(const void *key, void *unused)
{
	(void)unused;
	table_put(&waiting, key, sizeof(struct tally_key), &waiting);
}

static void on_sighting(const void *record)
{
	const struct tally_key *key = record;
	struct sandbox *sandbox = sandbox_by_id(key->sandbox);
	struct tally tally;

	if (map_get(MAP_TALLIES, key, &tally))
		return;
	remember(key, NULL);
	if (sandbox)
		ledger_tally(sandbox, key, &tally, 1);
}

static void collect(const struct tally_key *remembered)
{
	struct tally_key key = *remembered;
	struct sandbox *sandbox = sandbox_by_id(key.sandbox);
	struct tally tally;

	table_remove(&waiting, &key, sizeof(key));
	if (map_take(MAP_TALLIES, &key, &tally) || !sandbox)
		return;
	__atomic_sub_fetch(&sandbox->slot->tallies[key.outcome], 1, __ATOMIC_RELAXED);
	tally.time = clock_now();
	if (tally.count > 1)
		ledger_tally(sandbox, &key, &tally, tally.count - 1);
}

int sightings_start(struct error *error)
{
	int result = ring_open(sandbox_loop, MAP_TALLY_RING, on_sighting, &reader);

	if (result)
		return fail(error, -result, "cannot read the kernel's events: %m");
	map_each(MAP_TALLIES, remember, NULL);
	ring_drain(reader);
	return 0;
}

void sightings_stop(void)
{
	ring_close(TAKE(reader));
	table_clear(&waiting, NULL);
}

void sightings_tick(void)
{
	__u32 *window = &kernel_settings()->window;

	ring_drain(reader);
	for (struct table_cursor cursor = { 0 }; table_next(&waiting, &cursor);)
		if (((const struct tally_key *)cursor.key)->window != *window)
			collect(cursor.key);
	__atomic_add_fetch(window, 1, __ATOMIC_SEQ_CST);
}

void sightings_finish(const struct sandbox *sandbox)
{
	ring_drain(reader);
	for (struct table_cursor cursor = { 0 }; table_next(&waiting, &cursor);)
		if (((const struct tally_key *)cursor.key)->sandbox == sandbox->subject.id)
			collect(cursor.key);
}
