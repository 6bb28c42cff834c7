#include "util/table.h"

#include <string.h>
#include <sys/random.h>

#include "shared/siphash.h"
#include "util/alloc.h"

struct entry {
	void *value;
	size_t size;
	char key[];
};

/* Open addressing. The slot stores the hash, so that probing and growing touch no entry. A slot
 * with a hash and no entry is a tombstone. */
struct table_slot {
	uint64_t hash;
	struct entry *entry;
};

static __u64 hash_key[2];

__attribute__((constructor)) static void choose_hash_key(void)
{
	if (getrandom(hash_key, sizeof(hash_key), 0) != sizeof(hash_key))
		abort();
}

static uint64_t hash_with(const __u64 key[2], const void *bytes, size_t size)
{
	const unsigned char *at = bytes;
	struct siphash state;
	__u64 word;

	siphash_start(&state, key);
	siphash_add(&state, size);
	for (; size >= sizeof(word); size -= sizeof(word), at += sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		siphash_add(&state, word);
	}
	for (word = 0; size--;)
		word = word << 8 | at[size];
	siphash_add(&state, word);
	return siphash_finish(&state);
}

uint64_t hash_bytes(const void *bytes, size_t size)
{
	return hash_with(hash_key, bytes, size);
}

uint64_t hash_stable(const void *bytes, size_t size)
{
	return hash_with((const __u64[2]){ 0 }, bytes, size);
}

/* Returns the key's slot, or else the empty slot that ends its probe sequence. */
static struct table_slot *find(const struct table *table, uint64_t hash, const void *key,
                               size_t size)
{
	for (size_t at = hash;; at++) {
		struct table_slot *slot = &table->slots[at & (table->capacity - 1)];

		if (!slot->hash ||
		    (key && slot->hash == hash && slot->entry && slot->entry->size == size &&
		     !memcmp(slot->entry->key, key, size)))
			return slot;
	}
}

static void rebuild(struct table *table)
{
	struct table fresh = { .capacity = 8, .count = table->count, .used = table->count };

	while (fresh.capacity < 2 * (table->count + 1))
		fresh.capacity *= 2;
	fresh.slots = xalloc(fresh.capacity * sizeof(*fresh.slots));
	for (size_t i = 0; i < table->capacity; i++)
		if (table->slots[i].entry)
			*find(&fresh, table->slots[i].hash, NULL, 0) = table->slots[i];
	free(table->slots);
	*table = fresh;
}

static struct table_slot *find_taken(const struct table *table, const void *key, size_t size)
{
	struct table_slot *slot =
		table->count ? find(table, hash_bytes(key, size), key, size) : NULL;

	return slot && slot->entry ? slot : NULL;
}

void *table_get(const struct table *table, const void *key, size_t size)
{
	const struct table_slot *slot = find_taken(table, key, size);

	return slot ? slot->entry->value : NULL;
}

void *table_put(struct table *table, const void *key, size_t size, void *value)
{
	if (4 * table->used >= 3 * table->capacity)
		rebuild(table);

	uint64_t hash = hash_bytes(key, size);
	struct table_slot *slot = find(table, hash, key, size);

	if (!slot->entry) {
		slot->hash = hash;
		slot->entry = xalloc(sizeof(struct entry) + size);
		slot->entry->size = size;
		memcpy(slot->entry->key, key, size);
		table->count++;
		table->used++;
	}

	void *previous = slot->entry->value;

	slot->entry->value = value;
	return previous;
}

void *table_remove(struct table *table, const void *key, size_t size)
{
	struct table_slot *slot = find_taken(table, key, size);
	AUTO_FREE struct entry *entry = slot ? TAKE(slot->entry) : NULL;

	table->count -= entry != NULL;
	return entry ? entry->value : NULL;
}

void table_clear(struct table *table, void (*release)(void *value))
{
	for (size_t i = 0; i < table->capacity; i++) {
		if (release && table->slots[i].entry)
			release(table->slots[i].entry->value);
		free(table->slots[i].entry);
	}
	free(table->slots);
	*table = (struct table){ 0 };
}

void *table_next(const struct table *table, struct table_cursor *cursor)
{
	while (cursor->slot < table->capacity) {
		const struct entry *entry = table->slots[cursor->slot++].entry;

		if (entry) {
			cursor->key = entry->key;
			return entry->value;
		}
	}
	return NULL;
}
