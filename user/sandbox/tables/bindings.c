#include "sandbox/tables/bindings.h"

#include "sandbox/tables/classes.h"

static struct learned_key key_of(const struct bindings *bindings, const struct address *address,
                                 __u64 name)
{
	return (struct learned_key){ .address = *address, .name = name, .epoch = bindings->epoch };
}

static void drop_classes(struct policy_tables *tables, const struct held_classes *classes)
{
	classes_drop(tables, classes->all);
	classes_drop(tables, classes->private);
}

/* Takes over both classes. */
static int hold_classes(struct policy_tables *tables, struct name_classes fresh,
                        struct held_classes *held)
{
	*held = (struct held_classes){ 0 };

	int result = classes_hold(tables, fresh.all, &held->all)
	                     ?: classes_hold(tables, fresh.private, &held->private);

	if (result)
		classes_drop(tables, TAKE(held->all));
	free(fresh.all);
	free(fresh.private);
	return result;
}

static void widen(struct name_classes *sum, const struct held_classes *more)
{
	AUTO_FREE struct class *all = sum->all, *private = sum->private;

	sum->all = class_union(all, more->all);
	sum->private = class_union(private, more->private);
}

static int put_entry(const struct policy_tables *tables, struct learned_key key,
                     const struct held_classes *classes, __u64 expires, __u64 name)
{
	struct learned entry = {
		.class = class_id(classes->all),
		.private_class = class_id(classes->private),
		.expires = expires,
		.name = name,
		.allows = classes->all && classes->all->allows,
		.private = classes->private && classes->private->allows,
	};

	return tables->kernel->map_put(MAP_LEARNED, &key, &entry);
}

/* Takes over `sum`. The old classes are dropped only when the kernel no longer points at them. */
static int put_union(struct bindings *bindings, struct bound_address *at, struct name_classes sum)
{
	struct held_classes held;
	int result = hold_classes(bindings->tables, sum, &held)
	                     ?: put_entry(bindings->tables, key_of(bindings, &at->address, 0),
	                                  &held, at->expires, LIST_FIRST(&at->names)->name->hash);

	drop_classes(bindings->tables, result ? &held : &at->classes);
	if (!result)
		at->classes = held;
	return result;
}

struct bindings *bindings_new(struct policy_tables *tables, const struct ruleset *ruleset)
{
	struct bindings *bindings = xalloc(sizeof(*bindings));

	bindings->tables = tables;
	bindings->epoch = tables_next_epoch(tables);
	bindings->ruleset = ruleset;
	TAILQ_INIT(&bindings->by_age);
	return bindings;
}

void bindings_free(struct bindings *bindings)
{
	if (!bindings)
		return;
	while (!TAILQ_EMPTY(&bindings->by_age))
		bindings_remove(bindings, TAILQ_FIRST(&bindings->by_age));
	table_clear(&bindings->by_key, NULL);
	table_clear(&bindings->addresses, NULL);
	free(bindings);
}

struct binding *bindings_find(const struct bindings *bindings, const struct address *address,
                              __u64 name)
{
	struct learned_key key = key_of(bindings, address, name);

	return table_get(&bindings->by_key, &key, sizeof(key));
}

struct bound_address *bindings_at(const struct bindings *bindings, const struct address *address)
{
	return table_get(&bindings->addresses, address, sizeof(*address));
}

static int create(struct bindings *bindings, const char *name, const struct address *address,
                  struct binding **out)
{
	AUTO_FREE struct binding *binding = xalloc(sizeof(*binding));
	int result =
		names_hold(bindings->tables, name, &binding->name)
			?: hold_classes(bindings->tables, ruleset_classify(bindings->ruleset, name),
	                                &binding->classes);

	if (result) {
		names_drop(bindings->tables, binding->name);
		return result;
	}

	struct learned_key key = key_of(bindings, address, binding->name->hash);

	binding->at = bindings_at(bindings, address);
	if (!binding->at) {
		binding->at = xalloc(sizeof(*binding->at));
		binding->at->address = *address;
		table_put(&bindings->addresses, address, sizeof(*address), binding->at);
	}
	LIST_INSERT_HEAD(&binding->at->names, binding, by_address);
	TAILQ_INSERT_TAIL(&bindings->by_age, binding, by_age);
	table_put(&bindings->by_key, &key, sizeof(key), binding);
	bindings->tables->binding_count++;
	*out = TAKE(binding);
	return 0;
}

