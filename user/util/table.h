/* A hash table from byte strings to pointers. It copies keys and never owns values. A zeroed table
 * is empty. The hash is keyed, since sandboxes choose many of the keys. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct table {
	struct table_slot *slots;
	size_t capacity, count;
	size_t used; /* slots that are or have been taken */
};

struct table_cursor {
	size_t slot;
	const void *key; /* of the current entry */
};

/* Never zero, and the same for the same bytes within one process only. */
uint64_t hash_bytes(const void *bytes, size_t size);

/* Hashes a sequence: gives the hash of what `hash` stands for, followed by these bytes. */
static inline uint64_t hash_more(uint64_t hash, const void *bytes, size_t size)
{
	uint64_t pair[] = { hash, hash_bytes(bytes, size) };

	return hash_bytes(pair, sizeof(pair));
}

/* The same in every process, so only for bytes that no sandbox chooses. */
uint64_t hash_stable(const void *bytes, size_t size);

void *table_get(const struct table *table, const void *key, size_t size);

/* Both return the value that the key had, or NULL. A value is never NULL. */
void *table_put(struct table *table, const void *key, size_t size, void *value);
void *table_remove(struct table *table, const void *key, size_t size);

/* Empties the table, passing each value to `release` unless that is NULL. */
void table_clear(struct table *table, void (*release)(void *value));

void *table_next(const struct table *table, struct table_cursor *cursor);

/* The body may remove entries, and must not add any. */
#define table_foreach(table, value)                                                                \
	for (struct table_cursor cursor = { 0 }; ((value) = table_next(table, &cursor));)
