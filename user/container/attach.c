#include "container/attach.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "client/sandboxes.h"
#include "container/choice.h"
#include "container/container.h"
#include "util/cgroup.h"
#include "util/file.h"
#include "util/paths.h"
#include "util/text.h"

#define MAX_UID_MAP (64 << 10)

static int list_sandboxes_of(const char *id, json_t **list, struct error *error)
{
	AUTO_JSON json_t *selector = json_pack("{s:o}", CONTAINER_LABEL, text_json(id));

	return client_list_sandboxes(selector, list, error);
}

/* Whether one of the sandbox's cgroups contains `path`, or with no path, whether it has any. The
 * daemon lists only cgroups that it hooked and that still exist, so a new cgroup at an old path
 * does not count. */
static bool holds_cgroup(const json_t *sandbox, const char *path)
{
	const json_t *target;
	size_t index;

	json_array_foreach(json_object_get(sandbox, "targets"), index, target) {
		const char *cgroup = json_text(target, "cgroup");

		if (cgroup && (!path || cgroup_encloses(cgroup, path)))
			return true;
	}
	return false;
}

int container_detach(const char *id, struct error *error)
{
	AUTO_JSON json_t *list = NULL;
	const json_t *sandbox;
	size_t index;
	int result = list_sandboxes_of(id, &list, error);

	if (result)
		return result;
	json_array_foreach(json_object_get(list, "sandboxes"), index, sandbox) {
		if (!holds_cgroup(sandbox, NULL))
			result = client_call_sandbox("DELETE", json_text(sandbox, "id") ?: "", "",
			                             NULL, NULL, error);
		if (result && result != -ENOENT)
			return result;
	}
	return 0;
}

/* A runtime that makes no cgroup leaves the container in the engine's cgroup, which must not be
 * guarded. */
static int check_own_cgroup(pid_t init, struct error *error)
{
	AUTO_FREE char *its = NULL, *ours = NULL;
	int result =
		cgroup_of_process(init, &its, error) ?: cgroup_of_process(getpid(), &ours, error);

	if (!result && cgroup_encloses(its, ours))
		return fail(error, EINVAL,
		            "the container shares the cgroup %s with its runtime; start it with "
		            "cgroups enabled",
		            its);
	return result;
}

static int put_name(json_t *body, const struct container *container, struct error *error)
{
	AUTO_JSON json_t *holder = NULL;
	AUTO_FREE char *display_name = container_display_name(container);
	AUTO_FREE char *unique = xasprintf("%.150s-%d", display_name, container->pid);
	int result = container_detach(container->id, error)
	                     ?: client_call_sandbox("GET", display_name, "", NULL, &holder, error);
	bool usable = !json_array_size(json_object_get(holder, "targets")) &&
	              text_starts_with(unique, display_name);

	json_object_set_new(body, "name", text_json(usable ? display_name : unique));
	return result == -ENOENT ? 0 : result;
}

int container_attach(const json_t *request, const json_t *state, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };
	AUTO_JSON json_t *body = json_deep_copy(request);
	int result = container_from_state(state, &container, error);

	/* Once put_name() has ended the last start's sandbox, no reload changes the kept policy. */
	result = result ?: check_own_cgroup(container.pid, error) ?: put_name(body, &container, error);
	result = result ?: container_choose_policy(&container, body, error);
	if (result)
		return result;
	if (!json_object_get(json_object_get(body, "policy"), "files"))
		json_object_del(body, "watch");
	json_object_set_new(body, "targets", json_pack("[{s:i}]", "pid", container.pid));
	container_add_to_request(&container, body);
	json_object_del(body, COPY_LABELS);
	if (container.engine)
		json_object_set(body, "engine", container.engine);
	result = client_call(&(struct client_request){ "POST", "/v1/sandboxes", body, true }, NULL,
	                     error);
	if (!result)
		client_print_warnings();
	return result;
}

int container_scan_links(const json_t *state, struct error *error)
{
	const char *id = json_text(state, "id") ?: "";
	pid_t init = (pid_t)json_number_value(json_object_get(state, "pid"));
	AUTO_JSON json_t *list = NULL;
	AUTO_FREE char *cgroup = NULL;
	const json_t *sandbox;
	size_t index;

	if (init <= 0)
		return fail(error, ESRCH, "the container %s has no process", id);

	int result = cgroup_of_process(init, &cgroup, error) ?: list_sandboxes_of(id, &list, error);

	if (result)
		return result;
	json_array_foreach(json_object_get(list, "sandboxes"), index, sandbox)
		if (holds_cgroup(sandbox, cgroup))
			return client_call_sandbox("POST", json_text(sandbox, "id") ?: "", "/scan",
			                           NULL, NULL, error);
	return fail(
		error, ENOENT,
		"the container %s has no sandbox, so it may not start; create it again, through "
		"Postern",
		id);
}

/* A rootless engine runs its hooks as root of a user namespace, which cannot reach the daemon. */
static bool is_rootless(void)
{
	AUTO_FREE char *map = NULL;
	char *rest;

	if (geteuid() || !access(paths()->socket, W_OK) ||
	    file_read("/proc/self/uid_map", MAX_UID_MAP, &map, NULL))
		return false;
	return !strtoul(map, &rest, 10) && strtoul(rest, NULL, 10);
}

/* A hook in the system's containers.conf also runs for every user's own Podman. Those users could
 * turn it off, so refusing their containers would guard nothing. */
static int pass_rootless(const json_t *state, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };
	int result = json_says(state, "status", "stopped")
	                     ? 0
	                     : container_from_state(state, &container, error);

	if (!result && container.id && (container_names_policy(&container) || !container.is_podman))
		return fail(
			error, EPERM,
			"a rootless container cannot be guarded; run the engine as root, or start "
			"the container without " POLICY_KEY);
	return result;
}

/* A hook is not told its stage, and runtimes differ in the status that they give at each. */
int container_run_hook(const json_t *request, const json_t *state, struct error *error)
{
	const char *id = json_text(state, "id"), *status = json_text(state, "status");

	if (!id || !status)
		return fail(error, EINVAL, "standard input does not hold a container's state");
	if (is_rootless())
		return pass_rootless(state, error);
	if (!strcmp(status, "stopped"))
		return container_detach(id, error);

	int result = container_scan_links(state, error);

	if (result == -ENOENT && !strcmp(status, "running"))
		return fail(
			error, EPERM,
			"the container %s has started unguarded; register the hook for the stage "
			"createRuntime too",
			id);
	return result == -ENOENT ? container_attach(request, state, error) : result;
}
