/* The BoltDB reader, on what a lab's few containers do not make: branch pages, torn and damaged
 * files. The offsets are those of bbolt's internal/common, for a little-endian host. */
#include "container/bolt.h"

#include <errno.h>
#include <linux/types.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "util/alloc.h"

#define UNUSED __attribute__((unused))

#define PAGE ((size_t)256)

static unsigned char file[6 * PAGE];

static void put(size_t at, size_t size, __u64 number)
{
	memcpy(file + at, &number, size);
}

static void put_meta(size_t page, __u64 root, __u64 transaction)
{
	size_t at = page * PAGE + 16;
	__u64 hash = 0xcbf29ce484222325;

	put(at, 8, 0x2ED0CDAED);
	put(at + 8, 4, PAGE);
	put(at + 16, 8, root);
	put(at + 48, 8, transaction);
	for (size_t i = 0; i < 56; i++)
		hash = (hash ^ file[at + i]) * 0x100000001b3;
	put(at + 56, 8, hash);
}

/* A leaf with one key of one letter. Returns where its value goes. */
static size_t put_leaf(size_t at, char key, bool is_bucket, size_t value_size)
{
	put(at + 8, 4, 0x00010002);
	put(at + 16, 4, is_bucket);
	put(at + 20, 4, 16);
	put(at + 24, 4, 1);
	put(at + 28, 4, value_size);
	file[at + 32] = key;
	return at + 33;
}

/* The older root has b=0. The newer is a branch over b=1, and over the inline bucket m, with k=2.
 */
static int make_file(UNUSED void **state)
{
	memset(file, 0, sizeof(file));
	put_meta(0, 2, 7);
	put_meta(1, 3, 8);
	file[put_leaf(2 * PAGE, 'b', false, 1)] = '0';
	put(3 * PAGE + 8, 4, 0x00020001);
	for (size_t i = 0; i < 2; i++) {
		size_t at = 3 * PAGE + 16 + 16 * i;

		put(at, 4, 32);
		put(at + 4, 4, 1);
		put(at + 8, 8, 4 + i);
		file[at + 32] = "bm"[i];
	}
	file[put_leaf(4 * PAGE, 'b', false, 1)] = '1';
	file[put_leaf(put_leaf(5 * PAGE, 'm', true, 50) + 16, 'k', false, 1)] = '2';
	return 0;
}

/* The value's one letter, or a negative errno. */
static int get(size_t size, const char *first, const char *second)
{
	AUTO_FREE unsigned char *copy = xmemdup(file, size);
	AUTO_FREE char *value = NULL;

	return bolt_get(&(struct bolt){ -1, copy, size }, (const char *[]){ first, second, NULL },
	                &value)
	               ?: (unsigned char)*value;
}

static void values_are_found_below_branches_and_in_buckets(UNUSED void **state)
{
	static const char *const absent[] = { "", "a", "bb", "c", "m", "z" };

	assert_int_equal(get(sizeof(file), "b", NULL), '1');
	assert_int_equal(get(sizeof(file), "m", "k"), '2');
	assert_int_equal(get(sizeof(file), "m", "l"), -ENOENT);
	assert_int_equal(get(sizeof(file), "b", "k"), -ENOENT);
	for (size_t i = 0; i < ARRAY_SIZE(absent); i++)
		assert_int_equal(get(sizeof(file), absent[i], NULL), -ENOENT);
}

static void a_torn_transaction_gives_the_one_before(UNUSED void **state)
{
	file[PAGE + 64]++;
	assert_int_equal(get(sizeof(file), "b", NULL), '0');
	file[64]++;
	assert_int_equal(get(sizeof(file), "b", NULL), -EBADMSG);
}

/* ASan judges each read. */
static void damage_is_an_error(UNUSED void **state)
{
	for (size_t size = 1; size < 5 * PAGE + 83; size++)
		assert_true(get(size, "m", "k") < 0);
	for (size_t at = 0; at < sizeof(file); at++) {
		file[at] ^= 0x80;

		int result = get(sizeof(file), "m", "k");

		assert_true(result >= 0 || result == -ENOENT || result == -EBADMSG);
		file[at] ^= 0x80;
	}
	put(3 * PAGE + 40, 8, 3); /* a branch that leads to itself */
	assert_int_equal(get(sizeof(file), "m", "k"), -EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(values_are_found_below_branches_and_in_buckets, make_file),
		cmocka_unit_test_setup(a_torn_transaction_gives_the_one_before, make_file),
		cmocka_unit_test_setup(damage_is_an_error, make_file),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
