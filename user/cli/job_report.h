/* What `job finish` prints, and appends to the job's summary. */
#pragma once

#include "job/job.h"

/* Where to write the policy to keep, and the report as a web page. Either may be NULL. */
struct job_files {
	const char *policy, *html;
};

/* `denied` is what --fail-on-deny asks about. */
int job_report(const struct job_outcome *outcome, const struct job_files *files, bool *denied,
               struct error *error);
