#include "job/job.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "client/sandboxes.h"
#include "container/wrapper.h"
#include "job/caller.h"
#include "job/docker.h"
#include "job/runc_mount.h"
#include "job/state.h"
#include "util/file.h"
#include "util/text.h"

/* A container may end between its listing and its attach. */
#define ATTEMPTS 5

static int join(const char *id, json_t *pids, json_t **summary, struct error *error)
{
	AUTO_JSON json_t *body = json_pack("{s:O}", "pids", pids);

	return client_call_sandbox("POST", id, "/scan", body, summary, error);
}

static int undo(const json_t *record, struct error *error)
{
	const char *id = json_text(record, "id");
	int result = runc_unmount(json_object_get(record, "runc"), error);

	if (!result && id)
		result = client_call_sandbox("DELETE", id, "", NULL, NULL, error);
	return result && result != -ENOENT ? result : job_state_remove(error);
}

/* Starting */

static int create_sandbox(struct job_state *state, const json_t *request, struct error *error)
{
	AUTO_JSON json_t *summary = NULL;
	int result = client_call(&(struct client_request){ "POST", "/v1/sandboxes", request, true },
	                         &summary, error);

	json_object_set(state->record, "id", json_object_get(summary, "id"));
	json_object_set_new(state->record, "audit",
	                    json_boolean(json_says(summary, "mode", "audit")));
	return result ?: job_state_save(state, error);
}

/* Under the lock, so that the wrapper waits for the sandbox. Docker must not be asked meanwhile: it
 * may be waiting for the wrapper. */
static int guard(struct job_state *state, json_t *request, const json_t *daemons,
                 struct error *error)
{
	json_t *paths = runc_find(daemons);
	json_t *gaps = json_object_get(json_object_get(request, "job"), "gaps");

	json_object_set_new(state->record, "runc", paths);
	json_object_set(state->record, "use",
	                json_object_get(json_object_get(request, "policy"), "use"));
	return job_state_save(state, error)
	               ?: runc_mount(paths, daemons, gaps, error) ?: create_sandbox(state, request, error);
}

/* Those that started after the first listing, and before the wrapper was in place. */
static int join_latecomers(const char *id, json_t **summary, struct error *error)
{
	AUTO_JSON json_t *pids = json_array();

	return docker_list_containers(NULL, pids, error) ?: join(id, pids, summary, error);
}

static int try_to_start(json_t *request, json_t **summary, struct error *error)
{
	AUTO(job_state_release) struct job_state state = { .lock = -1 };
	AUTO_JSON json_t *daemons = NULL;
	json_t *targets = json_pack("[{s:i}]", "pid", caller_pid()), *gaps = json_array();
	struct error later;

	json_object_set_new(request, "targets", targets);
	json_object_set_new(request, "job", json_pack("{s:o}", "gaps", gaps));

	int result = docker_daemons(&daemons, error) ?: docker_add_runtime_gaps(gaps, error);

	for (size_t i = 0; i < json_array_size(daemons); i++)
		json_array_append_new(targets,
		                      json_pack("{s:O}", "pid", json_array_get(daemons, i)));
	result = result ?: docker_list_containers(targets, NULL, error) ?: job_state_create(&state, error);
	if (result)
		return result;
	result = guard(&state, request, daemons, error);
	release_fd(&state.lock);
	result = result ?: join_latecomers(json_text(state.record, "id"), summary, error);
	if (result && undo(state.record, &later))
		return fail(error, EIO,
		            "%s. Nor could the start be undone: %s; run 'postern job finish'",
		            error->text, later.text);
	return result;
}

int job_start(json_t *request, json_t **summary, struct error *error)
{
	int result = -ESRCH;

	for (int attempt = 0; (result == -ESRCH || result == -ENOENT) && attempt < ATTEMPTS;
	     attempt++)
		result = try_to_start(request, summary, error);
	return result;
}

/* Finishing */

