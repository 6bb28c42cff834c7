#include "util/clock.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"

#define OWN_TIMENS "/proc/self/ns/time"
#define CHILDREN_TIMENS "/proc/self/ns/time_for_children"
#define OFFSETS "/proc/self/timens_offsets"

static __u64 boottime_offset; /* modulo 2^64, since it may be negative */

/* OFFSETS describes the namespace of a process's future children. That is not its own after
 * unshare(), and on Linux 6.1 not even after the next exec. setns() sets both. */
static int keep_children_in_own_timens(struct error *error)
{
	AUTO_CLOSE int own = open(OWN_TIMENS, O_RDONLY | O_CLOEXEC);

	if (own < 0)
		return fail(error, errno, "cannot open " OWN_TIMENS ": %m; mount /proc");
	if (!file_is_same(OWN_TIMENS, CHILDREN_TIMENS) && setns(own, CLONE_NEWTIME))
		return fail(error, errno,
		            "cannot find the offset of this time namespace: %m; start Postern "
		            "with 'unshare --fork', or outside it");
	return 0;
}

int clock_init(struct error *error)
{
	AUTO_FREE char *offsets = NULL;
	long long seconds, nanoseconds;

	/* A kernel without CONFIG_TIME_NS has the other namespaces' files, but not this one. */
	if (access(OWN_TIMENS, F_OK) && errno == ENOENT && !access("/proc/self/ns", F_OK))
		return 0;

	int result = keep_children_in_own_timens(error);

	if (result)
		return result;
	result = file_read(OFFSETS, 4096, &offsets, NULL);

	const char *line = result ? NULL : strstr(offsets, "boottime");

	if (!line || sscanf(line, "boottime %lld %lld", &seconds, &nanoseconds) != 2)
		return fail(error, result ? -result : EPROTO,
		            "cannot read " OFFSETS ": %m; mount /proc");
	boottime_offset = (__u64)seconds * SECOND + nanoseconds;
	return 0;
}

__u64 clock_to_host(__u64 boottime)
{
	return boottime - boottime_offset;
}
