#include "util/table.h"

#include <string.h>
#include <sys/random.h>

#include "siphash.h"
#include "util/alloc.h"

struct table_entry {
	struct table_entry *next;
	void *value;
	uint64_t hash;
	size_t size;
	char key[];
};

static __u64 hash_key[2];

__attribute__((constructor)) static void choose_hash_key(void)
{
	if (getrandom(hash_key, sizeof(hash_key), 0) != sizeof(hash_key))
		abort();
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
	struct siphash state;

	siphash_start(&state, hash_key);
	siphash_add(&state, size);
	for (size_t at = 0; at < size; at += 8) {
		__u64 word = 0;

		memcpy(&word, (const char *)bytes + at, size - at < 8 ? size - at : 8);
		siphash_add(&state, word);
	}
	return siphash_finish(&state);
}

/* The link that points at the key's entry, or the one at the end of its chain. */
static struct table_entry **find(const struct table *table, uint64_t hash, const void *key,
                                 size_t size)
{
	struct table_entry **link = &table->buckets[hash & (table->capacity - 1)];

	while (*link && ((*link)->hash != hash || (*link)->size != size ||
	                 memcmp((*link)->key, key, size) != 0))
		link = &(*link)->next;
	return link;
}

static void grow(struct table *table)
{
	size_t capacity = table->capacity ? 2 * table->capacity : 8;
	struct table_entry **buckets = xalloc(capacity * sizeof(struct table_entry *));

	for (size_t i = 0; i < table->capacity; i++) {
		for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
			next = entry->next;
			entry->next = buckets[entry->hash & (capacity - 1)];
			buckets[entry->hash & (capacity - 1)] = entry;
		}
	}
	free(table->buckets);
	table->buckets = buckets;
	table->capacity = capacity;
}

void *table_get(const struct table *table, const void *key, size_t size)
{
	if (!table->count)
		return NULL;

	struct table_entry *entry = *find(table, hash_bytes(key, size), key, size);

	return entry ? entry->value : NULL;
}

void *table_put(struct table *table, const void *key, size_t size, void *value)
{
	if (table->count == table->capacity)
		grow(table);

	uint64_t hash = hash_bytes(key, size);
	struct table_entry **link = find(table, hash, key, size);

	if (!*link) {
		*link = xalloc(sizeof(**link) + size);
		(*link)->hash = hash;
		(*link)->size = size;
		memcpy((*link)->key, key, size);
		table->count++;
	}

	void *previous = (*link)->value;

	(*link)->value = value;
	return previous;
}

void *table_remove(struct table *table, const void *key, size_t size)
{
	if (!table->count)
		return NULL;

	struct table_entry **link = find(table, hash_bytes(key, size), key, size);
	AUTO_FREE struct table_entry *entry = *link;

	if (!entry)
		return NULL;
	*link = entry->next;
	table->count--;
	return entry->value;
}

void table_clear(struct table *table, void (*release)(void *value))
{
	for (size_t i = 0; i < table->capacity; i++) {
		for (struct table_entry *entry = table->buckets[i], *next; entry; entry = next) {
			next = entry->next;
			if (release)
				release(entry->value);
			free(entry);
		}
	}
	free(table->buckets);
	*table = (struct table){ 0 };
}

void *table_next(const struct table *table, struct table_cursor *cursor)
{
	while (!cursor->next && cursor->bucket < table->capacity)
		cursor->next = table->buckets[cursor->bucket++];

	struct table_entry *entry = cursor->next;

	if (!entry)
		return NULL;
	cursor->next = entry->next;
	cursor->key = entry->key;
	return entry->value;
}
