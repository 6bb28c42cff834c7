/* A class is the combined effect of some rules on one prefix or name, as sorted, disjoint spans of
 * services. */
#pragma once

#include <stddef.h>

#include "shared/postern.h"
#include "util/table.h"

/* Immutable. NULL is the empty class. Release one with free(). */
struct class
{
	__u64 id;    /* of its root page: equal classes have equal ids within one process */
	bool allows; /* some span allows */
	bool routed; /* some span has routes */
	size_t count;
	struct span spans[];
};

static inline __u64 class_id(const struct class *class)
{
	return class ? class->id : 0;
}

/* Builds a class from spans in any order, which may overlap. Where one denies, nothing is
 * allowed. */
struct class *class_from_spans(const struct span *spans, size_t count);

struct class *class_copy(const struct class *class);

/* The class of two sets of rules together: where either denies, nothing is allowed. */
struct class *class_combine(const struct class *one, const struct class *other);

/* The class of an address that two names share: what either allows is allowed, since a denied name
 * never blocks an address. It has the routes of both, and ROUTE_SHARED where one name needs the
 * gateway and another is allowed without it. */
struct class *class_union(const struct class *one, const struct class *other);

/* Visits the pages that store the class, children first. Stops at, and returns, the first result
 * that is not zero. */
typedef int class_page_visitor(__u64 id, const struct class_page *page, void *context);
int class_each_page(const struct class *class, class_page_visitor *visit, void *context);

/* Copies those pages into a table by id, unless it has them. Clear the table with free(). */
void class_keep_pages(const struct class *class, struct table *pages);

/* Returns the time until which the span allows with any check, or zero if it allows nothing. */
__u64 span_until(const struct span *span);
