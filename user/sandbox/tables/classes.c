#include "sandbox/tables/classes.h"

struct stored {
	struct class *class; /* NULL for a page */
	size_t users;
};

struct page_visit {
	struct policy_tables *tables;
	int result;
};

static struct stored *use(struct table *table, __u64 id)
{
	struct stored *stored = table_get(table, &id, sizeof(id));

	if (!stored)
		table_put(table, &id, sizeof(id), stored = xalloc(sizeof(*stored)));
	stored->users++;
	return stored;
}

/* Goes on after a failure, so that the counts can be undone by visiting every page. */
static int hold_page(__u64 id, const struct class_page *page, void *context)
{
	struct page_visit *visit = context;

	if (use(&visit->tables->pages, id)->users == 1)
		visit->result =
			visit->tables->kernel->map_put(MAP_PAGES, &id, page) ?: visit->result;
	return 0;
}

static int drop_page(__u64 id, const struct class_page *page, void *context)
{
	struct policy_tables *tables = context;
	struct stored *stored = table_get(&tables->pages, &id, sizeof(id));

	(void)page;
	if (--stored->users)
		return 0;
	if (!table_get(&tables->inherited_pages, &id, sizeof(id)))
		tables_delete(tables, MAP_PAGES, &id);
	free(table_remove(&tables->pages, &id, sizeof(id)));
	return 0;
}

static void drop_class(struct policy_tables *tables, __u64 id)
{
	struct stored *stored = table_get(&tables->classes, &id, sizeof(id));

	if (--stored->users)
		return;
	class_each_page(stored->class, drop_page, tables);
	free(stored->class);
	free(table_remove(&tables->classes, &id, sizeof(id)));
}

int classes_hold(struct policy_tables *tables, const struct class *class, const struct class **held)
{
	struct page_visit visit = { .tables = tables };

	*held = NULL;
	if (!class)
		return 0;
	pthread_mutex_lock(&tables->classes_lock);

	struct stored *stored = use(&tables->classes, class->id);

	if (!stored->class) {
		stored->class = class_copy(class);
		class_each_page(class, hold_page, &visit);
	}
	if (visit.result)
		drop_class(tables, class->id);
	else
		*held = stored->class;
	pthread_mutex_unlock(&tables->classes_lock);
	return visit.result;
}

void classes_drop(struct policy_tables *tables, const struct class *held)
{
	if (!held)
		return;
	pthread_mutex_lock(&tables->classes_lock);
	drop_class(tables, held->id);
	pthread_mutex_unlock(&tables->classes_lock);
}

static void sweep_page(const void *id, void *context)
{
	struct policy_tables *tables = context;

	if (!table_get(&tables->pages, id, sizeof(__u64)))
		tables_delete(tables, MAP_PAGES, id);
}

void classes_sweep(struct policy_tables *tables)
{
	pthread_mutex_lock(&tables->classes_lock);
	tables->kernel->map_each(MAP_PAGES, sweep_page, tables);
	table_clear(&tables->inherited_pages, NULL);
	pthread_mutex_unlock(&tables->classes_lock);
}
