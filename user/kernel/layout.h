/* How the pinned maps changed from each layout to the next. A layout is one version of the maps'
 * keys and values, numbered by LAYOUT_VERSION. docs/upgrading.md says how to add one. */
#pragma once

#include <stddef.h>

#include "shared/postern.h"

/* Layout number `layout` changed the format of the values of `map`. The keys are copied from
 * `source`. */
struct map_change {
	__u32 layout;
	const char *map;
	const char *source; /* the previous layout's map that it is converted from */
	void (*convert)(const void *old, void *new); /* `new` starts as zeros */
	size_t size;                                 /* of the new value */
};

/* All changes, oldest first. A zeroed entry ends the array. */
extern const struct map_change map_changes[];

#define MAX_MAP_CHANGES 16

/* A map's history: the name under which an older layout pinned its content, and the changes since
 * then, newest first. */
struct lineage {
	char pin[32];
	const struct map_change *changes[MAX_MAP_CHANGES];
	size_t count;
};

/* Traces `map`, by its current name, back to `layout`. */
struct lineage layout_trace(const struct map_change *changes, const char *map, __u32 layout);

/* Converts a value by applying each change of a lineage, oldest first. The lineage must have at
 * least one. */
void layout_convert(const struct lineage *lineage, const void *old, void *new);
