#include "sandbox/tables/bindings.h"

#include "policy/cluster.h"
#include "policy/hint.h"
#include "policy/stand_in.h"
#include "sandbox/tables/classes.h"
#include "shared/address.h"

/* A client that asked for wiki and was given wiki.corp.example presents wiki. So an address has an
 * entry in `learned` for each short form of its names, with the union of those names' classes. */
struct short_name {
	struct learned_key key;
	struct known_name *name;
	struct held_classes classes;
};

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
		.routed = classes->all && classes->all->routed,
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

struct bindings *bindings_new(struct policy_tables *tables, const struct ruleset *ruleset,
                              struct search_list search)
{
	struct bindings *bindings = xalloc(sizeof(*bindings));

	bindings->tables = tables;
	bindings->epoch = tables_next_epoch(tables);
	bindings->ruleset = ruleset;
	bindings->search = search;
	TAILQ_INIT(&bindings->by_age);
	return bindings;
}

static void forget_short_name(struct bindings *bindings, const struct learned_key *key)
{
	AUTO_FREE struct short_name *entry =
		table_remove(&bindings->short_names, key, sizeof(*key));

	if (!entry)
		return;
	drop_classes(bindings->tables, &entry->classes);
	names_drop(bindings->tables, entry->name);
	bindings->tables->binding_count--;
}

/* This clears the search list too, so that removing the bindings afterwards rewrites no map entry.
 * That matters when the maps are being left to the next daemon. */
static void remove_short_names(struct bindings *bindings)
{
	struct short_name *entry;

	table_foreach(&bindings->short_names, entry) {
		struct learned_key key = entry->key;

		tables_delete(bindings->tables, MAP_LEARNED, &key);
		forget_short_name(bindings, &key);
	}
	table_clear(&bindings->short_names, NULL);
	search_clear(&bindings->search);
}

