#include "sandbox/core/listing.h"

#include <string.h>

#include "util/alloc.h"

void listing_add(struct sandbox_listing *listing, struct sandbox *sandbox)
{
	APPEND(listing->entries, listing->count)->sandbox = sandbox;
}

void listing_remove(struct sandbox_listing *listing, const struct sandbox *sandbox)
{
	size_t at = listing->count - 1;

	while (listing->entries[at].sandbox != sandbox)
		at--;
	listing->sorted -= at < listing->sorted;
	listing->count--;
	memmove(&listing->entries[at], &listing->entries[at + 1],
	        (listing->count - at) * sizeof(struct listed));
	if (!listing->count)
		free(TAKE(listing->entries));
}

static size_t index_after(const struct sandbox_listing *listing, __u64 position)
{
	size_t low = 0, high = listing->sorted;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (listing->entries[middle].position <= position)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

/* An insertion sort, since a new sandbox nearly always belongs at the end. */
void listing_sort(struct sandbox_listing *listing,
                  __u64 (*position_of)(const struct sandbox *sandbox))
{
	for (; listing->sorted < listing->count; listing->sorted++) {
		struct sandbox *sandbox = listing->entries[listing->sorted].sandbox;
		__u64 position = position_of(sandbox);
		size_t at = index_after(listing, position);

		memmove(&listing->entries[at + 1], &listing->entries[at],
		        (listing->sorted - at) * sizeof(struct listed));
		listing->entries[at] = (struct listed){ position, sandbox };
	}
}

const struct listed *listing_after(const struct sandbox_listing *listing, __u64 position)
{
	size_t at = index_after(listing, position);

	return at < listing->sorted ? &listing->entries[at] : NULL;
}
