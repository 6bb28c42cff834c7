/* The ways around the hooks that an attached workload holds.
 *
 * A service's own `postern attach` runs in the service's cgroup, as root, and is no part of the
 * workload. Nor is the sudo that waits for it. `caller` is the process that called the API, or
 * zero. */
#pragma once

#include "sandbox/core/registry.h"

/* A sentence for each gap. A check that fails is a gap too. This also sets `partial`, and once
 * the sandbox has a policy, logs each kind of gap the first time that it is found. */
json_t *coverage_gaps(struct sandbox *sandbox, pid_t caller);

/* Logs the gaps that were found while the sandbox was made. The processes of a fresh one are still
 * its runtime's, whose powers the workload will not have, so their gaps wait for the next check. */
void coverage_log_first(struct sandbox *sandbox, bool fresh);

/* Adds a sentence for each policy file that the workload could change. */
void coverage_check_files(const struct sandbox *sandbox, pid_t caller, json_t *warnings);

typedef bool file_access(const struct credentials *who, const char *path);

/* Some thread of the workload sees that very file, and `may` holds for it. True if unknown. */
bool coverage_has_access(const struct sandbox *sandbox, pid_t caller, const char *path,
                         file_access *may);
