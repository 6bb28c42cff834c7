/* Copying each kind of map that a later layout may change. */
#include "support/policies.h"

#include <bpf/bpf.h>
#include <errno.h>

#include "kernel/migration.h"

#define ENTRIES 5000 /* more than one batch */

static void square(const void *old, void *new)
{
	__u64 number = *(const __u32 *)old;

	*(__u64 *)new = number *number;
}

static const struct map_change changes[] = { { 2, "any", "any", square, sizeof(__u64) }, { 0 } };

static int map_of(enum bpf_map_type type, __u32 value_size)
{
	LIBBPF_OPTS(bpf_map_create_opts, options,
	            .map_flags = type == BPF_MAP_TYPE_ARRAY ? 0 : BPF_F_NO_PREALLOC);
	int map = bpf_map_create(type, NULL, type == BPF_MAP_TYPE_LPM_TRIE ? 8 : 4, value_size,
	                         ENTRIES, &options);

	assert_true(map >= 0);
	return map;
}

static void assert_converts(enum bpf_map_type type)
{
	struct lineage lineage = layout_trace(changes, "any", 1);
	AUTO_CLOSE int old = map_of(type, sizeof(__u32)), new = map_of(type, sizeof(__u64));
	__u32 prefix[2] = { 32 }, *key = type == BPF_MAP_TYPE_LPM_TRIE ? prefix : &prefix[1];
	__u64 value;

	assert_int_equal(migration_copy(old, new, &lineage), 0);
	for (prefix[1] = 0; prefix[1] < ENTRIES; prefix[1]++)
		assert_int_equal(bpf_map_update_elem(old, key, &prefix[1], BPF_ANY), 0);
	assert_int_equal(migration_copy(old, new, &lineage), 0);
	for (prefix[1] = 0; prefix[1] < ENTRIES; prefix[1]++) {
		assert_int_equal(bpf_map_lookup_elem(new, key, &value), 0);
		assert_int_equal(value, (__u64)prefix[1] * prefix[1]);
	}
}

static void arrays_hashes_and_tries_are_converted(void **state)
{
	(void)state;
	assert_converts(BPF_MAP_TYPE_ARRAY);
	assert_converts(BPF_MAP_TYPE_HASH);
	assert_converts(BPF_MAP_TYPE_LPM_TRIE);
}

static void a_conversion_of_the_wrong_size_is_refused(void **state)
{
	struct lineage lineage = layout_trace(changes, "any", 1);
	AUTO_CLOSE int old = map_of(BPF_MAP_TYPE_HASH, 4), new = map_of(BPF_MAP_TYPE_HASH, 16);

	(void)state;
	assert_int_equal(migration_copy(old, new, &lineage), -EPROTO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(arrays_hashes_and_tries_are_converted),
		cmocka_unit_test(a_conversion_of_the_wrong_size_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
