#include "sandbox/targets/targets.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "sandbox/targets/links.h"
#include "util/cgroup.h"
#include "util/text.h"

static bool exists(const struct cgroup_target *cgroup)
{
	return cgroup->id && cgroup->id == cgroup_id(cgroup->path);
}

/* By a whole path, or by one below the mount, as /proc/PID/cgroup has it. */
static int find_cgroup(const char *given, char **path, struct error *error)
{
	AUTO_FREE char *root = NULL;
	int result = cgroup_root(&root, error);

	if (result)
		return result;

	AUTO_FREE char *below = xasprintf("%s/%s", root, given);
	AUTO_FREE char *real = realpath(given[0] == '/' && cgroup_id(given) ? given : below, NULL);

	if (!real || !cgroup_id(real))
		return fail(error, ESRCH, "%s is no cgroup v2 directory; those are below %s", given,
		            root);
	*path = TAKE(real);
	return 0;
}

static int is_covered(const char *path, void *context)
{
	const struct sandbox_manager *manager = context;

	return manager->kernel->cgroup_hooks_cover(path);
}

static const char *sandbox_near(const struct sandbox_manager *manager, const char *path)
{
	const struct sandbox *sandbox;

	table_foreach(&manager->by_id, sandbox)
		for (size_t i = 0; i < sandbox->cgroup_count; i++)
			if (cgroup_encloses(sandbox->cgroups[i].path, path) ||
			    cgroup_encloses(path, sandbox->cgroups[i].path))
				return sandbox->subject.name;
	return "of another Postern";
}

static int check_cgroup(struct sandbox_manager *manager, const char *path, struct error *error)
{
	AUTO_FREE char *own = NULL, *type = xasprintf("%s/cgroup.type", path);
	__u64 own_id = cgroup_of_process(getpid(), &own, error) ? 0 : cgroup_id(own);

	if (access(type, F_OK))
		return fail(error, EINVAL,
		            "%s is the root cgroup, which holds the whole host; move the workload "
		            "into a cgroup of its own, or start it with 'postern run'",
		            path);
	if (cgroup_holds(path, own_id))
		return fail(error, EINVAL,
		            "the cgroup %s holds Postern's daemon too; move the workload into a "
		            "cgroup of its own, or start 'postern daemon' outside it",
		            path);
	if (cgroup_each(path, is_covered, manager))
		return fail(error, EEXIST,
		            "the cgroup %s overlaps the sandbox %s, and one sandbox cannot be "
		            "inside another; reload or detach that one",
		            path, sandbox_near(manager, path));
	return 0;
}

/* A cgroup inside another of the same sandbox is covered by that one. */
static void add_cgroup(struct sandbox *sandbox, const char *path)
{
	size_t kept = 0;

	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (cgroup_encloses(sandbox->cgroups[i].path, path))
			return;
	for (size_t i = 0; i < sandbox->cgroup_count; i++) {
		if (cgroup_encloses(path, sandbox->cgroups[i].path))
			free(sandbox->cgroups[i].path);
		else
			sandbox->cgroups[kept++] = sandbox->cgroups[i];
	}
	sandbox->cgroup_count = kept;
	*APPEND(sandbox->cgroups, sandbox->cgroup_count) =
		(struct cgroup_target){ xstrdup(path), cgroup_id(path) };
}

static int add_link(struct sandbox *sandbox, const char *name, const char *path, bool running,
                    struct error *error)
{
	AUTO_CLOSE int fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	const struct netns_handle *netns =
		path ? netns_by_fd(sandbox->manager, fd) : netns_host(sandbox->manager);
	struct device device;

	if (!netns)
		return fail(error, ESRCH,
		            "%s is no network namespace; give one such as /run/netns/NAME", path);
	if (kernel_of(sandbox)->device_find(netns->fd, name, 0, &device))
		return fail(error, ESRCH, "there is no device %s%s%s", name, path ? " in " : "",
		            path ?: "");
	return links_add(sandbox, netns, &device, path, false,
	                 running && device.carrier ? LINK_PREEXISTING : 0, error);
}

int targets_add_given(struct sandbox *sandbox, const json_t *target, bool running,
                      struct error *error)
{
	AUTO_FREE char *path = NULL;
	const char *cgroup = NULL, *link = NULL, *netns = NULL;
	int pid = 0;

	if (json_unpack((json_t *)target, "{s?s, s?i, s?s, s?s !}", "cgroup", &cgroup, "pid", &pid,
	                "link", &link, "netns", &netns) ||
	    !!cgroup + (pid > 0) + !!link != 1 || (netns && !link))
		return fail(error, EINVAL,
		            "a target is {\"cgroup\": PATH}, {\"pid\": NUMBER} or {\"link\": "
		            "NAME}, the last perhaps with \"netns\": PATH");
	if (link)
		return add_link(sandbox, link, netns, running, error);

	int result =
		cgroup ? find_cgroup(cgroup, &path, error) : cgroup_of_process(pid, &path, error);

	result = result ?: check_cgroup(sandbox->manager, path, error);
	if (!result)
		add_cgroup(sandbox, path);
	return result;
}

/* Below the caller's own cgroup, the command stays under the same limits and the same service. */
int targets_add_own_cgroup(struct sandbox *sandbox, pid_t caller, struct error *error)
{
	AUTO_FREE char *parent = NULL;
	int result = cgroup_of_process(caller, &parent, error);

	if (result)
		return result;
	if (kernel_of(sandbox)->cgroup_hooks_cover(parent))
		return fail(
			error, EEXIST,
			"this process is in a sandbox already, and one cannot be inside another; "
			"start it from outside");
	APPEND(sandbox->cgroups, sandbox->cgroup_count)->path =
		xasprintf("%s/postern-%s", parent, subject_id_text(sandbox->subject.id).text);
	return 0;
}

int targets_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < sandbox->cgroup_count; i++) {
		struct cgroup_target *cgroup = &sandbox->cgroups[i];

		cgroup->id = cgroup->id ?: cgroup_id(cgroup->path);
		if (exists(cgroup))
			result = kernel_of(sandbox)->cgroup_hooks_attach(
				cgroup->path,
				&(struct owner){ cgroup->id, sandbox->index, sandbox->subject.id },
				error);
	}
	return result ?: links_hook(sandbox, error);
}

void targets_unhook(struct sandbox *sandbox)
{
	links_unhook(sandbox);
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (exists(&sandbox->cgroups[i]))
			kernel_of(sandbox)->cgroup_hooks_detach(sandbox->cgroups[i].path);
}

bool targets_remain(const struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (exists(&sandbox->cgroups[i]))
			return true;
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (!sandbox->links[i].found &&
		    kernel_of(sandbox)->link_hooks_exist(&sandbox->links[i].hooks))
			return true;
	return false;
}

json_t *targets_describe(const struct sandbox *sandbox)
{
	json_t *targets = json_array();

	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (exists(&sandbox->cgroups[i]))
			json_array_append_new(
				targets,
				json_pack("{s:o}", "cgroup", text_json(sandbox->cgroups[i].path)));
	for (size_t i = 0; i < sandbox->link_count; i++) {
		const struct link_target *link = &sandbox->links[i];

		if (kernel_of(sandbox)->link_hooks_exist(&link->hooks))
			json_array_append_new(targets,
			                      json_pack("{s:o, s:s, s:s*, s:b}", "link",
			                                text_json(link->name), "kind",
			                                link->tap ? "tap" : "veth", "netns",
			                                link->path, "found", link->found));
	}
	return targets;
}
