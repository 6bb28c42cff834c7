#include "sandbox/targets/targets.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "sandbox/core/record.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/orphans.h"
#include "sandbox/targets/presence.h"
#include "util/cgroup.h"
#include "util/text.h"
#include "util/walk.h"

/* 1, 0 or a negative errno. A new cgroup at the same path does not count. */
static int exists(const struct cgroup_target *cgroup)
{
	return cgroup_has_id(cgroup->path, cgroup->id);
}

/* `given` is a whole path, or one below the mount, as /proc/PID/cgroup has it. */
static int find_cgroup(const char *given, char **path, struct error *error)
{
	AUTO_FREE char *root = NULL;
	__u64 id = 0;
	int result = cgroup_root(&root, error);

	if (result)
		return result;

	AUTO_FREE char *below = xasprintf("%s/%s", root, given), *real = NULL;

	result = given[0] == '/' ? cgroup_id(given, &id) : 0;
	if (!result) {
		real = realpath(id ? given : below, NULL);
		result = real ? cgroup_id(real, &id) : -errno;
	}
	if (result && result != -ENOENT && result != -ENOTDIR)
		return fail(error, -result, "cannot look up the cgroup %s: %m", given);
	if (!real || !id)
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

static const char *overlapping_sandbox(const struct sandbox_manager *manager, const char *path)
{
	const struct sandbox *sandbox;

	table_foreach(&manager->by_id, sandbox)
		for (size_t i = 0; i < sandbox->cgroup_count; i++)
			if (cgroup_encloses(sandbox->cgroups[i].path, path) ||
			    cgroup_encloses(path, sandbox->cgroups[i].path))
				return sandbox->subject.name;
	return "of another Postern";
}

static int holds_daemon(const char *path)
{
	AUTO_FREE char *own = NULL;
	__u64 id;
	int result = cgroup_of_process(getpid(), &own, &(struct error){ "" });

	/* With ENOENT, the daemon's cgroup is outside the hierarchy that it can see. */
	if (result)
		return result == -ENOENT ? 0 : result;
	return cgroup_id(own, &id) ?: cgroup_holds(path, id);
}

static int check_cgroup(struct sandbox *sandbox, const char *path, bool may_mend,
                        struct error *error)
{
	struct sandbox_manager *manager = sandbox->manager;
	AUTO_FREE char *type = xasprintf("%s/cgroup.type", path);
	int result = access(type, F_OK) ? -errno : 0;

	if (result == -ENOENT)
		return fail(error, EINVAL,
		            "%s is the root cgroup, which holds the whole host; move the workload "
		            "into a cgroup of its own, or start it with 'postern run'",
		            path);
	result = result ?: holds_daemon(path);
	if (result > 0)
		return fail(error, EINVAL,
		            "the cgroup %s holds Postern's daemon too; move the workload into a "
		            "cgroup of its own, or start 'postern daemon' outside it",
		            path);
	if (!result && may_mend)
		result = orphans_have_cgroup(manager, path);
	if (result > 0) {
		sandbox->mending = true;
		return 0;
	}
	result = result ?: cgroup_each(path, is_covered, manager);
	if (result > 0 && orphan_overlapping(manager, path))
		return fail(
			error, EEXIST,
			"the cgroup %s overlaps the orphaned sandbox %s; attach the cgroup that "
			"'postern ls' shows for it, or detach it",
			path, orphan_overlapping(manager, path)->subject.name);
	if (result > 0)
		return fail(error, EEXIST,
		            "the cgroup %s overlaps the sandbox %s, and one sandbox cannot be "
		            "inside another; reload or detach that one",
		            path, overlapping_sandbox(manager, path));
	return result ? fail(error, -result, "cannot examine the cgroup %s: %m", path) : 0;
}

static int read_id(const char *path, __u64 *id, struct error *error)
{
	int result = cgroup_id(path, id);

	return result || !*id
	               ? fail(error, -result ?: ESRCH, "cannot look up the cgroup %s: %m", path)
	               : 0;
}

/* A cgroup inside another of the same sandbox is covered by that one. */
static void add_cgroup(struct sandbox *sandbox, const char *path, __u64 id)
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
		(struct cgroup_target){ .path = xstrdup(path), .id = id };
}

static int open_netns(struct sandbox_manager *manager, const char *path,
                      struct netns_handle **netns, struct error *error)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	int result = fd < 0 ? -errno : netns_by_fd(manager, fd, netns);

	if (result == -ENOENT || result == -ENOTDIR || result == -EINVAL)
		return fail(error, ESRCH,
		            "%s is no network namespace; give one such as /run/netns/NAME", path);
	return result ? fail(error, -result, "cannot open the network namespace %s: %m", path) : 0;
}

static int add_link(struct sandbox *sandbox, const char *name, const char *path, bool running,
                    struct error *error)
{
	struct netns_handle *netns = netns_host(sandbox->manager);
	struct device device;
	int result = path ? open_netns(sandbox->manager, path, &netns, error) : 0;

	if (result)
		return result;
	result = kernel_of(sandbox)->device_find(netns->fd, name, 0, &device);
	if (result == -ENODEV)
		return fail(error, ESRCH, "there is no device %s%s%s", name, path ? " in " : "",
		            path ?: "");
	if (result)
		return fail(error, -result, "cannot look up the device %s: %m", name);
	return links_add(sandbox, netns, &device, path, false,
	                 running && device.carrier ? LINK_PREEXISTING : 0, error);
}

int targets_add_given(struct sandbox *sandbox, const json_t *target, bool running,
                      struct error *error)
{
	AUTO_FREE char *path = NULL;
	const char *cgroup = NULL, *link = NULL, *netns = NULL;
	int pid = 0;
	__u64 id = 0;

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

