#include "util/process.h"

#include <errno.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/alloc.h"
#include "util/file.h"

#define FIELDS_FROM_COMM_TO_START 20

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
	return field ? strtoull(field, NULL, 10) : 0;
}

bool process_is_capable(pid_t pid, int capability)
{
	struct __user_cap_header_struct header = { _LINUX_CAPABILITY_VERSION_3, pid };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/user", pid);
	struct stat ours, theirs;

	if (pid <= 0 || syscall(SYS_capget, &header, sets) ||
	    !(sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)))
		return false;
	return stat("/proc/self/ns/user", &ours) ||
	       (!stat(path, &theirs) && ours.st_ino == theirs.st_ino);
}
