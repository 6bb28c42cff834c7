/* A binding is a name and an address that it resolved to. These are one sandbox's bindings under
 * one epoch, in the daemon's memory and in the map `learned`. */
#pragma once

#include <sys/queue.h>

#include "policy/ruleset.h"
#include "sandbox/tables/names.h"

struct held_classes {
	const struct class *all, *private;
};

struct binding {
	TAILQ_ENTRY(binding) by_age;
	LIST_ENTRY(binding) by_address;
	struct bound_address *at;
	struct known_name *name;
	struct held_classes classes;
	__u64 expires; /* FOREVER for the hosts file's */
	__u64 used;
};

struct bound_address {
	struct address address;
	LIST_HEAD(, binding) names;  /* the latest first */
	struct held_classes classes; /* their union */
	__u64 expires;
	bool stale; /* a name has gone since the union was made */
};

struct bindings {
	struct policy_tables *tables;
	__u32 epoch;
	const struct ruleset *ruleset;
	struct search_list search; /* the sandbox's, when the epoch began */
	struct table by_key, addresses;
	struct table short_names;     /* a `struct short_name` for each, by its key in `learned` */
	TAILQ_HEAD(, binding) by_age; /* the one that was looked up longest ago first */
	__u32 changes;                /* counts the bindings that were added, renewed or removed */
	__u64 hosts_digest;           /* of those that came from hosts files */
	__u64 next_eviction;          /* none is tried before this time */
};

/* An empty set, under an epoch of its own. It takes over the search list. */
struct bindings *bindings_new(struct policy_tables *tables, const struct ruleset *ruleset,
                              struct search_list search);

/* Deletes them from the kernel too. */
void bindings_free(struct bindings *bindings);

/* These take canonical addresses. */
struct binding *bindings_find(const struct bindings *bindings, const struct address *address,
                              __u64 name);
struct bound_address *bindings_at(const struct bindings *bindings, const struct address *address);

/* Visits the bindings that a connection to the address relies on, if it presented that name: the
 * name's own, and those of its full forms. */
void bindings_each_presented(const struct bindings *bindings, const struct address *address,
                             __u64 name, void (*visit)(struct binding *binding, void *context),
                             void *context);

/* The first of those, or NULL. The address need not be canonical. */
const struct binding *bindings_first_presented(const struct bindings *bindings,
                                               const struct address *address, const char *name);

/* In ask mode, the binding of the name whose stand-in that is; or NULL. The address need not be
 * canonical. */
const struct binding *bindings_held_at(const struct bindings *bindings,
                                       const struct address *address);

/* Adds a binding, or renews it. It never shortens one. */
int bindings_add(struct bindings *bindings, const char *name, const struct address *address,
                 __u64 expires);

/* Tells an entry that stands for a binding from one that was derived from other entries: the union
 * under name zero, or a short name's. */
static inline bool bindings_entry_is_own(const struct learned_key *key, const struct learned *entry)
{
	return key->name && entry->name == key->name;
}

/* Classifies each name again, by the rules of `to`. Bindings from a hosts file are copied as
 * expired: open connections keep working, and the caller renews those that the file still has. */
int bindings_copy(const struct bindings *from, struct bindings *to);

/* Marks a binding as the most recently used. */
void bindings_touch(struct bindings *bindings, struct binding *binding, __u64 used);

/* Brings `used` up to date with the connections that the kernel has seen. */
void bindings_refresh_use(const struct bindings *bindings, struct binding *binding);

/* An address's entry holds the union of its names' classes. After removing any number of bindings,
 * call the second function, which rebuilds each such union once. */
void bindings_remove(struct bindings *bindings, struct binding *binding);
void bindings_rebuild_unions(struct bindings *bindings);
