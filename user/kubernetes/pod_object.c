#include "kubernetes/pod_object.h"

#include <string.h>

#include "kubernetes/object.h"
#include "util/text.h"

#define MAX_QUOTED 100

static const char *const kept[] = {
	"metadata.name",
	"metadata.namespace",
	"metadata.uid",
	"metadata.labels",
	"metadata.deletionTimestamp",
	"spec.hostNetwork",
	"spec.dnsPolicy",
	"spec.dnsConfig",
	"spec.runtimeClassName",
	"spec.hostname",
	"spec.subdomain",
	"status.phase",
	"status.qosClass",
	"status.podIP",
	"status.podIPs",
	"status.hostIP",
	"status.hostIPs",
	NULL,
};

static const char *const node_capabilities[] = { "ALL", "SYS_ADMIN", "SYS_MODULE", "SYS_RAWIO" };

/* Whoever reaches one of these can move a process, remove a hook or start a container. */
static const char *const node_paths[] = {
	"/run/postern",
	"/run/containerd/containerd.sock",
	"/run/k3s/containerd/containerd.sock",
	"/run/crio/crio.sock",
	"/run/docker.sock",
	"/sys/fs/cgroup",
	"/sys/fs/bpf",
	"/proc",
	"/etc/cni/net.d",
	"/opt/cni/bin",
	"/var/lib/kubelet",
};

static const char *find_capability(const json_t *container)
{
	const json_t *added;
	size_t index;

	json_array_foreach(object_at(container, "securityContext.capabilities.add"), index, added) {
		const char *name = json_string_value(added) ?: "";

		if (!strncasecmp(name, "CAP_", strlen("CAP_")))
			name += strlen("CAP_");
		for (size_t i = 0; i < ARRAY_SIZE(node_capabilities); i++)
			if (!strcasecmp(name, node_capabilities[i]))
				return node_capabilities[i];
	}
	return NULL;
}

static char *find_escape_in(const json_t *containers, bool own_users)
{
	const json_t *container;
	size_t index;

	json_array_foreach(containers, index, container) {
		const char *name = object_text(container, "name");
		const char *capability = own_users ? NULL : find_capability(container);

		if (json_is_true(object_at(container, "securityContext.privileged")))
			return xasprintf("its container %s is privileged", name);
		if (capability)
			return xasprintf("its container %s adds the capability %s", name,
			                 capability);
	}
	return NULL;
}

/* With a slash after each part, and none before the first. */
static char *normalize(const char *path)
{
	AUTO_FREE char *copy = xstrdup(path);
	char *normal = xalloc(strlen(path) + 2), *end = normal, *rest = copy, *part;

	while ((part = strsep(&rest, "/")))
		if (*part && strcmp(part, ".") != 0)
			end = stpcpy(stpcpy(end, part), "/");
	if (text_starts_with(normal, "var/run/"))
		memmove(normal, normal + strlen("var/"), strlen(normal) - strlen("var/") + 1);
	return normal;
}

static bool exposes_node(const char *path)
{
	AUTO_FREE char *mounted = normalize(path);

	for (size_t i = 0; i < ARRAY_SIZE(node_paths); i++) {
		AUTO_FREE char *guarded = normalize(node_paths[i]);

		if (text_starts_with(guarded, mounted) || text_starts_with(mounted, guarded))
			return true;
	}
	return false;
}

static char *find_escape(const json_t *spec)
{
	static const char *const lists[] = { "initContainers", "containers",
		                             "ephemeralContainers" };
	bool own_users = json_is_false(json_object_get(spec, "hostUsers"));
	const json_t *volume;
	size_t index;

	if (json_is_true(json_object_get(spec, "hostNetwork")))
		return xstrdup("it has hostNetwork");
	for (size_t i = 0; i < ARRAY_SIZE(lists); i++) {
		char *escape = find_escape_in(json_object_get(spec, lists[i]), own_users);

		if (escape)
			return escape;
	}
	if (json_is_true(json_object_get(spec, "hostPID")))
		return xstrdup("it has hostPID");
	json_array_foreach(json_object_get(spec, "volumes"), index, volume) {
		const char *path = object_text(volume, "hostPath.path");
		AUTO_FREE char *quoted = text_clipped(path, MAX_QUOTED);

		if (*path && exposes_node(path))
			return xasprintf("it mounts the node's %s", quoted);
	}
	return NULL;
}

json_t *pod_object_trim(const json_t *pod)
{
	json_t *trimmed = object_pick(pod, kept), *annotations = json_object(), *value;
	json_t *all = object_at(pod, "metadata.annotations");
	AUTO_FREE char *escape = find_escape(json_object_get(pod, "spec"));
	const char *key;

	json_object_foreach(all, key, value)
		if (text_starts_with(key, KUBE_GROUP "/") ||
		    text_starts_with(key, "kubernetes.io/config."))
			json_object_set(annotations, key, value);
	json_object_set_new(json_object_get(trimmed, "metadata"), "annotations", annotations);
	if (escape)
		json_object_set_new(trimmed, "escape", text_json(escape));
	return trimmed;
}

/* Whoever writes "True" or "yes" in a hurry means it too. */
bool pod_object_is_locked_down(const json_t *pod)
{
	const char *value =
		json_text(object_at(pod, "metadata.annotations"), KUBE_GROUP "/lockdown");

	return value && *value && strcasecmp(value, "false") != 0;
}

bool pod_object_has_ended(const json_t *pod)
{
	const json_t *status = json_object_get(pod, "status");

	return json_says(status, "phase", "Succeeded") || json_says(status, "phase", "Failed");
}

const char *pod_object_escape(const json_t *pod)
{
	return json_text(pod, "escape");
}
