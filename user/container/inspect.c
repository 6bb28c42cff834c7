/* Describes containers, from `docker inspect` or `podman inspect`. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "container/choice.h"
#include "container/container.h"
#include "util/child.h"
#include "util/text.h"

#define BATCH 32 /* containers for each `inspect` */

static const char *const engines[] = { "docker", "podman" };

static int inspect(const char *engine, const char *kind, const char *name, json_t **found,
                   struct error *error)
{
	const char *argv[] = { engine, kind, "inspect", "--", name, NULL };
	AUTO_JSON json_t *list = NULL;
	int result = child_capture_json(argv, &list, error);

	if (result)
		return result;
	*found = json_incref(json_array_get(list, 0));
	return *found ? 0 : fail(error, ESRCH, "%s knows no %s '%s'", engine, kind, name);
}

/* Podman's resolver listens on the gateway of each network that has one. */
static int note_podman_resolver(struct container *container, const json_t *settings,
                                struct error *error)
{
	const json_t *joined;
	const char *name;

	json_object_foreach(
		json_object_get(json_object_get(settings, "NetworkSettings"), "Networks"), name,
		joined) {
		const char *gateway = json_text(joined, "Gateway") ?: "";
		AUTO_JSON json_t *network = NULL;
		int result = *gateway ? inspect("podman", "network", name, &network, error) : 0;

		if (result)
			return result;
		if (json_is_true(json_object_get(network, "dns_enabled"))) {
			container_note_resolver(container, gateway);
			container_note_search(container, "dns.podman");
			break;
		}
	}
	return 0;
}

/* ROOT/containers/ID. A container that shares another's network has that one's files. */
static char *docker_folder(const json_t *settings, const char *id)
{
	const char *path = json_text(settings, "HostnamePath") ?: "";
	size_t ending = FULL_ID + strlen("/hostname"), length = strlen(path);

	return length > ending ? xasprintf("%.*s%s", (int)(length - ending), path, id) : NULL;
}

/* Docker's `inspect` leaves out the image's manifest, which root finds in the stored record. */
static int describe(const json_t *settings, struct container *container, struct error *error)
{
	const char *podman_folder = json_text(settings, "StaticDir");
	const char *image = json_text(settings, "Image");

	container->id = xstrdup(json_text(settings, "Id") ?: "");
	container->pid = (pid_t)json_number_value(
		json_object_get(json_object_get(settings, "State"), "Pid"));
	container->is_podman = podman_folder;

	AUTO_FREE char *folder =
		podman_folder ? xstrdup(podman_folder) : docker_folder(settings, container->id);
	bool readable = folder && !access(folder, R_OK | X_OK);

	if (readable && !podman_folder)
		return container_read_docker(container, folder, error);
	container_note_settings(container, settings, json_object_get(settings, "HostConfig"));
	container->folder = readable ? TAKE(folder) : NULL;
	container->stored_image.id = image && *image ? xstrdup(image) : NULL;
	return 0;
}

static bool are_the_same(const json_t *one, const json_t *other)
{
	return json_equal(json_object_get(one, "Id"), json_object_get(other, "Id"));
}

static int find(const char *name, json_t **out, struct error *error)
{
	const char *colon = strchr(name, ':'), *bare = colon ? colon + 1 : name;
	struct error reasons = { "" };
	AUTO_JSON json_t *settings = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(engines) && *bare; i++) {
		AUTO_FREE char *prefix = xasprintf("%s:", engines[i]);
		AUTO_JSON json_t *found = NULL;

		if (colon && !text_starts_with(name, prefix))
			continue;
		if (inspect(engines[i], "container", bare, &found, error)) {
			error_format(&reasons, ESRCH, "%s; %s", reasons.text, error->text);
			continue;
		}
		/* `docker` may be an alias of Podman. Then both find the same container, and
		 * Podman's answer is used. */
		if (settings && !are_the_same(settings, found))
			return fail(error, ENOTUNIQ,
			            "both Docker and Podman have a container '%s'; write docker:%s "
			            "or podman:%s",
			            name, name, name);
		json_decref(settings);
		settings = TAKE(found);
	}
	*out = TAKE(settings);
	if (*out)
		return 0;
	if (!*reasons.text)
		return fail(error, EINVAL, "'%s' is not NAME, docker:NAME or podman:NAME", name);
	return fail(error, ESRCH, "cannot find the container '%s'%s", bare, reasons.text);
}

