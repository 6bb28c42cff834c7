#include "kubernetes/removal.h"

#include <errno.h>
#include <ftw.h>
#include <string.h>
#include <unistd.h>

#include "client/client.h"
#include "cni/protocol.h"
#include "kubernetes/pod_sandbox.h"
#include "util/paths.h"
#include "util/text.h"

/* A runtime notices a new configuration within milliseconds, but a pod may be halfway through the
 * old one's plugins. */
#define RUNTIME_SECONDS 1

int removal_of_plugin(const struct cni_setup *cni, struct error *error)
{
	int changed = cni_remove_entries(cni, error);

	if (changed > 0)
		sleep(RUNTIME_SECONDS);
	return changed < 0 ? changed : cni_remove_program(cni, error);
}

/* An orphan whose record is lost has no labels. */
static bool is_a_pods(const json_t *sandbox)
{
	const json_t *target;
	size_t i;

	if (json_text(json_object_get(sandbox, "labels"), LABEL_UID))
		return true;
	json_array_foreach(json_object_get(sandbox, "targets"), i, target)
		if (json_says(sandbox, "state", "orphaned") &&
		    strstr(json_text(target, "cgroup") ?: "", "kubepods"))
			return true;
	return false;
}

int removal_of_sandboxes(bool *others, struct error *error)
{
	AUTO_JSON json_t *list = NULL;
	int result = client_call(
		&(struct client_request){ .method = "GET", .path = "/v1/sandboxes" }, &list, error);
	const json_t *sandboxes = json_object_get(list, "sandboxes");

	for (size_t i = 0; !result && i < json_array_size(sandboxes); i++) {
		const json_t *sandbox = json_array_get(sandboxes, i);
		AUTO_FREE char *path =
			xasprintf("/v1/sandboxes/%s", json_text(sandbox, "id") ?: "");

		if (is_a_pods(sandbox))
			result = client_call(
				&(struct client_request){ .method = "DELETE", .path = path }, NULL,
				error);
		else
			*others = true;
		if (result == -ENOENT)
			result = 0;
	}
	return result;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
	(void)info, (void)type;
	if (!place->level || !strcmp(path + place->base, "node.lock"))
		return 0;
	return remove(path) && errno != ENOENT ? -1 : 0;
}

static int empty_folder(const char *path, struct error *error)
{
	if (nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS | FTW_MOUNT) && errno != ENOENT)
		return fail(error, errno, "cannot empty %s: %m", path);
	return 0;
}

int removal_of_state(bool others, struct error *error)
{
	static const char *const own[] = { "pods", "output.seq", CNI_SOCKET };

	for (size_t i = 0; i < ARRAY_SIZE(own); i++) {
		AUTO_FREE char *path = xasprintf("%s/%s", paths()->state, own[i]);
		int result = empty_folder(path, error);

		if (result)
			return result;
		if (remove(path) && errno != ENOENT)
			return fail(error, errno, "cannot remove %s: %m", path);
	}
	if (others) {
		complain("the node has sandboxes that are no pods, so the daemon's state stays");
		return 0;
	}
	if (!access(paths()->pins, F_OK))
		return fail(error, EBUSY, "the daemon has left its maps in %s", paths()->pins);
	return empty_folder(paths()->state, error) ?: empty_folder(paths()->logs, error);
}

/* In this pod the folders are mount points. Its parent, the runtime's shim, sees the node's. */
void removal_of_folders(void)
{
	AUTO_FREE char *lock = xasprintf("%s/node.lock", paths()->state);
	AUTO_FREE char *state = xasprintf("/proc/%d/root%s", getppid(), paths()->state);
	AUTO_FREE char *logs = xasprintf("/proc/%d/root%s", getppid(), paths()->logs);

	unlink(lock);
	rmdir(state);
	rmdir(logs);
}
