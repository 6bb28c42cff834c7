/* What each sandbox was denied and allowed, added up in bounded memory. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"
#include "util/table.h"

enum report_side {
	SIDE_DENIED,
	SIDE_ALLOWED,
	SIDE_COUNT,
};

/* What `allow` events add up to. */
struct traffic {
	json_int_t connections, sent;
	bool metered; /* some event had `sent`, which those of release 0.1.0 never do */
};

/* A zeroed report is empty. */
struct report {
	struct table by_id;
	struct section **sections; /* one for each sandbox, in the order first seen */
	size_t section_count, no_denials_count;
	size_t rows[SIDE_COUNT], request_count;
	json_int_t denied, would_deny; /* exact, whatever was too much to list */
	struct traffic traffic;        /* the same */
	bool overflowed;               /* some sandbox has no section */
	bool partial;                  /* some sandbox had a gap in its coverage */
};

void report_add(struct report *report, const json_t *event);
void report_release(struct report *report); /* for AUTO() */

/* docs/learn.md describes it. Sandboxes with denials come first, and then those with gaps. */
json_t *report_json(const struct report *report, json_t *gaps);
