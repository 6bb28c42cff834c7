/* The sandboxes in the order of their positions, which are numbers above zero. */
#pragma once

#include <linux/types.h>
#include <stddef.h>

struct sandbox;

/* A zeroed listing is empty. */
struct sandbox_listing {
	struct listed {
		__u64 position;
		struct sandbox *sandbox;
	} *entries;
	size_t count;
	size_t sorted; /* the entries after these are new, and have no position yet */
};

void listing_add(struct sandbox_listing *listing, struct sandbox *sandbox);
void listing_remove(struct sandbox_listing *listing, const struct sandbox *sandbox);

/* Gives the new entries their positions, and moves them there. */
void listing_sort(struct sandbox_listing *listing,
                  __u64 (*position_of)(const struct sandbox *sandbox));

/* The first sorted entry after that position, or NULL. */
const struct listed *listing_after(const struct sandbox_listing *listing, __u64 position);
