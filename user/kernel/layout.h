/* How the pinned maps changed from each layout to the next. docs/upgrading.md says how to add one.
 */
#pragma once

#include <stddef.h>

#include "shared/postern.h"

/* In `layout`, the values of `map` got a new form. Its keys are those of `source`. */
struct map_change {
	__u32 layout;
	const char *map;
	const char *source; /* the map of the layout before that it is made from */
	void (*convert)(const void *old, void *new); /* `new` starts as zeros */
	size_t size;                                 /* of the new value */
};

/* Oldest first, up to an entry of zeros. */
extern const struct map_change map_changes[];

#define MAX_MAP_CHANGES 16

/* Where an older layout pinned a map's content, and the changes since then, newest first. */
struct lineage {
	char pin[32];
	const struct map_change *changes[MAX_MAP_CHANGES];
	size_t count;
};

struct lineage layout_trace(const struct map_change *changes, const char *map, __u32 layout);

/* Passes a value through each change of a lineage that has at least one. */
void layout_convert(const struct lineage *lineage, const void *old, void *new);
