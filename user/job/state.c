#include "job/state.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

#define RECORD JOB_FOLDER "/job.json"

static int lock(struct job_state *state, int operation, struct error *error)
{
	state->lock = open(JOB_FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (state->lock < 0 && errno == ENOENT)
		return fail(error, ENOENT,
		            "no job is guarded on this machine; 'postern job start' begins one");
	if (state->lock < 0 || TEMP_FAILURE_RETRY(flock(state->lock, operation)))
		return fail(error, errno, "cannot lock " JOB_FOLDER ": %m");
	return 0;
}

/* Other users' calls of runc go through the wrapper too, so they must be able to enter the folder.
 */
int job_state_create(struct job_state *state, struct error *error)
{
	const char *moved = getenv("POSTERN_DIR");
	AUTO_FREE char *folder = moved && *moved ? path_absolute(moved) : NULL;

	if (mkdir(JOB_FOLDER, 0711) || chmod(JOB_FOLDER, 0711))
		return errno == EEXIST
		               ? fail(error, EEXIST,
		                      "a job is guarded on this machine already; end it with "
		                      "'postern job finish'")
		               : fail(error, errno, "cannot make " JOB_FOLDER ": %m");
	state->record = json_pack("{s:s*}", "postern_dir", folder);
	return lock(state, LOCK_EX, error);
}

int job_state_save(const struct job_state *state, struct error *error)
{
	AUTO_FREE char *text = json_dumps(state->record, JSON_COMPACT);
	int result = file_replace(RECORD, text, strlen(text));

	return result ? fail(error, -result, "cannot write " RECORD ": %m") : 0;
}

/* A `job start` that was killed may have left no record. It had then changed nothing else. */
int job_state_open(struct job_state *state, struct error *error)
{
	json_error_t problem;
	int result = lock(state, LOCK_SH, error);

	if (result)
		return result;
	state->record = access(RECORD, F_OK) ? json_object() : json_load_file(RECORD, 0, &problem);
	if (!state->record)
		return fail(error, EIO, "cannot read " RECORD ": %s", problem.text);
	if (json_text(state->record, "postern_dir"))
		setenv("POSTERN_DIR", json_text(state->record, "postern_dir"), true);
	else
		unsetenv("POSTERN_DIR");
	return 0;
}

int job_state_remove(struct error *error)
{
	if ((unlink(RECORD) && errno != ENOENT) || rmdir(JOB_FOLDER))
		return fail(error, errno, "cannot remove " JOB_FOLDER ": %m");
	return 0;
}

void job_state_release(struct job_state *state)
{
	release_fd(&state->lock);
	json_decref(TAKE(state->record));
}
