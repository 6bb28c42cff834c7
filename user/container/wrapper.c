/* The functions here return the runtime's exit status, or a negative errno. */
#include "container/wrapper.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "container/outfit.h"
#include "util/child.h"
#include "util/text.h"

/* Deletes a container that must not start, and returns `result`. */
static int abort_start(const struct runtime *runtime, const struct container_guard *guard,
                       int result, struct error *error)
{
	struct error later;

	if (runtime_destroy(runtime, &later))
		return fail(error, -result, "%s; nor could the container be deleted: %s",
		            error->text, later.text);
	guard->detach(runtime->id,
	              &later); /* failing that, the daemon sees that the cgroup is gone */
	return result;
}

static int create_outfitted(const struct runtime *runtime, json_t *request, struct error *error)
{
	AUTO(outfit_release) struct outfit outfit = { .lock = -1 };

	return outfit_bundle(&outfit, runtime, request, error) ?: runtime_create(runtime, error);
}

static int create(const struct runtime *runtime, const struct container_guard *guard,
                  const json_t *flags, json_t **state, struct error *error)
{
	AUTO_JSON json_t *request = json_deep_copy(flags);
	int status = request ? create_outfitted(runtime, request, error)
	                     : runtime_create(runtime, error);

	if (status)
		return status;

	int result = runtime_state(runtime, state, error) ?: guard->attach(request, *state, error);

	return result ? abort_start(runtime, guard, result, error) : 0;
}

static int start(const struct runtime *runtime, const struct container_guard *guard,
                 struct error *error)
{
	AUTO_JSON json_t *state = NULL;
	int result = runtime_state(runtime, &state, error);

	/* runc and crun restore in one step, which leaves no point at which to attach. */
	if (result && !strcmp(runtime->words[runtime->verb_at], "restore"))
		return fail(error, ENOTSUP,
		            "a restored container would run before it is guarded; restore into one "
		            "that was created first, or use 'postern oci-hook'");
	if (result)
		return result;
	result = guard->check(state, error);
	if (result && json_says(state, "status", "created"))
		return abort_start(runtime, guard, result, error);
	return result ?: runtime_exec(runtime, error);
}

static int delete_container(const struct runtime *runtime, const struct container_guard *guard,
                            struct error *error)
{
	int status = runtime_call(runtime, error);

	/* The container is gone, so the engine must get the runtime's success either way. */
	if (!status && guard->detach(runtime->id, error))
		complain("warning: %s", error->text);
	return status;
}

/* Forwards signals until the container's init exits. This process is its subreaper. */
static int wait_for_init(const struct runtime *runtime, pid_t init, const sigset_t *signals,
                         struct error *error)
{
	for (;;) {
		int status;
		pid_t ended = waitpid(-1, &status, WNOHANG);

		if (ended < 0)
			return fail(error, errno, "cannot wait for the container: %m");
		if (ended == init)
			return child_status(status);

		int number = ended ? SIGCHLD : sigwaitinfo(signals, NULL);

		if (number > 0 && number != SIGCHLD)
			runtime_signal(runtime, number, error); /* it may have just ended */
	}
}

static void block_signals(sigset_t *signals)
{
	static const int passed[] = { SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2 };

	sigemptyset(signals);
	for (size_t i = 0; i < ARRAY_SIZE(passed); i++)
		sigaddset(signals, passed[i]);
	sigprocmask(SIG_BLOCK, signals, NULL);
}

/* The runtime's own `run` leaves no point at which to attach, so this does create, start and delete
 * separately. */
static int run_in_steps(const struct runtime *runtime, const struct container_guard *guard,
                        const json_t *request, struct error *error)
{
	AUTO_JSON json_t *state = NULL;
	sigset_t signals;

	if (!runtime->detach && prctl(PR_SET_CHILD_SUBREAPER, 1))
		return fail(error, errno, "cannot become the container's parent: %m");

	int result = create(runtime, guard, request, &state, error);

	if (result)
		return result;
	block_signals(&signals);
	result = runtime_start(runtime, error);
	if (result)
		return abort_start(runtime, guard, result, error);
	if (runtime->detach)
		return 0;
	result = wait_for_init(runtime, (pid_t)json_number_value(json_object_get(state, "pid")),
	                       &signals, error);
	if (result < 0)
		return abort_start(runtime, guard, result, error);
	if (!runtime->keep &&
	    (runtime_destroy(runtime, error) || guard->detach(runtime->id, error)))
		complain("warning: %s", error->text);
	return result;
}

int wrapper_run(const struct runtime *runtime, const struct container_guard *guard,
                const json_t *request, struct error *error)
{
	AUTO_JSON json_t *state = NULL;

	switch (runtime->verb) {
	case RUNTIME_CREATE:
		return create(runtime, guard, request, &state, error);
	case RUNTIME_START:
		return start(runtime, guard, error);
	case RUNTIME_RUN:
		return run_in_steps(runtime, guard, request, error);
	case RUNTIME_DELETE:
		return delete_container(runtime, guard, error);
	case RUNTIME_EXEC:
		return request ? outfit_exec(runtime, error) : runtime_exec(runtime, error);
	default:
		return runtime_exec(runtime, error);
	}
}