	result = result ?: check_cgroup(sandbox, path, true, error) ?: read_id(path, &id, error);
	if (!result)
		add_cgroup(sandbox, path, id);
	return result;
}

/* Below the caller's own cgroup, the command stays under the same limits and the same service. */
int targets_add_own_cgroup(struct sandbox *sandbox, pid_t caller, struct error *error)
{
	AUTO_FREE char *parent = NULL;
	int result = cgroup_of_process(caller, &parent, error);

	if (result)
		return result;
	result = kernel_of(sandbox)->cgroup_hooks_cover(parent);
	if (result < 0)
		return fail(error, -result, "cannot examine the cgroup %s: %m", parent);
	if (result)
		return fail(
			error, EEXIST,
			"this process is in a sandbox already, and one cannot be inside another; "
			"start it from outside");
	APPEND(sandbox->cgroups, sandbox->cgroup_count)->path =
		xasprintf("%s/postern-%s", parent, subject_id_text(sandbox->subject.id).text);
	return 0;
}

static int hook_cgroup(const struct sandbox *sandbox, struct cgroup_target *cgroup,
                       struct error *error)
{
	int result = cgroup->id ? 0 : cgroup_id(cgroup->path, &cgroup->id);

	result = result ?: exists(cgroup);
	if (result <= 0)
		return result ? fail(error, -result, "cannot look up the cgroup %s: %m",
		                     cgroup->path)
		              : 0;
	return kernel_of(sandbox)->cgroup_hooks_attach(
		cgroup->path, &(struct owner){ cgroup->id, sandbox->index, sandbox->subject.id },
		error);
}

int targets_hook(struct sandbox *sandbox, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < sandbox->cgroup_count; i++)
		result = hook_cgroup(sandbox, &sandbox->cgroups[i], error);
	links_index(sandbox);
	return result ?: links_hook(sandbox, error);
}

bool targets_enclose(const struct sandbox *sandbox, const char *path)
{
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (cgroup_encloses(sandbox->cgroups[i].path, path) &&
		    exists(&sandbox->cgroups[i]) > 0)
			return true;
	return false;
}

static void forget_removed_cgroups(struct sandbox *sandbox)
{
	size_t kept = 0;

	for (size_t i = 0; i < sandbox->cgroup_count; i++) {
		if (exists(&sandbox->cgroups[i]) == 0)
			free(sandbox->cgroups[i].path);
		else
			sandbox->cgroups[kept++] = sandbox->cgroups[i];
	}
	sandbox->cgroup_count = kept;
}

/* The record comes first, so that the next daemon knows of every hook. */
static int hook_new_cgroup(struct sandbox *sandbox, const char *path, __u64 id, struct error *error)
{
	struct cgroup_target *cgroup = APPEND(sandbox->cgroups, sandbox->cgroup_count);

	*cgroup = (struct cgroup_target){ .path = xstrdup(path), .id = id };

	int result = record_write(sandbox, sandbox->source, WORD_EPOCH(sandbox->slot->word), error)
	                     ?: hook_cgroup(sandbox, cgroup, error);

	if (result) {
		kernel_of(sandbox)->cgroup_hooks_detach(path);
		free(sandbox->cgroups[--sandbox->cgroup_count].path);
	}
	return result;
}

int targets_join(struct sandbox *sandbox, pid_t pid, struct error *error)
{
	AUTO_FREE char *path = NULL;
	__u64 id = 0;

	if (sandbox->runner.pid || sandbox->ending)
		return fail(error, EEXIST, "the sandbox '%s' is %s, so no cgroup can join it",
		            sandbox->subject.name, sandbox->ending ? "ending" : "a run");

	int result = cgroup_of_process(pid, &path, error);

	if (result || targets_enclose(sandbox, path))
		return result;
	result = check_cgroup(sandbox, path, false, error) ?: read_id(path, &id, error);
	if (result)
		return result;
	presence_forget(sandbox);
	forget_removed_cgroups(sandbox);
	result = hook_new_cgroup(sandbox, path, id, error);
	presence_watch(sandbox);
	return result;
}

int targets_unhook(struct sandbox *sandbox)
{
	int result = links_unhook(sandbox);

	for (size_t i = 0; i < sandbox->cgroup_count; i++) {
		int step = exists(&sandbox->cgroups[i]);

		if (step > 0)
			step = kernel_of(sandbox)->cgroup_hooks_detach(sandbox->cgroups[i].path);
		result = result ?: step;
	}
	return result;
}

int targets_remain(const struct sandbox *sandbox)
{
	int result = 0;

	for (size_t i = 0; result <= 0 && i < sandbox->cgroup_count; i++)
		result = walk_merge(result, exists(&sandbox->cgroups[i]));
	for (size_t i = 0; result <= 0 && i < sandbox->link_count; i++)
		if (!sandbox->links[i].found)
			result = walk_merge(result, kernel_of(sandbox)->link_hooks_exist(
							    &sandbox->links[i].hooks));
	return result;
}

json_t *targets_describe(const struct sandbox *sandbox)
{
	json_t *targets = json_array();

	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (exists(&sandbox->cgroups[i]) != 0)
			json_array_append_new(
				targets,
				json_pack("{s:o}", "cgroup", text_json(sandbox->cgroups[i].path)));
	for (size_t i = 0; i < sandbox->link_count; i++) {
		const struct link_target *link = &sandbox->links[i];

		if (kernel_of(sandbox)->link_hooks_exist(&link->hooks) != 0)
			json_array_append_new(targets,
			                      json_pack("{s:o, s:s, s:s*, s:b}", "link",
			                                text_json(link->name), "kind",
			                                link->tap ? "tap" : "veth", "netns",
			                                link->path, "found", link->found));
	}
	return targets;
}
