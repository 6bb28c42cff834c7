/* Guards the rest of a CI job, as one sandbox: the runner's cgroup, Docker's daemons and every
 * container. */
#pragma once

#include <stdbool.h>

#include "container/runtime.h"

#define JOB_NAME "job" /* of the sandbox */

/* Completes the API request, which has the policy, and gives the sandbox's summary with its gaps as
 * "warnings". After a failure the machine is as it was. */
int job_start(json_t *request, json_t **summary, struct error *error);

struct job_outcome {
	json_t *record; /* see state.h */
	json_t *faults; /* a sentence for each way in which the guard was weakened */
};

/* Ends the sandbox, whose events are then all in the log. After a failure, this may be repeated. */
int job_finish(struct job_outcome *outcome, struct error *error);
void job_outcome_release(struct job_outcome *outcome); /* for AUTO() */

/* For the runc wrapper. The result is that of wrapper_run(). */
int job_run_runtime(const struct runtime *runtime, struct error *error);
