/* Classes: all that some rules say of one prefix or name, as sorted, disjoint spans of services. */
#pragma once

#include <stddef.h>

#include "postern.h"

/* Immutable. NULL is the empty class. Release one with free(). */
struct class
{
	__u64 id;    /* of its root page: equal classes have equal ids within one process */
	bool allows; /* some span allows */
	size_t count;
	struct span spans[];
};

static inline __u64 class_id(const struct class *class)
{
	return class ? class->id : 0;
}

struct class *class_copy(const struct class *class);

/* The class of an address that two names share: what either allows is allowed, since a denied name
 * never blocks an address. */
struct class *class_union(const struct class *one, const struct class *other);

/* Visits the pages that store the class, children first. Stops at, and returns, the first result
 * that is not zero. */
typedef int class_page_visitor(__u64 id, const struct class_page *page, void *context);
int class_each_page(const struct class *class, class_page_visitor *visit, void *context);
