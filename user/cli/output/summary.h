/* A sandbox's denials, added up for a person: what, how often, by whom, and what to allow. */
#pragma once

#include <stdbool.h>

#include "util/alloc.h"
#include "util/table.h"

/* A zeroed summary is empty. Its memory is bounded, whatever the sandbox does. */
struct summary {
	struct denial_group **groups; /* in the order first seen */
	size_t group_count;
	struct table by_key;        /* the same groups */
	struct table unpaired;      /* a set of processes and names with an odd number of queries */
	struct table audited_names; /* a set of names with a connection that would be denied */
	json_int_t denied, would_deny, lost; /* events */
	json_int_t ungrouped;                /* attempts for which there was no room */
	json_int_t lookups_dropped;
	json_t *full_tables;      /* the messages of `table-full` notices, as keys; or NULL */
	json_t *gateway_troubles; /* the same, of `gateway-untrusted` and `gateway-error` */
	size_t request_count;     /* in all groups */
	bool rules_changed;
	bool incomplete; /* an unknown number of events is missing */
};

void summary_add(struct summary *summary, const json_t *event);

/* Whether anything was denied, would have been, or may have been. */
bool summary_has_denials(const struct summary *summary);

/* Prints nothing unless summary_has_denials(), load was shed, or the gateway had trouble. */
void summary_print(const struct summary *summary, FILE *out);

void summary_release(struct summary *summary); /* for AUTO() */
