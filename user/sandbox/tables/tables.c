#include "sandbox/tables/tables.h"

void tables_init(struct policy_tables *tables, const struct kernel_ops *kernel, __u64 (*now)(void),
                 const char *folder)
{
	*tables = (struct policy_tables){ .kernel = kernel,
		                          .now = now,
		                          .folder = folder,
		                          .rules_lock = PTHREAD_MUTEX_INITIALIZER,
		                          .classes_lock = PTHREAD_MUTEX_INITIALIZER };
}

void tables_release(struct policy_tables *tables)
{
	struct table *all[] = { &tables->rules_by_digest, &tables->rules_by_id,
		                &tables->rules_by_source, &tables->classes,
		                &tables->pages,           &tables->names,
		                &tables->inherited_pages, &tables->inherited_names };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		table_clear(all[i], NULL);
}

static void add_key(const void *key, void *set)
{
	table_put(set, key, sizeof(__u64), set);
}

int tables_inherit(struct policy_tables *tables)
{
	return tables->kernel->map_each(MAP_PAGES, add_key, &tables->inherited_pages)
	               ?: tables->kernel->map_each(MAP_NAMES, add_key, &tables->inherited_names);
}

__u32 tables_next_epoch(const struct policy_tables *tables)
{
	__u32 *last = &tables->kernel->settings()->last_epoch;

	return __atomic_add_fetch(last, 1, __ATOMIC_RELAXED)
	               ?: __atomic_add_fetch(last, 1, __ATOMIC_RELAXED);
}

void tables_delete(const struct policy_tables *tables, enum map map, const void *key)
{
	if (!tables->closing)
		tables->kernel->map_delete(map, key);
}
