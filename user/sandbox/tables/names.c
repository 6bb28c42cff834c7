#include "sandbox/tables/names.h"

#include <string.h>

#include "kernel/kernel.h"
#include "util/table.h"

static struct table names;
static struct table inherited; /* the hashes of an earlier daemon's names */

int names_hold(const char *text, struct known_name **held)
{
	__u64 hash = kernel_name_hash(text);
	struct known_name *name = table_get(&names, &hash, sizeof(hash));

	if (!name) {
		union name padded = { 0 };

		memcpy(padded.text, text, strnlen(text, NAME_SIZE - 1));

		int result = map_put(MAP_NAMES, &hash, &padded);

		if (result)
			return result;
		name = xalloc(sizeof(*name) + strlen(text) + 1);
		name->hash = hash;
		memcpy(name->text, text, strlen(text) + 1);
		table_put(&names, &hash, sizeof(hash), name);
	}
	name->users++;
	*held = name;
	return 0;
}

void names_drop(struct known_name *held)
{
	if (!held || --held->users)
		return;
	if (!table_get(&inherited, &held->hash, sizeof(held->hash)))
		map_delete(MAP_NAMES, &held->hash);
	free(table_remove(&names, &held->hash, sizeof(held->hash)));
}

const char *names_text(__u64 hash)
{
	const struct known_name *name = table_get(&names, &hash, sizeof(hash));

	return name ? name->text : NULL;
}

static void inherit_name(const void *hash, void *context)
{
	(void)context;
	table_put(&inherited, hash, sizeof(__u64), &inherited);
}

void names_inherit(void)
{
	map_each(MAP_NAMES, inherit_name, NULL);
}

static void sweep_name(const void *hash, void *context)
{
	(void)context;
	if (!table_get(&names, hash, sizeof(__u64)))
		map_delete(MAP_NAMES, hash);
}

void names_sweep(void)
{
	map_each(MAP_NAMES, sweep_name, NULL);
	table_clear(&inherited, NULL);
}
