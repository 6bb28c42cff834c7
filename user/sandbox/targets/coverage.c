#include "sandbox/targets/coverage.h"

#include <libgen.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

#include "sandbox/targets/connections.h"
#include "util/file.h"
#include "util/process.h"
#include "util/text.h"

#define BIT(number) (1ULL << (number))

static const struct power {
	__u64 capabilities;
	const char *sentence;
} powers[] = {
	{ BIT(CAP_SYS_ADMIN) | BIT(CAP_SYS_MODULE) | BIT(CAP_BPF),
	  "is privileged, so it can leave its cgroup or take the hooks off" },
	{ BIT(CAP_NET_ADMIN), "has CAP_NET_ADMIN, so it can redirect or tunnel its traffic" },
	{ BIT(CAP_NET_RAW), "has CAP_NET_RAW, and cgroup hooks do not see packet sockets" },
};

struct survey {
	const struct sandbox *sandbox;
	pid_t caller;
	json_t *gaps;
	bool found[ARRAY_SIZE(powers)];
	struct table sockets;  /* the inodes that its processes hold */
	size_t unknown_origin; /* those of them that may have been made anywhere */
};

static bool is_attach_command(pid_t thread, pid_t caller)
{
	return thread == caller && process_runs_this_program(thread);
}

static void note_socket(const struct process_file *file, void *context)
{
	struct survey *survey = context;
	__u64 inode = text_starts_with(file->target, "socket:[")
	                      ? strtoull(file->target + strlen("socket:["), NULL, 10)
	                      : 0;

	if (inode && !table_put(&survey->sockets, &inode, sizeof(inode), survey))
		survey->unknown_origin += connections_may_be_foreign(survey->sandbox, file);
}

static void add_socket_gaps(const struct survey *survey)
{
	size_t foreign;
	int result = connections_count_foreign(survey->sandbox, &survey->sockets, &foreign);

	if (foreign)
		json_array_append_new(
			survey->gaps,
			json_sprintf("it holds %zu network sockets that were made outside its "
		                     "cgroup, which the hooks do not see; restart it inside",
		                     foreign));
	if (survey->unknown_origin)
		json_array_append_new(
			survey->gaps,
			json_sprintf("it holds %zu network sockets that the hooks have not seen, "
		                     "and this kernel cannot tell whether they were made outside "
		                     "its cgroup; restart it inside, or see 'postern doctor'",
		                     survey->unknown_origin));
	if (result)
		json_array_append_new(
			survey->gaps,
			json_sprintf("its sockets could not be listed (%s), and some may have been "
		                     "made outside its cgroup; run 'postern status' to look again",
		                     strerror(-result)));
}

static int survey_thread(pid_t thread, void *context)
{
	struct survey *survey = context;
	struct credentials credentials;

	if (is_attach_command(thread, survey->caller) ||
	    !process_credentials(thread, &credentials) || credentials.pid != thread)
		return 0;
	process_each_file(thread, note_socket, survey);

	ino_t netns = netns_inode_of(thread);

	if (table_get(&survey->sandbox->covered_netns, &netns, sizeof(netns)))
		credentials.capabilities &= ~(BIT(CAP_NET_ADMIN) | BIT(CAP_NET_RAW));
	for (size_t i = 0; i < ARRAY_SIZE(powers); i++) {
		if (survey->found[i] || !(credentials.capabilities & powers[i].capabilities))
			continue;
		survey->found[i] = true;
		json_array_append_new(survey->gaps,
		                      json_sprintf("process %d %s", thread, powers[i].sentence));
	}
	return 0;
}

json_t *coverage_gaps(struct sandbox *sandbox, pid_t caller)
{
	struct survey survey = { .sandbox = sandbox, .caller = caller, .gaps = json_array() };

	/* `run` takes all of these away. */
	if (!sandbox->runner.pid)
		sandbox_each_thread(sandbox, survey_thread, &survey);
	if (survey.sockets.count)
		add_socket_gaps(&survey);
	if (sandbox->discovery_gap)
		json_array_append_new(survey.gaps, text_json(sandbox->discovery_gap));
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].hooks.one_way)
			json_array_append_new(
				survey.gaps,
				json_string("a link has an `ingress` qdisc and this kernel has no "
			                    "tcx, so frames for the guest are "
			                    "not seen: `inbound` has no effect, and callers and "
			                    "plain WebSockets get no answer"));
	table_clear(&survey.sockets, NULL);
	sandbox->partial = json_array_size(survey.gaps);
	return survey.gaps;
}

static bool is_member(const struct credentials *who, gid_t group)
{
	return who->gid == group || process_has_group(who->pid, group);
}

static bool can_write(const struct credentials *who, const char *path)
{
	struct stat info;

	if (stat(path, &info))
		return false;
	if (!who->uid || who->uid == info.st_uid)
		return true;
	return !(info.st_mode & S_ISVTX) &&
	       (info.st_mode & S_IWOTH || (info.st_mode & S_IWGRP && is_member(who, info.st_gid)));
}

/* Whoever can write to a directory above the file can replace it. */
static bool can_change(const struct credentials *who, const char *path)
{
	AUTO_FREE char *copy = xstrdup(path);

	for (char *at = copy; strlen(at) > 1; at = dirname(at))
		if (can_write(who, at))
			return true;
	return false;
}

struct file_survey {
	const char *path;
	pid_t caller;
};

static int thread_can_change(pid_t thread, void *context)
{
	const struct file_survey *survey = context;
	AUTO_FREE char *inside = xasprintf("/proc/%d/root%s", thread, survey->path);
	struct credentials credentials;

	return !is_attach_command(thread, survey->caller) && file_is_same(survey->path, inside) &&
	       process_credentials(thread, &credentials) && can_change(&credentials, survey->path);
}

void coverage_check_files(const struct sandbox *sandbox, pid_t caller, json_t *warnings)
{
	static const struct credentials anyone = { .uid = -1, .gid = -1 };
	const struct policy *policy = sandbox->rules->policy;

	for (size_t i = 0; i < policy->file_count; i++) {
		AUTO_FREE char *warning = xasprintf("the sandbox could write %s, which is watched, "
		                                    "and so change its own policy; put the "
		                                    "file where only root outside it can write",
		                                    policy->files[i]);
		struct file_survey survey = { policy->files[i], caller };

		if (can_change(&anyone, survey.path) ||
		    sandbox_each_thread(sandbox, thread_can_change, &survey))
			json_array_append_new(warnings, text_json(warning));
	}
}