int container_find(const char *name, struct container *container, struct error *error)
{
	AUTO_JSON json_t *settings = NULL;

	return find(name, &settings, error) ?: describe(settings, container, error);
}

int container_inspect(const char *name, struct container *container, struct error *error)
{
	AUTO_JSON json_t *settings = NULL;
	int result = find(name, &settings, error);

	if (!result)
		result = describe(settings, container, error);
	if (result)
		return result;
	if (!*container->id || container->pid <= 0)
		return fail(error, ESRCH,
		            "the container %s is not running; start it, or guard each start with "
		            "'postern oci-runtime'",
		            container->name ?: container->id);
	return container->is_podman ? note_podman_resolver(container, settings, error) : 0;
}

/* Adds what `inspect` says of each container, by id. An engine that is not installed has none. */
static int inspect_all(const char *engine, json_t *all, struct error *error)
{
	const char *list[] = { engine, "ps", "--all", "--quiet", "--no-trunc", NULL };
	AUTO_FREE char *ids = NULL;
	int result = child_capture(list, &ids, error);

	if (result)
		return result == -ENOENT ? 0 : result;
	for (char *rest = NULL, *id = strtok_r(ids, "\n", &rest); id && !result;) {
		const char *argv[BATCH + 5] = { engine, "container", "inspect", "--" };
		AUTO_JSON json_t *found = NULL;
		json_t *settings;
		size_t i;

		for (i = 0; id && i < BATCH; id = strtok_r(NULL, "\n", &rest))
			argv[4 + i++] = id;
		result = child_capture_json(argv, &found, error);
		json_array_foreach(found, i, settings)
			json_object_set(all, json_text(settings, "Id") ?: "", settings);
	}
	return result;
}

int container_each(container_visitor *visit, void *context, struct error *error)
{
	AUTO_JSON json_t *all = json_object();
	const json_t *settings;
	const char *id;
	int result = 0;

	for (size_t i = 0; i < ARRAY_SIZE(engines); i++) {
		struct error problem;

		if (inspect_all(engines[i], all, &problem))
			result = fail(error, EIO, "cannot list the containers of %s: %s",
			              engines[i], problem.text);
	}
	json_object_foreach(all, id, settings) {
		AUTO(container_release) struct container container = { 0 };
		struct error problem;

		if (describe(settings, &container, &problem) ||
		    visit(&container, context, &problem))
			result = fail(error, EIO, "%s", problem.text);
	}
	return result;
}

/* `chosen` is what the containers before this one chose, or NULL. */
static int choose_alike(const struct container *container, const json_t *request, json_t **chosen,
                        struct error *error)
{
	AUTO_JSON json_t *own =
		json_pack("{s:o}", "policy", json_deep_copy(json_object_get(request, "policy")));
	int result = container_choose_policy(container, own, error);

	if (!result && *chosen &&
	    !json_equal(json_object_get(*chosen, "policy"), json_object_get(own, "policy")))
		return fail(
			error, EINVAL,
			"the containers have different policies; attach each by itself, or give "
			"one with -p");
	*chosen = *chosen ?: TAKE(own);
	return result;
}

static int resolve_target(json_t *request, json_t *target, json_t **chosen, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };
	AUTO_FREE char *path = NULL;
	int result = container_inspect(json_text(target, "container"), &container, error)
	                     ?: container_cgroup(&container, &path, error);

	if (!result && chosen)
		result = choose_alike(&container, request, chosen, error);
	if (result)
		return result;

	AUTO_FREE char *title = container_display_name(&container);
	AUTO_JSON json_t *defaults =
		json_pack("{s:o, s:O*}", "name", text_json(title), "engine", container.engine);

	json_object_update_recursive(defaults, request);
	json_object_update(request, defaults);
	container_add_to_request(&container, request);
	json_object_clear(target);
	if (json_object_set_new(target, "cgroup", json_string(path)))
		return fail(error, EINVAL, "'%s' is not the path of a cgroup, in UTF-8", path);
	return 0;
}

int container_resolve_targets(json_t *request, bool choose, struct error *error)
{
	AUTO_JSON json_t *chosen = NULL;
	json_t *target;
	size_t i;

	json_array_foreach(json_object_get(request, "targets"), i, target) {
		int result =
			json_text(target, "container")
				? resolve_target(request, target, choose ? &chosen : NULL, error)
				: 0;

		if (result)
			return result;
	}
	json_object_update_recursive(request, chosen);
	json_object_del(request, COPY_LABELS);
	return 0;
}
