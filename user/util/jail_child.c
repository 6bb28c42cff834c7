/* The child's side of a jail. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/mount.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/file.h"
#include "util/jail.h"
#include "util/message.h"
#include "util/process.h"

#define MAX_DESCRIPTORS 16384

#ifdef __SANITIZE_ADDRESS__
#define MAX_MEMORY RLIM_INFINITY /* ASan reserves terabytes */
#else
#define MAX_MEMORY (512UL << 20)
#endif

/* libseccomp skips the calls that an architecture lacks. */
static const struct jail_syscall always_allowed[] = {
	{ .number = SCMP_SYS(read) },
	{ .number = SCMP_SYS(write) },
	{ .number = SCMP_SYS(recvmsg) },
	{ .number = SCMP_SYS(close) },
	{ .number = SCMP_SYS(epoll_ctl) },
	{ .number = SCMP_SYS(epoll_wait) },
	{ .number = SCMP_SYS(epoll_pwait) },
	{ .number = SCMP_SYS(epoll_pwait2) },
	{ .number = SCMP_SYS(brk) },
	{ .number = SCMP_SYS(mmap), .argument = 2, .mask = PROT_EXEC },
	{ .number = SCMP_SYS(mprotect), .argument = 2, .mask = PROT_EXEC },
	{ .number = SCMP_SYS(mremap) },
	{ .number = SCMP_SYS(munmap) },
	{ .number = SCMP_SYS(madvise) },
	{ .number = SCMP_SYS(clock_gettime) },
	{ .number = SCMP_SYS(gettimeofday) },
	{ .number = SCMP_SYS(getrandom) },
	{ .number = SCMP_SYS(rt_sigprocmask) }, /* glibc's getrandom() uses it, since 2.41 */
	{ .number = SCMP_SYS(restart_syscall) },
	{ .number = SCMP_SYS(exit_group) },
#ifdef __SANITIZE_ADDRESS__
	/* For the sanitizers to get as far as the first lines of a report. */
	{ .number = SCMP_SYS(getpid) },
	{ .number = SCMP_SYS(gettid) },
	{ .number = SCMP_SYS(sigaltstack) },
	{ .number = SCMP_SYS(futex) },
	{ .number = SCMP_SYS(ioctl), .code = ENOTTY, .argument = 0, .mask = ~0U, .value = 2 },
#endif
};

static void must(bool worked, const char *step)
{
	if (worked)
		return;
	dprintf(STDERR_FILENO, "cannot %s: %m\n", step);
	_exit(EXIT_FAILURE);
}

/* The root becomes a read-only tmpfs that is mounted nowhere, so ".." leads nowhere either. Unlike
 * pivot_root(), this also works in a chroot and on an initramfs. */
static bool enter_empty_root(void)
{
	AUTO_CLOSE int tmpfs = syscall(SYS_fsopen, "tmpfs", FSOPEN_CLOEXEC);

	if (tmpfs < 0 || syscall(SYS_fsconfig, tmpfs, FSCONFIG_CMD_CREATE, NULL, NULL, 0))
		return false;

	AUTO_CLOSE int root = syscall(SYS_fsmount, tmpfs, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);

	return root >= 0 && !fchdir(root) && !chroot(".");
}

static bool empty_bounding_set(void)
{
	for (int capability = 0; prctl(PR_CAPBSET_READ, capability) >= 0; capability++)
		if (prctl(PR_CAPBSET_DROP, capability))
			return false;
	return true;
}

static bool lower_limit(int resource, rlim_t most)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit))
		return false;
	limit.rlim_cur = limit.rlim_max = MIN(limit.rlim_max, most);
	return !setrlimit(resource, &limit);
}

/* The service unit shields the daemon from the OOM killer, and a child would inherit that. */
static bool limit_memory(void)
{
	errno = -file_write_control("/proc/self/oom_score_adj", "0");
	return (!errno || errno == EACCES) && lower_limit(RLIMIT_DATA, MAX_MEMORY);
}

static int add_rules(scmp_filter_ctx filter, const struct jail_syscall *calls, size_t count)
{
	int result = 0;

	for (const struct jail_syscall *call = calls; !result && call < calls + count; call++)
		result = seccomp_rule_add(
			filter, call->code ? SCMP_ACT_ERRNO(call->code) : SCMP_ACT_ALLOW,
			call->number, call->mask ? 1 : 0,
			SCMP_CMP(call->argument, SCMP_CMP_MASKED_EQ, call->mask, call->value));
	return result;
}

/* libseccomp also sets no_new_privs, and kills a call by another architecture's convention. */
static bool install_filter(const struct jail_syscall *allowed, size_t count)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_KILL_PROCESS);
	int result =
		filter ? add_rules(filter, always_allowed, ARRAY_SIZE(always_allowed)) : -ENOSYS;

	result = result ?: add_rules(filter, allowed, count);
	result = result ?: seccomp_load(filter);
	seccomp_release(filter);
	errno = -result;
	return !result;
}

static void confine(const char *name, int death_signal, const struct jail_syscall *allowed,
                    size_t count)
{
	uid_t id = JAIL_FIRST_UID + getpid();

	prctl(PR_SET_NAME, name);
	must(lower_limit(RLIMIT_NOFILE, MAX_DESCRIPTORS), "limit its descriptors");
	must(limit_memory(), "limit its memory");
	must(enter_empty_root(), "enter an empty root");
	must(empty_bounding_set(), "drop capabilities");
	must(!setgroups(0, NULL) && !setresgid(id, id, id) && !setresuid(id, id, id),
	     "change its user");
	/* A change of uid leaves the inheritable set, and under some securebits the others too. */
	must(process_clear_capabilities(), "drop capabilities");
	/* A change of uid resets both. If the parent has died already, jail_tell() finds out. */
	must(!prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_SET_PDEATHSIG, death_signal),
	     "tie itself to its parent");
	must(install_filter(allowed, count), "install the seccomp filter");
}

void jail_enter(const char *name, const struct jail_syscall *allowed, size_t count)
{
	confine(name, SIGKILL, allowed, count);
	jail_tell("", 1);
}

void jail_enter_detached(const char *name, const struct jail_syscall *allowed, size_t count)
{
	confine(name, 0, allowed, count);
}

size_t jail_max_descriptors(void)
{
	return MIN(getdtablesize(), MAX_DESCRIPTORS);
}

static size_t receive_on(int channel, void *bytes, size_t capacity, int *fd)
{
	ssize_t size = message_receive(channel, bytes, capacity, fd);

	if (size <= 0 || (size_t)size > capacity)
		_exit(EXIT_FAILURE);
	return size;
}

size_t jail_receive(void *job, size_t capacity, int *fd)
{
	return receive_on(JAIL_JOBS, job, capacity, fd);
}

void jail_tell(const void *call, size_t size)
{
	if (TEMP_FAILURE_RETRY(write(JAIL_CALLS, call, size)) < 0)
		_exit(EXIT_FAILURE);
}

size_t jail_ask(const void *call, size_t size, void *answer, size_t capacity, int *fd)
{
	jail_tell(call, size);
	return receive_on(JAIL_CALLS, answer, capacity, fd);
}
