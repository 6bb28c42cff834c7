#include "sandbox/tables/classes.h"

#include <pthread.h>

#include "kernel/kernel.h"

struct stored {
	struct class *class; /* NULL for a page */
	size_t users;
};

static struct table classes, pages;
static struct table inherited; /* the ids of an earlier daemon's pages */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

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
	int *result = context;

	if (use(&pages, id)->users == 1)
		*result = map_put(MAP_PAGES, &id, page) ?: *result;
	return 0;
}

static int drop_page(__u64 id, const struct class_page *page, void *context)
{
	struct stored *stored = table_get(&pages, &id, sizeof(id));

	(void)page, (void)context;
	if (!--stored->users) {
		if (!table_get(&inherited, &id, sizeof(id)))
			map_delete(MAP_PAGES, &id);
		free(table_remove(&pages, &id, sizeof(id)));
	}
	return 0;
}

static void drop_class(__u64 id)
{
	struct stored *stored = table_get(&classes, &id, sizeof(id));

	if (--stored->users)
		return;
	class_each_page(stored->class, drop_page, NULL);
	free(stored->class);
	free(table_remove(&classes, &id, sizeof(id)));
}

int classes_hold(const struct class *class, const struct class **held)
{
	int result = 0;

	*held = NULL;
	if (!class)
		return 0;
	pthread_mutex_lock(&lock);

	struct stored *stored = use(&classes, class->id);

	if (!stored->class) {
		stored->class = class_copy(class);
		class_each_page(class, hold_page, &result);
	}
	if (result)
		drop_class(class->id);
	else
		*held = stored->class;
	pthread_mutex_unlock(&lock);
	return result;
}

void classes_drop(const struct class *held)
{
	if (!held)
		return;
	pthread_mutex_lock(&lock);
	drop_class(held->id);
	pthread_mutex_unlock(&lock);
}

static void inherit_page(const void *id, void *context)
{
	(void)context;
	table_put(&inherited, id, sizeof(__u64), &inherited);
}

void classes_inherit(void)
{
	map_each(MAP_PAGES, inherit_page, NULL);
}

static void sweep_page(const void *id, void *context)
{
	(void)context;
	if (!table_get(&pages, id, sizeof(__u64)))
		map_delete(MAP_PAGES, id);
}

void classes_sweep(void)
{
	pthread_mutex_lock(&lock);
	map_each(MAP_PAGES, sweep_page, NULL);
	table_clear(&inherited, NULL);
	pthread_mutex_unlock(&lock);
}
