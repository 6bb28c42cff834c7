/* A sandbox's denials, added up for a person: what, how often, by whom, and what to allow. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"

/* A zeroed summary is empty. Its memory is bounded, whatever the sandbox does. */
struct summary {
	json_t *groups; /* one for each destination and reason, in the order first seen */
	json_int_t denied, would_deny, lost;
	bool incomplete; /* an unknown number of events is missing */
};

void summary_add(struct summary *summary, const json_t *event);

/* Whether anything was denied, would have been, or may have been. */
bool summary_has_denials(const struct summary *summary);

/* Prints nothing unless summary_has_denials(). */
void summary_print(const struct summary *summary, FILE *out);

void summary_release(struct summary *summary); /* for AUTO() */