static int publish(struct bindings *bindings, struct binding *binding, __u64 expires)
{
	struct bound_address *at = binding->at;
	struct name_classes sum = { 0 };
	__u64 name = binding->name->hash;
	int result = put_entry(bindings->tables, key_of(bindings, &at->address, name),
	                       &binding->classes, expires, name);

	if (result)
		return result;
	LIST_REMOVE(binding, by_address);
	LIST_INSERT_HEAD(&at->names, binding, by_address);
	at->expires = expires > at->expires ? expires : at->expires;
	widen(&sum, &at->classes);
	widen(&sum, &binding->classes);
	return put_union(bindings, at, sum);
}

int bindings_add(struct bindings *bindings, const char *name, const struct address *address,
                 __u64 expires)
{
	struct binding *binding =
		bindings_find(bindings, address, names_hash(bindings->tables, name));
	bool fresh = !binding;
	int result = fresh ? create(bindings, name, address, &binding) : 0;

	if (result)
		return result;
	expires = expires > binding->expires ? expires : binding->expires;
	result = publish(bindings, binding, expires);
	if (!result) {
		binding->expires = expires;
		bindings_touch(bindings, binding, bindings->tables->now());
	} else if (fresh) {
		bindings_remove(bindings, binding);
	}
	return result;
}

int bindings_copy(const struct bindings *from, struct bindings *to)
{
	const struct binding *binding;
	__u64 now = to->tables->now();

	TAILQ_FOREACH(binding, &from->by_age, by_age) {
		int result = bindings_add(to, binding->name->text, &binding->at->address,
		                          binding->expires == FOREVER ? now : binding->expires);

		if (result)
			return result;
	}
	return 0;
}

void bindings_touch(struct bindings *bindings, struct binding *binding, __u64 used)
{
	binding->used = used;
	TAILQ_REMOVE(&bindings->by_age, binding, by_age);
	TAILQ_INSERT_TAIL(&bindings->by_age, binding, by_age);
}

/* The kernel notes the use of an address, not of a name. It is credited to the latest name. */
void bindings_refresh_use(const struct bindings *bindings, struct binding *binding)
{
	struct learned_key key = key_of(bindings, &binding->at->address, 0);
	struct learned entry;

	if (binding == LIST_FIRST(&binding->at->names) &&
	    !bindings->tables->kernel->map_get(MAP_LEARNED, &key, &entry) &&
	    entry.used > binding->used)
		binding->used = entry.used;
}

void bindings_remove(struct bindings *bindings, struct binding *binding)
{
	struct bound_address *at = binding->at;
	struct learned_key key = key_of(bindings, &at->address, binding->name->hash);

	tables_delete(bindings->tables, MAP_LEARNED, &key);
	table_remove(&bindings->by_key, &key, sizeof(key));
	TAILQ_REMOVE(&bindings->by_age, binding, by_age);
	LIST_REMOVE(binding, by_address);
	drop_classes(bindings->tables, &binding->classes);
	names_drop(bindings->tables, binding->name);
	free(binding);
	bindings->tables->binding_count--;

	at->stale = true;
	if (!LIST_EMPTY(&at->names))
		return;
	key.name = 0;
	tables_delete(bindings->tables, MAP_LEARNED, &key);
	drop_classes(bindings->tables, &at->classes);
	free(table_remove(&bindings->addresses, &key.address, sizeof(key.address)));
}

void bindings_rebuild_unions(struct bindings *bindings)
{
	struct bound_address *at;
	const struct binding *binding;

	table_foreach(&bindings->addresses, at) {
		struct name_classes sum = { 0 };

		if (!at->stale)
			continue;
		at->expires = 0;
		LIST_FOREACH(binding, &at->names, by_address) {
			widen(&sum, &binding->classes);
			at->expires =
				binding->expires > at->expires ? binding->expires : at->expires;
		}
		at->stale = put_union(bindings, at, sum) != 0;
	}
}
