/* The ways around the hooks that an attached workload holds. */
#pragma once

#include "sandbox/sandbox.h"

/* A sentence for each. This also sets `partial`. */
json_t *coverage_gaps(struct sandbox *sandbox);

/* Adds a sentence for each policy file that the workload could change. */
void coverage_check_files(const struct sandbox *sandbox, json_t *warnings);