/* The status also has the daemon look for gaps once more. */
static int find_faults(const json_t *record, json_t *faults, struct error *error)
{
	const char *id = json_text(record, "id");
	AUTO_JSON json_t *status = NULL;
	int result = id ? client_call_sandbox("GET", id, "", NULL, &status, error) : -ENOENT;

	if (result && result != -ENOENT)
		return result;
	if (result)
		json_array_append_new(faults,
		                      json_string(id ? "the guard was detached before the job ended"
		                                     : "'postern job start' did not complete"));
	if (json_says(status, "state", "orphaned"))
		json_array_append_new(faults,
		                      json_string("the daemon lost its record of the guard"));
	if (json_is_true(json_object_get(json_object_get(status, "job"), "widened")))
		json_array_append_new(
			faults, json_string("the guard was widened, by a reload, a grant or the "
		                            "lifting of its timeout"));
	if (id && !runc_is_mounted(json_object_get(record, "runc")))
		json_array_append_new(faults,
		                      json_string("the wrapper was taken off runc, so later "
		                                  "containers were not guarded"));
	return 0;
}

/* A `job start` that was killed may have made the sandbox, and not recorded it. */
static void recover_id(json_t *record)
{
	AUTO_JSON json_t *status = NULL;

	if (!json_object_get(record, "id") &&
	    !client_call_sandbox("GET", JOB_NAME, "", NULL, &status, &(struct error){ "" }) &&
	    json_object_get(status, "job"))
		json_object_set(record, "id", json_object_get(status, "id"));
}

int job_finish(struct job_outcome *outcome, struct error *error)
{
	AUTO(job_state_release) struct job_state state = { .lock = -1 };
	int result = job_state_open(&state, error);

	*outcome = (struct job_outcome){ json_incref(state.record), json_array() };
	if (result)
		return result;
	recover_id(state.record);
	return find_faults(state.record, outcome->faults, error) ?: undo(state.record, error);
}

void job_outcome_release(struct job_outcome *outcome)
{
	json_decref(outcome->record);
	json_decref(outcome->faults);
}

/* The runc wrapper */

/* With no job any more, the wrapper was started just before `job finish`. */
static int join_job(json_t *pids, struct error *error)
{
	AUTO(job_state_release) struct job_state state = { .lock = -1 };
	int result = job_state_open(&state, error);

	if (result)
		return result == -ENOENT ? 0 : result;
	result = join(json_text(state.record, "id") ?: JOB_NAME, pids, NULL, error);
	if (result == -ENOENT && access(JOB_POSTERN, F_OK))
		return 0;
	return result ? fail(error, -result,
	                     "the container cannot join this machine's CI job: %s. If the job is "
	                     "over, "
	                     "run 'postern job finish'",
	                     error->text)
	              : 0;
}

/* At `start` too: the container may have a new veth, or have been created before the job. */
static int join_container(const json_t *state, struct error *error)
{
	AUTO_JSON json_t *pids =
		json_pack("[i]", (int)json_number_value(json_object_get(state, "pid")));

	return join_job(pids, error);
}

static int attach_container(const json_t *request, const json_t *state, struct error *error)
{
	(void)request;
	return join_container(state, error);
}

/* The daemon forgets a cgroup that has gone. */
static int detach_container(const char *id, struct error *error)
{
	(void)id, (void)error;
	return 0;
}

/* A dockerd that starts, in a new cgroup, asks for runc's version before it serves. */
static void join_new_dockerd(const struct runtime *runtime)
{
	AUTO_JSON json_t *daemons = NULL;
	struct error error;

	if (runtime->count == 2 && !strcmp(runtime->words[1], "--version") &&
	    docker_is_dockerd(getppid()) &&
	    (docker_daemons(&daemons, &error) || join_job(daemons, &error)))
		complain("warning: %s", error.text);
}

/* A rootless engine cannot reach the daemon. Its containers stay in the cgroup of the step, unless
 * the user's systemd moves them. */
static bool is_hosts_root(void)
{
	return !geteuid() && !access(JOB_FOLDER, W_OK);
}

int job_run_runtime(const struct runtime *runtime, struct error *error)
{
	static const struct container_guard joining = { attach_container, join_container,
		                                        detach_container };

	if (!is_hosts_root())
		return runtime_exec(runtime, error);
	join_new_dockerd(runtime);
	return wrapper_run(runtime, &joining, NULL, error);
}
