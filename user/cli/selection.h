/* Sends one change to each of several sandboxes. A failure does not stop the others. */
#pragma once

#include "cli/options.h"

struct sandbox_call {
	const char *method, *route;
	const json_t *body;                  /* or NULL */
	void (*print)(const json_t *change); /* unless `json` is set */
	bool json;
};

/* Both print a result for each sandbox, and return the worst exit status. Without a selector, all
 * sandboxes are selected. A selector that matches none is a failure, since it may be mistyped. */
int selection_call_named(const struct sandbox_call *call, char **names);
int selection_call_labelled(const struct sandbox_call *call, const json_t *selector);
