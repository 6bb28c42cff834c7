#include "sandbox/targets/coverage.h"

#include <errno.h>
#include <libgen.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>

#include "events/fields.h"
#include "sandbox/audit/event_builder.h"
#include "sandbox/core/record.h"
#include "sandbox/targets/connections.h"
#include "sandbox/targets/engine_sockets.h"
#include "util/mounts.h"
#include "util/process.h"
#include "util/text.h"
#include "util/walk.h"

#define BIT(number) (1ULL << (number))

static const struct capability_gap {
	__u64 capabilities;
	const char *kind, *sentence;
} capability_gaps[] = {
	{ BIT(CAP_SYS_ADMIN) | BIT(CAP_SYS_MODULE) | BIT(CAP_BPF), "privileged",
	  "is privileged, so it can leave its cgroup or take the hooks off" },
	{ BIT(CAP_NET_ADMIN), "net-admin",
	  "has CAP_NET_ADMIN, so it can redirect or tunnel its traffic" },
	{ BIT(CAP_NET_RAW), "net-raw",
	  "has CAP_NET_RAW, and cgroup hooks do not see packet sockets" },
};

/* The `postern` that called the API, and the sudo that waits for it. To run a command on a
 * pseudo-terminal, sudo forks a second process. Unused places hold zero. */
struct own_command {
	pid_t pids[3];
};

struct coverage_check {
	const struct sandbox *sandbox;
	struct own_command command;
	json_t *gaps; /* a sentence for each kind */
	struct credentials *processes;
	size_t process_count;
	struct table sockets;  /* the inodes of the sockets that the sandbox's processes hold */
	size_t unknown_origin; /* how many of them may have been made outside its cgroup */
};

static struct own_command find_own_command(pid_t caller)
{
	struct own_command command = { { 0 } };
	struct credentials last;

	if (!caller || !process_runs_this_program(caller))
		return command;
	command.pids[0] = caller;
	for (size_t i = 1; i < ARRAY_SIZE(command.pids); i++) {
		if (process_credentials(command.pids[i - 1], &last) ||
		    !process_runs_sudo(last.parent))
			break;
		command.pids[i] = last.parent;
	}
	return command;
}

static bool is_own_command(const struct own_command *command, pid_t thread)
{
	for (size_t i = 0; i < ARRAY_SIZE(command->pids); i++)
		if (command->pids[i] == thread)
			return true;
	return false;
}

static int note_socket(const struct process_file *file, void *context)
{
	struct coverage_check *check = context;
	__u64 inode = text_starts_with(file->target, "socket:[")
	                      ? strtoull(file->target + strlen("socket:["), NULL, 10)
	                      : 0;

	if (!inode || table_put(&check->sockets, &inode, sizeof(inode), check))
		return 0;

	int result = connections_may_be_foreign(check->sandbox, file);

	check->unknown_origin += result > 0;
	return result < 0 ? result : 0;
}

/* Keeps the first sentence of each kind. docs/operate.md lists the kinds. */
PRINTF(3, 4)
static void add_gap(struct coverage_check *check, const char *kind, const char *format, ...)
{
	va_list arguments;

	if (json_object_get(check->gaps, kind))
		return;
	va_start(arguments, format);

	AUTO_FREE char *sentence = xvasprintf(format, arguments);

	va_end(arguments);
	json_object_set_new(check->gaps, kind, text_json(sentence));
}

static int add_socket_gaps(struct coverage_check *check)
{
	size_t foreign;
	int result = connections_count_foreign(check->sandbox, &check->sockets, &foreign);

	if (foreign)
		add_gap(check, "foreign-sockets",
		        "it holds %zu network sockets that were made outside its cgroup, which the "
		        "hooks do not see; restart it inside",
		        foreign);
	if (check->unknown_origin)
		add_gap(check, "unseen-sockets",
		        "it holds %zu network sockets that the hooks have not seen, and this "
		        "kernel "
		        "cannot tell whether they were made outside its cgroup; restart it inside, "
		        "or see 'postern doctor'",
		        check->unknown_origin);
	if (result)
		add_gap(check, "unchecked",
		        "its sockets could not be listed (%s), and some may have been made outside "
		        "its cgroup; run 'postern status' to look again",
		        strerror(-result));
	return result;
}

