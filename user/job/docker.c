#include "job/docker.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "container/container.h"
#include "util/child.h"
#include "util/file.h"
#include "util/process.h"
#include "util/text.h"

/* A step's DOCKER_HOST or context may name another machine's engine. */
#define DOCKER "docker", "--host=unix:///run/docker.sock"

/* Anyone can give a process that name, so it must be root's too. */
static bool is_daemon(pid_t pid, const char *name)
{
	AUTO_FREE char *comm = xasprintf("/proc/%d/comm", pid), *line = xasprintf("%s\n", name);
	AUTO_FREE char *found = NULL;
	struct credentials credentials;

	return !file_read(comm, 64, &found, NULL) && !strcmp(found, line) &&
	       !process_credentials(pid, &credentials) && credentials.pid && !credentials.uid &&
	       process_shares_pid_namespace(pid);
}

bool docker_is_dockerd(pid_t pid)
{
	return is_daemon(pid, "dockerd");
}

static int note_daemon(pid_t pid, void *pids)
{
	if (docker_is_dockerd(pid) || is_daemon(pid, "containerd"))
		json_array_append_new(pids, json_integer(pid));
	return 0;
}

int docker_daemons(json_t **pids, struct error *error)
{
	int result = process_each(note_daemon, *pids = json_array());

	return result ? fail(error, -result, "cannot look for Docker among the processes: %m") : 0;
}

static int find_dockerd(pid_t pid, void *unused)
{
	(void)unused;
	return docker_is_dockerd(pid);
}

static bool is_running(void)
{
	return process_each(find_dockerd, NULL) != 0;
}

static int add_container(const json_t *settings, json_t *targets, json_t *pids, struct error *error)
{
	AUTO(container_release)
	struct container container = {
		.id = xstrdup(json_text(settings, "Id") ?: ""),
		.pid = (pid_t)json_number_value(
			json_object_get(json_object_get(settings, "State"), "Pid")),
	};
	AUTO_FREE char *path = NULL;
	int result = container.pid > 0 ? container_cgroup(&container, &path, error) : 0;

	if (path) {
		json_array_append_new(targets, json_pack("{s:o}", "cgroup", text_json(path)));
		json_array_append_new(pids, json_integer(container.pid));
	}
	return result;
}

/* Stopped containers are inspected too: that waits for one which is being started. */
int docker_list_containers(json_t *targets, json_t *pids, struct error *error)
{
	static const char *const inspect[] = { DOCKER, "container", "inspect" };
	AUTO_FREE char *ids = NULL;
	AUTO_JSON json_t *all = NULL;

	if (!is_running())
		return 0;

	int result = child_capture((const char *[]){ DOCKER, "ps", "--all", "--quiet", NULL }, &ids,
	                           error);

	if (result || !*ids)
		return result;

	AUTO_FREE const char **argv = xalloc(sizeof(inspect) + (strlen(ids) + 1) * sizeof(*argv));
	const char **end = mempcpy(argv, inspect, sizeof(inspect));

	for (char *rest = ids; (*end = strtok_r(rest, "\n", &rest));)
		end++;
	if (child_capture_json(argv, &all, error))
		return -ESRCH;
	for (size_t i = 0; !result && i < json_array_size(all); i++)
		result = add_container(json_array_get(all, i), targets, pids, error);
	return result;
}

int docker_add_runtime_gaps(json_t *gaps, struct error *error)
{
	const char *argv[] = { DOCKER, "info", "--format={{json .Runtimes}}", NULL };
	AUTO_JSON json_t *runtimes = NULL;
	const json_t *runtime;
	const char *name;
	int result = is_running() ? child_capture_json(argv, &runtimes, error) : 0;

	json_object_foreach(runtimes, name, runtime)
		if (!json_says(runtime, "path", "runc"))
			json_array_append_new(gaps, json_sprintf("new containers of Docker's "
			                                         "runtime '%s' are guarded only if "
			                                         "that calls runc",
			                                         name));
	return result;
}