void bindings_free(struct bindings *bindings)
{
	if (!bindings)
		return;
	remove_short_names(bindings);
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

/* The binding of a short name with the search domain at `index`, or NULL. */
static struct binding *find_full(const struct bindings *bindings, const struct address *address,
                                 const char *name, size_t index)
{
	AUTO_FREE char *full = cluster_expand(&bindings->search, index, name, address);

	return full ? bindings_find(bindings, address, names_hash(bindings->tables, full)) : NULL;
}

void bindings_each_presented(const struct bindings *bindings, const struct address *address,
                             __u64 name, void (*visit)(struct binding *binding, void *context),
                             void *context)
{
	struct learned_key key = key_of(bindings, address, name);
	const struct short_name *entry = table_get(&bindings->short_names, &key, sizeof(key));
	struct binding *binding = bindings_find(bindings, address, name);

	if (binding)
		visit(binding, context);
	for (size_t i = 0; entry && i < bindings->search.count; i++)
		if ((binding = find_full(bindings, address, entry->name->text, i)))
			visit(binding, context);
}

static void keep_first(struct binding *binding, void *context)
{
	const struct binding **first = context;

	*first = *first ?: binding;
}

const struct binding *bindings_first_presented(const struct bindings *bindings,
                                               const struct address *address, const char *name)
{
	struct address canonical = address_canonical(address);
	const struct binding *binding = NULL;

	bindings_each_presented(bindings, &canonical, names_hash(bindings->tables, name),
	                        keep_first, (void *)&binding);
	return binding;
}

/* Takes over `sum`. `source` is the hash of a name that the classes came from. */
static int put_short_name(struct bindings *bindings, struct learned_key key, const char *name,
                          struct name_classes sum, __u64 expires, __u64 source)
{
	struct short_name fresh = { .key = key };
	int result = hold_classes(bindings->tables, sum, &fresh.classes);

	result = result ?: names_hold(bindings->tables, name, &fresh.name);
	result = result ?: put_entry(bindings->tables, key, &fresh.classes, expires, source);
	if (result) {
		drop_classes(bindings->tables, &fresh.classes);
		names_drop(bindings->tables, fresh.name);
		return result;
	}
	forget_short_name(bindings, &key);
	table_put(&bindings->short_names, &key, sizeof(key), xmemdup(&fresh, sizeof(fresh)));
	bindings->tables->binding_count++;
	return 0;
}

/* Rewrites or deletes the entry that a connection to the address is checked against when it
 * presents the name. The name's own binding counts, and so do those of its full forms. */
static int update_entry(struct bindings *bindings, const struct address *address, const char *name)
{
	struct learned_key key = key_of(bindings, address, names_hash(bindings->tables, name));
	const struct binding *own = bindings_find(bindings, address, key.name), *source = NULL;
	struct name_classes sum = { 0 };
	__u64 expires = own ? own->expires : 0;
	int result = 0;

	for (size_t i = 0; i < bindings->search.count; i++) {
		const struct binding *binding = find_full(bindings, address, name, i);

		if (!binding)
			continue;
		source = binding;
		widen(&sum, &binding->classes);
		expires = binding->expires > expires ? binding->expires : expires;
	}
	if (source && own)
		widen(&sum, &own->classes);
	if (source)
		return put_short_name(bindings, key, name, sum, expires,
		                      (own ?: source)->name->hash);
	if (own)
		result = put_entry(bindings->tables, key, &own->classes, expires, key.name);
	else
		tables_delete(bindings->tables, MAP_LEARNED, &key);
	if (!result)
		forget_short_name(bindings, &key);
	return result;
}

/* After a removal, an entry that cannot be rewritten is deleted, since it would allow too much. */
static int refresh_entry(struct bindings *bindings, const struct address *address, const char *name,
                         bool removed)
{
	int result = update_entry(bindings, address, name);

	if (result && removed) {
		struct learned_key key =
			key_of(bindings, address, names_hash(bindings->tables, name));

		tables_delete(bindings->tables, MAP_LEARNED, &key);
		forget_short_name(bindings, &key);
	}
	return removed ? 0 : result;
}

/* Brings up to date all the entries that a binding of the name has, or had, a part in. */
static int refresh_entries(struct bindings *bindings, const struct address *address,
                           const char *name, bool removed)
{
	int result = refresh_entry(bindings, address, name, removed);

	for (size_t i = 0; !result && i < bindings->search.count; i++) {
		AUTO_FREE char *short_name = cluster_shorten(&bindings->search, i, name, address);

		if (short_name)
			result = refresh_entry(bindings, address, short_name, removed);
	}
	return result;
}

const struct binding *bindings_held_at(const struct bindings *bindings,
                                       const struct address *address)
{
	struct address canonical = address_canonical(address);
	const struct bound_address *at =
		address_is_stand_in(&canonical) ? bindings_at(bindings, &canonical) : NULL;
	const struct binding *binding = at ? LIST_FIRST(&at->names) : NULL;

	while (binding && !stand_in_is_held(bindings->ruleset, binding->name->text, address))
		binding = LIST_NEXT(binding, by_address);
	return binding;
}

static struct name_classes classify(const struct bindings *bindings, const char *name,
                                    const struct address *address)
{
	struct name_classes classes =
		ruleset_classify_at(bindings->ruleset, name, &bindings->search, address);

	if (stand_in_is_held(bindings->ruleset, name, address))
		stand_in_steer_all(&classes);
	return classes;
}

static int create(struct bindings *bindings, const char *name, const struct address *address,
                  struct binding **out)
{
	AUTO_FREE struct binding *binding = xalloc(sizeof(*binding));
	int result = names_hold(bindings->tables, name, &binding->name)
	                     ?: hold_classes(bindings->tables, classify(bindings, name, address),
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

static int publish(struct bindings *bindings, struct binding *binding)
{
	struct bound_address *at = binding->at;
	struct name_classes sum = { 0 };
	int result = refresh_entries(bindings, &at->address, binding->name->text, false);

	if (result)
		return result;
	LIST_REMOVE(binding, by_address);
	LIST_INSERT_HEAD(&at->names, binding, by_address);
	at->expires = binding->expires > at->expires ? binding->expires : at->expires;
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

	__u64 expired = binding->expires;

	bindings->changes++;
	binding->expires = expires > expired ? expires : expired;
	result = publish(bindings, binding);
	if (!result)
		bindings_touch(bindings, binding, bindings->tables->now());
	else if (fresh)
		bindings_remove(bindings, binding);
	else
		binding->expires = expired;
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

	bindings->changes++;
	table_remove(&bindings->by_key, &key, sizeof(key));
	refresh_entries(bindings, &at->address, binding->name->text, true);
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
