/* Tracing a map back through the layouts, and converting its values. */
#include "support/policies.h"

#include <string.h>

#include "kernel/layout.h"

static void widen(const void *old, void *new)
{
	*(__u64 *)new = *(const __u32 *)old;
}

static void add_its_double(const void *old, void *new)
{
	((__u64 *)new)[0] = *(const __u64 *)old;
	((__u64 *)new)[1] = 2 * *(const __u64 *)old;
}

static const struct map_change history[] = {
	{ 2, "counts", "counts", widen, 8 },
	{ 4, "counts", "counts", add_its_double, 16 },
	{ 4, "sums", "counts", add_its_double, 24 },
	{ 0 },
};

static void each_layout_has_its_pin(void **state)
{
	static const struct {
		const char *map;
		__u32 layout;
		const char *pin;
		size_t changes;
	} cases[] = {
		{ "counts", 1, "counts", 2 },   { "counts", 2, "counts-2", 1 },
		{ "counts", 3, "counts-2", 1 }, { "counts", 4, "counts-4", 0 },
		{ "sums", 1, "counts", 2 },     { "sums", 3, "counts-2", 1 },
		{ "sums", 5, "sums-4", 0 },     { "other", 1, "other", 0 },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct lineage lineage = layout_trace(history, cases[i].map, cases[i].layout);

		assert_string_equal(lineage.pin, cases[i].pin);
		assert_int_equal(lineage.count, cases[i].changes);
	}
}

static void a_value_passes_through_every_layout_that_was_skipped(void **state)
{
	struct lineage lineage = layout_trace(history, "sums", 1);
	__u64 sums[] = { 9, 9, 9 };

	(void)state;
	layout_convert(&lineage, &(__u32){ 21 }, sums);
	assert_memory_equal(sums, ((__u64[]){ 21, 42, 0 }), sizeof(sums));
}

/* The offsets are those of release 0.1.0. */
static void a_slot_of_layout_1_becomes_a_slot_and_its_notes(void **state)
{
	const __u64 old[24] = { [0] = 11, [1] = 12,  [2] = 13,  [3] = 14,  [4] = 15,
		                [8] = 21, [13] = 22, [14] = 23, [16] = 31, [17] = 32 };
	struct lineage slots = layout_trace(map_changes, "slots", 1);
	struct lineage all_notes = layout_trace(map_changes, "notes", 1);
	struct slot slot;
	struct notes notes;

	(void)state;
	assert_int_equal(slots.changes[0]->size, sizeof(slot));
	assert_int_equal(all_notes.changes[0]->size, sizeof(notes));
	layout_convert(&slots, old, &slot);
	layout_convert(&all_notes, old, &notes);
	assert_memory_equal(&slot,
	                    (&(struct slot){ .word = 11,
	                                     .deadline = 12,
	                                     .budget = 13,
	                                     .exhausted = 14,
	                                     .sandbox = 15,
	                                     .sent = 31,
	                                     .lost[OUTCOME_DENY] = 32 }),
	                    sizeof(slot));
	assert_memory_equal(&notes,
	                    (&(struct notes){ .counts[OUTCOME_DENY] = 21,
	                                      .expiry_logged_until = 22,
	                                      .files_signature = 23 }),
	                    sizeof(notes));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_layout_has_its_pin),
		cmocka_unit_test(a_value_passes_through_every_layout_that_was_skipped),
		cmocka_unit_test(a_slot_of_layout_1_becomes_a_slot_and_its_notes),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