static int add_engine_gap(struct coverage_check *check)
{
	AUTO_FREE char *gap = NULL;
	int result =
		engine_sockets_check(check->sandbox, check->processes, check->process_count, &gap);

	if (gap)
		add_gap(check, "engine", "%s", gap);
	else if (result)
		add_gap(check, "unchecked",
		        "the search for container engines failed (%s), and it may reach one; run "
		        "'postern status' to look again",
		        strerror(-result));
	return gap ? 0 : result;
}

static int check_thread(pid_t thread, void *context)
{
	struct coverage_check *check = context;
	struct credentials credentials;
	ino_t netns;

	/* Of a job, only the containers are examined. Its steps have sudo, and Docker is root. */
	if (is_own_command(&check->command, thread) ||
	    (check->sandbox->job && process_shares_pid_namespace(thread)))
		return 0;

	int result = process_credentials(thread, &credentials);

	if (result || credentials.pid != thread)
		return result;
	*APPEND(check->processes, check->process_count) = credentials;

	/* The command of a `run` has no capabilities, and no sockets from outside. */
	if (check->sandbox->runner.pid)
		return 0;
	result = process_each_file(thread, note_socket, check);
	result = walk_merge(result, netns_inode_of(thread, &netns));
	/* A process that is exiting has left its namespace already. */
	if (!result && !netns)
		return 0;
	if (table_get(&check->sandbox->covered_netns, &netns, sizeof(netns)))
		credentials.capabilities &= ~(BIT(CAP_NET_ADMIN) | BIT(CAP_NET_RAW));
	for (size_t i = 0; i < ARRAY_SIZE(capability_gaps); i++)
		if (credentials.capabilities & capability_gaps[i].capabilities)
			add_gap(check, capability_gaps[i].kind, "process %d %s", thread,
			        capability_gaps[i].sentence);
	return result;
}

static int add_process_gaps(struct coverage_check *check)
{
	int result = sandbox_each_thread(check->sandbox, check_thread, check);

	if (result)
		add_gap(check, "unchecked",
		        "its processes could not be examined (%s), and some may hold a way around "
		        "the hooks; run 'postern status' to look again",
		        strerror(-result));
	if (check->sockets.count)
		result = add_socket_gaps(check) ?: result;
	if (!check->sandbox->job)
		result = add_engine_gap(check) ?: result;
	table_clear(&check->sockets, NULL);
	free(TAKE(check->processes));
	return result;
}

/* A pod's veth exists before its first process, and is found only by way of a process. */
static bool awaits_link(const struct sandbox *sandbox)
{
	bool pod = sandbox_is_pod(sandbox);

	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		pod |= strstr(sandbox->cgroups[i].path, "kubepods") != NULL;
	return pod && !sandbox->runner.pid && !sandbox->link_count &&
	       !sandbox_is_populated(sandbox);
}

static void add_link_gaps(struct coverage_check *check)
{
	const struct sandbox *sandbox = check->sandbox;

	if (awaits_link(sandbox))
		add_gap(check, "late-link",
		        "it is a pod with no process yet, so its veth will be guarded only some "
		        "seconds after one starts; name the veth with --link");
	if (sandbox->discovery_gap)
		add_gap(check, "link", "%s", sandbox->discovery_gap);
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].hooks.one_way)
			add_gap(check, "one-way-link",
			        "a link has an `ingress` qdisc and this kernel has no tcx, so "
			        "frames "
			        "for the guest are not seen: `inbound` has no effect, and callers "
			        "and plain WebSockets get no answer");
}

