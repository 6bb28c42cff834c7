#include "kernel/layout.h"

#include <string.h>

#include "util/alloc.h"

/* Layout 2 moved `struct notes` to a map of its own. In layout 1 it was the second of the slot's
 * three cache lines. */

struct slot_v1 {
	__u8 policy_state[64], notes[64], traffic[64];
};

static void slot_from_v1(const void *old, void *new)
{
	const struct slot_v1 *slot = old;

	memcpy(mempcpy(new, slot->policy_state, sizeof(slot->policy_state)), slot->traffic,
	       sizeof(slot->traffic));
}

static void notes_from_v1(const void *old, void *new)
{
	const struct slot_v1 *slot = old;

	memcpy(new, slot->notes, sizeof(slot->notes));
}

const struct map_change map_changes[] = {
	{ 2, "slots", "slots", slot_from_v1, 128 },
	{ 2, "notes", "slots", notes_from_v1, 64 },
	{ 0 },
};

_Static_assert(ARRAY_SIZE(map_changes) <= MAX_MAP_CHANGES, "raise MAX_MAP_CHANGES");

/* The name that layout 1 pinned a map under. A ring buffer cannot be copied, so `tally_ring` keeps
 * its old pin. */
static const char *first_pin(const char *map)
{
	return strcmp(map, "tally_ring") ? map : "sightings";
}

struct lineage layout_trace(const struct map_change *changes, const char *map, __u32 layout)
{
	const struct map_change *change = changes;
	struct lineage lineage = { .count = 0 };
	__u32 before = ~0U;

	while (change->map)
		change++;
	while (change > changes) {
		change--;
		if (change->layout >= before || strcmp(change->map, map) != 0)
			continue;
		if (change->layout <= layout) {
			snprintf(lineage.pin, sizeof(lineage.pin), "%s-%u", map, change->layout);
			return lineage;
		}
		lineage.changes[lineage.count++] = change;
		before = change->layout;
		map = change->source;
	}
	snprintf(lineage.pin, sizeof(lineage.pin), "%s", first_pin(map));
	return lineage;
}

void layout_convert(const struct lineage *lineage, const void *old, void *new)
{
	AUTO_FREE void *value = NULL;

	for (size_t i = lineage->count; i-- > 0;) {
		void *next = xalloc(lineage->changes[i]->size);

		lineage->changes[i]->convert(value ?: old, next);
		free(value);
		value = next;
		if (!i)
			memcpy(new, value, lineage->changes[i]->size);
	}
}
