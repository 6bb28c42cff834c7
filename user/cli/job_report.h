/* What `job finish` prints, and appends to the job's summary. */
#pragma once

#include "job/job.h"

/* `policy_out` may be NULL. `denied` is what --fail-on-deny asks about. */
int job_report(const struct job_outcome *outcome, const char *policy_out, bool *denied,
               struct error *error);