static void add_job_gaps(struct coverage_check *check)
{
	AUTO_FREE char *given = texts_join(json_object_get(check->sandbox->job, "gaps"));

	add_gap(check, "job", "steps that keep sudo or Docker's socket can get around any guard");
	if (*given)
		add_gap(check, "job-engine", "%s", given);
}

/* The next daemon's `ls` and events go by the record. `partial` is what the record has. */
static void log_new_gaps(struct sandbox *sandbox, bool only_of_links, bool partial)
{
	bool had_gap = sandbox->subject.had_gap;
	const char *kind;
	json_t *sentence;
	struct error error;

	json_object_foreach(sandbox->gaps, kind, sentence) {
		if (json_object_get(sandbox->logged_gaps, kind) ||
		    (only_of_links && !text_ends_with(kind, "link")))
			continue;
		sandbox->subject.had_gap = true;
		sandbox->logged_gaps = sandbox->logged_gaps ?: json_object();
		json_object_set(sandbox->logged_gaps, kind, sentence);
		sandbox_notice(sandbox, "gap", json_pack("{s:s}", "gap", kind), "%s",
		               json_string_value(sentence));
	}
	if ((partial != sandbox->partial || had_gap != sandbox->subject.had_gap) &&
	    record_write(sandbox, sandbox->source, WORD_EPOCH(sandbox->slot->word), &error))
		complain("%s", error.text);
}

void coverage_log_first(struct sandbox *sandbox, bool fresh)
{
	log_new_gaps(sandbox, fresh, sandbox->partial);
}

json_t *coverage_gaps(struct sandbox *sandbox, pid_t caller)
{
	struct coverage_check check = { .sandbox = sandbox,
		                        .command =
		                                find_own_command(sandbox->runner.pid ? 0 : caller),
		                        .gaps = json_object() };
	json_t *sentences = json_array(), *sentence;
	bool was_partial = sandbox->partial;
	const char *kind;

	if (sandbox->job)
		add_job_gaps(&check);

	/* The cgroup of a `run` is made after its first check. */
	int result = sandbox->runner.pid && !sandbox->rules ? 0 : add_process_gaps(&check);

	add_link_gaps(&check);
	json_decref(sandbox->gaps);
	sandbox->gaps = check.gaps;
	sandbox->coverage_stale = result || json_object_get(check.gaps, "late-link");
	sandbox->partial = json_object_size(check.gaps);
	if (sandbox->rules)
		log_new_gaps(sandbox, false, was_partial);
	json_object_foreach(check.gaps, kind, sentence)
		json_array_append(sentences, sentence);
	return sentences;
}

/* From here on, an error counts as a yes, so that the warning is given. */

static bool is_member(const struct credentials *who, gid_t group)
{
	return who->gid == group || process_has_group(who->pid, group) != 0;
}

static bool can_write(const struct credentials *who, const char *path)
{
	struct stat info;

	if (stat(path, &info))
		return errno != ENOENT && errno != ENOTDIR;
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

struct file_check {
	const char *path;
	struct own_command command;
	file_access *may;
};

static int thread_has_access(pid_t thread, void *context)
{
	const struct file_check *check = context;
	AUTO_FREE char *inside = xasprintf("/proc/%d/root%s", thread, check->path);
	struct credentials credentials;
	int result = is_own_command(&check->command, thread)
	                     ? 0
	                     : path_is_same_file(check->path, inside);

	if (result <= 0)
		return process_unless_gone(thread, result);
	return process_credentials(thread, &credentials)
	               ?: credentials.pid && check->may(&credentials, check->path);
}

bool coverage_has_access(const struct sandbox *sandbox, pid_t caller, const char *path,
                         file_access *may)
{
	return sandbox_each_thread(sandbox, thread_has_access,
	                           &(struct file_check){ path, find_own_command(caller), may });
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

		if (can_change(&anyone, policy->files[i]) ||
		    coverage_has_access(sandbox, caller, policy->files[i], can_change))
			json_array_append_new(warnings, text_json(warning));
	}
}
