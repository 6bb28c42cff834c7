#include "util/process.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"
#include "util/table.h"
#include "util/text.h"
#include "util/walk.h"

#define FIELDS_FROM_COMM_TO_START 20
#define GROUPS_LABEL "\nGroups:\t"

int process_open(pid_t pid)
{
	int fd = syscall(SYS_pidfd_open, pid, 0);

	return fd < 0 ? -errno : fd;
}

/* /proc gives EACCES, and pidfd_open() EINVAL, for a task that is reaped during the call. */
int process_unless_gone(pid_t thread, int result)
{
	if (result == -ENOENT || result == -ESRCH)
		return 0;
	return (result == -EACCES || result == -EINVAL) && kill(thread, 0) && errno == ESRCH
	               ? 0
	               : result;
}

/* For any other thread, pidfd_open() gives EINVAL, or ENOENT on newer kernels. */
int process_is_leader(pid_t thread)
{
	AUTO_CLOSE int fd = process_open(thread);

	return fd >= 0 ? 1 : fd == -EINVAL ? 0 : process_unless_gone(thread, fd);
}

int process_start_time(pid_t pid, __u64 *start_time)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid), *line = NULL;
	int result = file_read(path, 4096, &line, NULL);

	*start_time = 0;
	if (result)
		return process_unless_gone(pid, result);

	const char *field = strrchr(line, ')');

	for (int i = 0; field && i < FIELDS_FROM_COMM_TO_START; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return -EPROTO;

	/* The kernel adds the reader's time namespace offset, modulo 2^64, and rounds down. */
	__u64 tick = SECOND / sysconf(_SC_CLK_TCK);

	*start_time = (clock_to_host(strtoull(field, NULL, 10) * tick) + tick - 1) / tick;
	return 0;
}

int process_started_at(pid_t pid, __u64 start_time)
{
	__u64 found;

	return process_start_time(pid, &found)
	               ?: found && found <= start_time + 1 && start_time <= found + 1;
}

bool process_runs_this_program(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/exe", pid);

	return file_is_same("/proc/self/exe", path);
}

bool process_runs_sudo(pid_t pid)
{
	AUTO_FREE char *link = xasprintf("/proc/%d/exe", pid), *path = realpath(link, NULL);
	struct stat info;

	/* Where both implementations are installed, they are named sudo.ws and sudo-rs. */
	return path && text_starts_with(basename(path), "sudo") && !stat(link, &info) &&
	       !info.st_uid && info.st_mode & S_ISUID;
}

bool process_shares_pid_namespace(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/pid", pid);

	return file_is_same("/proc/self/ns/pid", path);
}

char *process_variable(pid_t pid, const char *name)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/environ", pid), *all = NULL;
	AUTO_FREE char *prefix = xasprintf("%s=", name);
	size_t size = 0;

	if (file_read(path, 16 << 20, &all, &size))
		return NULL;
	for (const char *entry = all; entry < all + size; entry += strlen(entry) + 1)
		if (text_starts_with(entry, prefix))
			return xstrdup(entry + strlen(prefix));
	return NULL;
}

static int shares_user_namespace(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/user", pid);
	struct stat ours, theirs;

	/* A kernel without user namespaces has no such file. */
	if (stat("/proc/self/ns/user", &ours))
		return errno == ENOENT ? 1 : -errno;
	return stat(path, &theirs) ? process_unless_gone(pid, -errno)
	                           : ours.st_ino == theirs.st_ino;
}

bool process_clear_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = { 0 };

	return !syscall(SYS_capset, &header, none);
}

bool process_is_capable(pid_t pid, int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, pid };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	return pid > 0 && !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability) &&
	       shares_user_namespace(pid) > 0;
}

static __u64 status_field(const char *status, const char *label, int base)
{
	const char *line = strstr(status, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

int process_credentials(pid_t thread, struct credentials *credentials)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/status", thread), *status = NULL;
	int result = file_read(path, 1 << 20, &status, NULL);

	*credentials = (struct credentials){ 0 };
	if (result)
		return process_unless_gone(thread, result);

	int shared = shares_user_namespace(thread);

	if (shared < 0)
		return shared;

	const char *groups = strstr(status, GROUPS_LABEL);

	*credentials = (struct credentials){
		.pid = status_field(status, "\nTgid:", 10),
		.parent = status_field(status, "\nPPid:", 10),
		.uid = status_field(status, "\nUid:", 10),
		.gid = status_field(status, "\nGid:", 10),
		.groups_hash = groups ? hash_bytes(groups, strcspn(groups + 1, "\n")) : 0,
		.capabilities = shared ? status_field(status, "\nCapPrm:", 16) : 0,
	};
	return 0;
}

int process_has_group(pid_t thread, gid_t group)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/status", thread), *status = NULL;
	int result = file_read(path, 1 << 20, &status, NULL);
	char *at = result ? NULL : strstr(status, GROUPS_LABEL);

	if (!at)
		return process_unless_gone(thread, result);
	for (at += strlen(GROUPS_LABEL); isdigit((unsigned char)*at); at += *at == ' ')
		if (strtoul(at, &at, 10) == group)
			return true;
	return false;
}

/* Visits the entries of a directory in /proc whose names are numbers. `owner` is the process that
 * the directory belongs to, or zero. */
static int each_number(const char *path, pid_t owner, int (*visit)(int number, void *context),
                       void *context)
{
	DIR *list = opendir(path);
	int result = 0, failure = list ? 0 : -errno;

	while (list && result <= 0) {
		errno = 0;

		const struct dirent *entry = readdir(list);

		if (!entry) {
			failure = -errno;
			break;
		}
		if (isdigit((unsigned char)entry->d_name[0]))
			result =
				walk_merge(result, visit(strtol(entry->d_name, NULL, 10), context));
	}
	if (list)
		closedir(list);
	return walk_merge(result, owner ? process_unless_gone(owner, failure) : failure);
}

struct file_visit {
	pid_t pid;
	int (*visit)(const struct process_file *file, void *context);
	void *context;
};

static int visit_file(int fd, void *context)
{
	const struct file_visit *each = context;
	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", each->pid, fd);
	char target[64] = "/"; /* stands for a path that is too long for the kernel to give */

	if (readlink(path, target, sizeof(target) - 1) < 0 && errno != ENAMETOOLONG)
		return process_unless_gone(each->pid, -errno);
	return each->visit(&(struct process_file){ each->pid, fd, target }, each->context);
}

int process_each_file(pid_t pid, int (*visit)(const struct process_file *file, void *context),
                      void *context)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd", pid);

	return each_number(path, pid, visit_file, &(struct file_visit){ pid, visit, context });
}

int process_copy_file(const struct process_file *file)
{
	AUTO_CLOSE int process = process_open(file->pid);
	int copy = process < 0 ? -1 : syscall(SYS_pidfd_getfd, process, file->fd, 0);

	if (copy >= 0)
		return copy;

	int result = process < 0 ? process : -errno;

	return result == -EBADF ? -ENOENT : process_unless_gone(file->pid, result) ?: -ENOENT;
}

int process_each(int (*visit)(pid_t pid, void *context), void *context)
{
	return each_number("/proc", 0, visit, context);
}

int process_each_thread(pid_t pid, int (*visit)(pid_t thread, void *context), void *context)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/task", pid);

	return each_number(path, pid, visit, context);
}
