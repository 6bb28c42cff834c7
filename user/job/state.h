/* What `job start` leaves for the runc wrapper and for `job finish`. A machine has one job at most,
 * since it has one runc. */
#pragma once

#include "util/error.h"

#define JOB_FOLDER "/run/postern-job"
#define JOB_PROGRAMS JOB_FOLDER "/bin"

/* A copy of this program, so that a step which cleans up does not take it from the wrapper. */
#define JOB_POSTERN JOB_PROGRAMS "/postern"

/* `record` has "id", the sandbox's; "runc", the paths that the wrapper is mounted on; "use", the
 * presets; "audit"; and "postern_dir", if POSTERN_DIR was set. */
struct job_state {
	int lock;
	json_t *record;
};

/* Fails with -EEXIST if there is a job. Until the release, job_state_open() waits. */
int job_state_create(struct job_state *state, struct error *error);
int job_state_save(const struct job_state *state, struct error *error);

/* Fails with -ENOENT if there is no job. It points this process at the job's daemon. */
int job_state_open(struct job_state *state, struct error *error);

int job_state_remove(struct error *error);
void job_state_release(struct job_state *state); /* for AUTO() */
