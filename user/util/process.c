#include "util/process.h"

#include <errno.h>
#include <string.h>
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
