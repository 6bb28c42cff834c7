/* The inside of a ruleset, which ruleset.c builds and explain.c and routes.c read. */
#pragma once

#include "policy/index.h"
#include "policy/ruleset.h"

/* Stands in for the address of a name that was not resolved. Only 0.0.0.0/0 is taken to hold it. */
#define SOME_PUBLIC_ADDRESS IPV4(192, 0, 2, 1)

/* The rules for one name, pattern or prefix. The ruleset owns the classes. */
struct group {
	const struct rule **rules;
	size_t rule_count;
	const struct class *all;
	const struct class *private; /* names only: from `deny`, and rules with `private` */
	const struct class *denied;  /* names only: from `deny` alone */
	struct ruleset_prefix prefix;
	struct group *older;
};

struct ruleset {
	const struct policy *policy;
	bool routed; /* the policy needs the gateway */
	struct group *newest;
	struct index names;
	struct table by_prefix;
	bool has_length[2][ADDRESS_BITS + 1]; /* some prefix does, by whether it is IPv4 */
	struct ruleset_prefix *prefixes;
	size_t prefix_count;
	struct table classes, pages; /* by id; only the prefixes' classes have pages */
};

/* Visits the groups that match the name, and those that match a short form of it. A short
 * name also gets the deny rules that spell out a full form, since a hosts file may list both. A
 * pattern over a search domain is not meant for a container engine's names, and does not count.
 * The pods of a headless Service also get the Service's groups. */
void ruleset_match(const struct ruleset *ruleset, const char *name,
                   const struct search_list *search, index_visitor *visit, void *context);

/* The longest prefix of at most `length` bits that holds the address, or NULL. */
const struct group *ruleset_longest_prefix(const struct ruleset *ruleset,
                                           const struct address *address, int length);

/* routes.c: adds the routes of a plain name to its classes. The service is ignored. */
void ruleset_add_routes(const struct ruleset *ruleset, const struct destination *to,
                        struct name_classes *classes);
