/* Describes a running container, from `docker inspect` or `podman inspect`. */
#include <errno.h>
#include <string.h>

#include "container/container.h"
#include "util/child.h"
#include "util/text.h"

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

static int describe(const char *engine, const json_t *settings, struct container *container,
                    struct error *error)
{
	container->id = xstrdup(json_text(settings, "Id") ?: "");
	container->pid = (pid_t)json_number_value(
		json_object_get(json_object_get(settings, "State"), "Pid"));
	container_note_settings(container, settings, json_object_get(settings, "HostConfig"));
	if (!*container->id || container->pid <= 0)
		return fail(error, ESRCH,
		            "the container %s is not running; start it, or guard each start with "
		            "'postern oci-runtime'",
		            container->name ?: container->id);
	return strcmp(engine, "podman") ? 0 : note_podman_resolver(container, settings, error);
}

static bool are_the_same(const json_t *one, const json_t *other)
{
	return json_equal(json_object_get(one, "Id"), json_object_get(other, "Id"));
}

int container_inspect(const char *name, struct container *container, struct error *error)
{
	const char *colon = strchr(name, ':'), *bare = colon ? colon + 1 : name, *owner = NULL;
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
		owner = engines[i];
	}
	if (owner)
		return describe(owner, settings, container, error);
	if (!*reasons.text)
		return fail(error, EINVAL, "'%s' is not NAME, docker:NAME or podman:NAME", name);
	return fail(error, ESRCH, "cannot find the container '%s'%s", bare, reasons.text);
}

int container_add_target(json_t *request, const char *name, struct error *error)
{
	AUTO(container_release) struct container container = { 0 };
	AUTO_FREE char *path = NULL;
	int result = container_inspect(name, &container, error)
	                     ?: container_cgroup(&container, &path, error);

	if (result)
		return result;

	AUTO_FREE char *title = container_display_name(&container);
	AUTO_JSON json_t *defaults =
		json_pack("{s:o, s:o, s:O*}", "name", text_json(title), "labels",
	                  container_labels(&container), "engine", container.engine);

	json_object_update_recursive(defaults, request);
	json_object_update(request, defaults);
	if (json_array_append_new(json_object_get(request, "targets"),
	                          json_pack("{s:s}", "cgroup", path)))
		return fail(error, EINVAL, "'%s' is not the path of a cgroup, in UTF-8", path);
	return 0;
}
