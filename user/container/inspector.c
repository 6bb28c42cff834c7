#include "container/inspector.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/wait.h>
#include <unistd.h>

#include "container/container.h"
#include "util/file.h"
#include "util/process.h"
#include "util/text.h"

#define MAX_RUNNING 8
#define MAX_ANSWER (1 << 20)
#define TIMEOUT_SECONDS 30

struct inspection {
	TAILQ_ENTRY(inspection) link;
	struct event_base *loop;
	json_t *names;
	inspector_done *done;
	void *context;
	pid_t pid; /* of the child, which leads a process group; zero while it waits */
	int pidfd, output;
	struct event *on_exit;
};

/* The running ones come first. */
static TAILQ_HEAD(, inspection) inspections = TAILQ_HEAD_INITIALIZER(inspections);
static size_t running;

int inspector_main(char **names)
{
	AUTO_JSON json_t *answer = json_pack("{s:[]}", "targets");
	struct error error;

	for (; *names; names++)
		json_array_append_new(json_object_get(answer, "targets"),
		                      json_pack("{s:o}", "container", text_json(*names)));

	int result = container_resolve_targets(answer, false, &error);

	if (result) {
		json_object_set_new(answer, "error", text_json(error.text));
		json_object_set_new(answer, "errno", json_integer(-result));
	}
	return json_dumpfd(answer, STDOUT_FILENO, JSON_COMPACT) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static int read_answer(int fd, json_t **answer, struct error *error)
{
	AUTO_FREE char *text = NULL;
	int result =
		lseek(fd, 0, SEEK_SET) < 0 ? -errno : file_read_fd(fd, MAX_ANSWER, &text, NULL);

	if (result)
		return fail(error, -result, "cannot read what the container engine said: %m");
	*answer = json_loads(text, 0, NULL);
	if (!*answer)
		return fail(error, EPROTO,
		            "the process that asks the container engine failed; see the daemon's "
		            "output");
	if (!json_text(*answer, "error"))
		return 0;

	int code = (int)json_integer_value(json_object_get(*answer, "errno"));

	/* An ambiguous name is the caller's to mend. */
	return fail(error, code == ENOTUNIQ ? EINVAL : code, "%s", json_text(*answer, "error"));
}

static void finish(struct inspection *inspection, int result, json_t *answer,
                   const struct error *error)
{
	TAILQ_REMOVE(&inspections, inspection, link);
	if (inspection->pid) {
		/* Until the child is reaped, no other group can have its number. */
		kill(-inspection->pid, SIGKILL);
		TEMP_FAILURE_RETRY(waitpid(inspection->pid, NULL, 0));
		running--;
	}
	if (inspection->on_exit)
		event_free(inspection->on_exit);
	release_fd(&inspection->pidfd);
	release_fd(&inspection->output);
	json_decref(inspection->names);
	inspection->done(result, answer, error, inspection->context);
	free(inspection);
}

static void start_waiting(void);

static void on_child_exit(int fd, short what, void *context)
{
	struct inspection *inspection = context;
	AUTO_JSON json_t *answer = NULL;
	struct error error;
	int result = what & EV_READ
	                     ? read_answer(inspection->output, &answer, &error)
	                     : fail(&error, ETIMEDOUT,
	                            "the container engine did not answer in %d seconds; try again",
	                            TIMEOUT_SECONDS);

	(void)fd;
	finish(inspection, result, answer, &error);
	start_waiting();
}

static int spawn(struct inspection *inspection)
{
	size_t count = json_array_size(inspection->names);
	AUTO_FREE const char **argv = xalloc((count + 2) * sizeof(*argv));
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	pid_t pid;

	argv[0] = INSPECTOR_NAME;
	for (size_t i = 0; i < count; i++)
		argv[i + 1] = json_string_value(json_array_get(inspection->names, i));
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGDEF);
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, inspection->output, STDOUT_FILENO);

	int code =
		posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, (char **)argv, environ);

	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	if (code)
		return -code;
	inspection->pid = pid;
	running++;
	return 0;
}

static int start(struct inspection *inspection)
{
	inspection->output = memfd_create("answer", MFD_CLOEXEC);

	int result = inspection->output < 0 ? -errno : spawn(inspection);

	if (result)
		return result;
	inspection->pidfd = process_open(inspection->pid);
	if (inspection->pidfd < 0)
		return inspection->pidfd;
	inspection->on_exit =
		event_new(inspection->loop, inspection->pidfd, EV_READ, on_child_exit, inspection);
	return event_add(inspection->on_exit, &(struct timeval){ .tv_sec = TIMEOUT_SECONDS })
	               ? -ENOMEM
	               : 0;
}

static void start_waiting(void)
{
	for (struct inspection *inspection = TAILQ_FIRST(&inspections), *next;
	     inspection && running < MAX_RUNNING; inspection = next) {
		int result = inspection->pid ? 0 : start(inspection);
		struct error error;

		next = TAILQ_NEXT(inspection, link);
		if (result)
			finish(inspection,
			       fail(&error, -result, "cannot ask the container engine: %m"), NULL,
			       &error);
	}
}

void inspector_submit(struct event_base *loop, json_t *names, inspector_done *done, void *context)
{
	struct inspection *inspection = xalloc(sizeof(*inspection));

	*inspection = (struct inspection){ .loop = loop,
		                           .names = json_incref(names),
		                           .done = done,
		                           .context = context,
		                           .pidfd = -1,
		                           .output = -1 };
	TAILQ_INSERT_TAIL(&inspections, inspection, link);
	start_waiting();
}

void inspector_stop(void)
{
	static const struct error stopping = { "the daemon is stopping" };

	for (struct inspection *inspection = TAILQ_FIRST(&inspections), *next; inspection;
	     inspection = next) {
		next = TAILQ_NEXT(inspection, link);
		finish(inspection, -ECANCELED, NULL, &stopping);
	}
}

bool inspector_is_busy(void)
{
	return running;
}
