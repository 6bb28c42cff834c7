#include "util/process.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/clock.h"
#include "util/file.h"

#define FIELDS_FROM_COMM_TO_START 20
#define GROUPS_LABEL "\nGroups:\t"

int process_open(pid_t pid)
{
	int fd = syscall(SYS_pidfd_open, pid, 0);

	return fd < 0 ? -errno : fd;
}

__u64 process_start_time(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/stat", pid), *line = NULL;
	const char *field = file_read(path, 4096, &line, NULL) ? NULL : strrchr(line, ')');

	for (int i = 0; field && i < FIELDS_FROM_COMM_TO_START; i++)
		field = strchr(field + 1, ' ');
	if (!field)
		return 0;

	/* The kernel adds the offset of the reader's time namespace, modulo 2^64, and rounds down.
	 */
	__u64 tick = SECOND / sysconf(_SC_CLK_TCK);

	return (clock_to_host(strtoull(field, NULL, 10) * tick) + tick - 1) / tick;
}

bool process_started_at(pid_t pid, __u64 start_time)
{
	__u64 found = process_start_time(pid);

	return found && found <= start_time + 1 && start_time <= found + 1;
}

bool process_runs_this_program(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/exe", pid);

	return file_is_same("/proc/self/exe", path);
}

static bool shares_user_namespace(pid_t pid)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/user", pid);
	struct stat ours, theirs;

	return stat("/proc/self/ns/user", &ours) ||
	       (!stat(path, &theirs) && ours.st_ino == theirs.st_ino);
}

bool process_is_capable(pid_t pid, int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, pid };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

	return pid > 0 && !syscall(SYS_capget, &header, sets) &&
	       sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability) &&
	       shares_user_namespace(pid);
}

static __u64 status_field(const char *status, const char *label, int base)
{
	const char *line = strstr(status, label);

	return line ? strtoull(line + strlen(label), NULL, base) : 0;
}

bool process_credentials(pid_t thread, struct credentials *credentials)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/status", thread), *status = NULL;

	if (file_read(path, 1 << 20, &status, NULL))
		return false;
	*credentials = (struct credentials){
		.pid = status_field(status, "\nTgid:", 10),
		.uid = status_field(status, "\nUid:", 10),
		.gid = status_field(status, "\nGid:", 10),
		.capabilities =
			shares_user_namespace(thread) ? status_field(status, "\nCapPrm:", 16) : 0,
	};
	return true;
}

bool process_has_group(pid_t thread, gid_t group)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/status", thread), *status = NULL;
	char *at = file_read(path, 1 << 20, &status, NULL) ? NULL : strstr(status, GROUPS_LABEL);

	if (!at)
		return false;
	for (at += strlen(GROUPS_LABEL); isdigit((unsigned char)*at); at += *at == ' ')
		if (strtoul(at, &at, 10) == group)
			return true;
	return false;
}

void process_each_file(pid_t pid, void (*visit)(const struct process_file *file, void *context),
                       void *context)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/fd", pid);
	DIR *files = opendir(path);

	if (!files)
		return;
	for (const struct dirent *entry; (entry = readdir(files));) {
		char target[64] = "";

		if (readlinkat(dirfd(files), entry->d_name, target, sizeof(target) - 1) > 0)
			visit(&(struct process_file){ pid, strtol(entry->d_name, NULL, 10),
			                              target },
			      context);
	}
	closedir(files);
}

static int each_number(const char *path, int (*visit)(pid_t pid, void *context), void *context)
{
	DIR *list = opendir(path);
	int result = 0;

	if (!list)
		return 0;
	for (const struct dirent *entry; !result && (entry = readdir(list));) {
		pid_t pid = strtol(entry->d_name, NULL, 10);

		result = pid > 0 ? visit(pid, context) : 0;
	}
	closedir(list);
	return result;
}

int process_each(int (*visit)(pid_t pid, void *context), void *context)
{
	return each_number("/proc", visit, context);
}

int process_each_thread(pid_t pid, int (*visit)(pid_t thread, void *context), void *context)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/task", pid);

	return each_number(path, visit, context);
}
