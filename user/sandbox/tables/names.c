#include "sandbox/tables/names.h"

#include <string.h>

#include "shared/siphash.h"

static union name padded(const char *text)
{
	union name name = { 0 };

	memcpy(name.text, text, strnlen(text, NAME_SIZE - 1));
	return name;
}

__u64 names_hash(const struct policy_tables *tables, const char *text)
{
	union name name = padded(text);

	return siphash_name(tables->kernel->settings()->name_key, &name);
}

int names_hold(struct policy_tables *tables, const char *text, struct known_name **held)
{
	__u64 hash = names_hash(tables, text);
	struct known_name *name = table_get(&tables->names, &hash, sizeof(hash));

	if (!name) {
		union name value = padded(text);
		int result = tables->kernel->map_put(MAP_NAMES, &hash, &value);

		if (result)
			return result;
		name = xalloc(sizeof(*name) + strlen(text) + 1);
		name->hash = hash;
		memcpy(name->text, text, strlen(text) + 1);
		table_put(&tables->names, &hash, sizeof(hash), name);
	}
	name->users++;
	*held = name;
	return 0;
}

void names_drop(struct policy_tables *tables, struct known_name *held)
{
	if (!held || --held->users)
		return;
	if (!table_get(&tables->inherited_names, &held->hash, sizeof(held->hash)))
		tables_delete(tables, MAP_NAMES, &held->hash);
	free(table_remove(&tables->names, &held->hash, sizeof(held->hash)));
}

const char *names_text(const struct policy_tables *tables, __u64 hash)
{
	const struct known_name *name = table_get(&tables->names, &hash, sizeof(hash));

	return name ? name->text : NULL;
}

static void sweep_name(const void *hash, void *tables)
{
	if (!names_text(tables, *(const __u64 *)hash))
		tables_delete(tables, MAP_NAMES, hash);
}

void names_sweep(struct policy_tables *tables)
{
	tables->kernel->map_each(MAP_NAMES, sweep_name, tables);
	table_clear(&tables->inherited_names, NULL);
}
