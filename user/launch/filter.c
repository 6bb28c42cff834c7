#include "launch/filter.h"

#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Newer kernels' flag for a mount namespace with nothing in it. */
#define UNSHARE_EMPTY_MOUNTS 0x00100000

#define SCOPE_ABSTRACT_SOCKETS 1 /* Landlock's */

#ifdef __s390__
#define CLONE_FLAGS_ARGUMENT 1
#else
#define CLONE_FLAGS_ARGUMENT 0
#endif

/* Refuses `call` when its argument, under the mask, has the value. With no mask, always. */
static const struct deny_rule {
	int call, code;
	unsigned int argument;
	uint32_t mask, value;
} deny_rules[] = {
	{ SCMP_SYS(bpf), .code = EPERM },
	{ SCMP_SYS(setns), .code = EPERM },
	{ SCMP_SYS(open_by_handle_at), .code = EPERM },
	/* The kernel would run its DNS helper outside the sandbox. */
	{ SCMP_SYS(request_key), .code = ENOSYS },
	/* seccomp cannot inspect the arguments of these two calls. On ENOSYS, their users fall back
	 * to others. */
	{ SCMP_SYS(clone3), .code = ENOSYS },
	{ SCMP_SYS(io_uring_setup), .code = ENOSYS },
	/* These two would inject input into the caller's terminal. */
	{ SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCSTI },
	{ SCMP_SYS(ioctl), EPERM, 1, UINT32_MAX, TIOCLINUX },
};

/* A mount point is protected from renaming only in its own mount namespace; see path_lock.h. */
static const struct deny_rule mount_ns_rules[] = {
	{ SCMP_SYS(clone), EPERM, CLONE_FLAGS_ARGUMENT, CLONE_NEWNS, CLONE_NEWNS },
	{ SCMP_SYS(unshare), EPERM, 0, CLONE_NEWNS, CLONE_NEWNS },
	{ SCMP_SYS(unshare), EPERM, 0, UNSHARE_EMPTY_MOUNTS, UNSHARE_EMPTY_MOUNTS },
};

static int refuse_calls(scmp_filter_ctx filter, const struct deny_rule *rules, size_t count,
                        bool notify)
{
	int result = 0;

	for (size_t i = 0; !result && i < count; i++) {
		const struct deny_rule *rule = &rules[i];

		result = seccomp_rule_add(
			filter, notify ? SCMP_ACT_NOTIFY : SCMP_ACT_ERRNO(rule->code), rule->call,
			rule->mask ? 1 : 0,
			SCMP_CMP(rule->argument, SCMP_CMP_MASKED_EQ, rule->mask, rule->value));
	}
	return result;
}

/* The hooks see only IP. Unix and netlink sockets stay on the host, but other families could leave
 * it. */
static int refuse_families(scmp_filter_ctx filter)
{
	const uint32_t action = SCMP_ACT_ERRNO(EAFNOSUPPORT);
	int result = seccomp_rule_add(filter, action, SCMP_SYS(socket), 1,
	                              SCMP_A0(SCMP_CMP_GT, AF_NETLINK, 0));

	for (int family = AF_INET + 1; !result && family < AF_NETLINK; family++)
		if (family != AF_INET6)
			result = seccomp_rule_add(filter, action, SCMP_SYS(socket), 1,
			                          SCMP_A0(SCMP_CMP_EQ, family, 0));
	return result;
}

/* 32-bit programs get the same rules. A call by any other convention fails. */
static int add_architectures(scmp_filter_ctx filter)
{
	int result = seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS));

	if (!result && seccomp_arch_native() == SCMP_ARCH_X86_64)
		return seccomp_arch_add(filter, SCMP_ARCH_X86);
	if (!result && seccomp_arch_native() == SCMP_ARCH_AARCH64)
		return seccomp_arch_add(filter, SCMP_ARCH_ARM);
	return result;
}

/* Sets `listener` unless it is NULL. */
static int load(bool nested, int *listener)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int result = filter ? add_architectures(filter) : -ENOSYS;

	result = result ?: refuse_calls(filter, deny_rules, ARRAY_SIZE(deny_rules), false);
	if (!result && !nested)
		result = refuse_calls(filter, mount_ns_rules, ARRAY_SIZE(mount_ns_rules), listener);
	result = result ?: refuse_families(filter);
	result = result ?: seccomp_load(filter);
	if (!result && listener)
		*listener = seccomp_notify_fd(filter);
	seccomp_release(filter);
	return result;
}

int filter_install(bool nested, int *listener, struct error *error)
{
	*listener = -1;

	int result = load(nested, nested ? NULL : listener);

	/* The kernel refuses a second listener with EBUSY, but libseccomp hides that code. */
	if (result && !nested)
		result = load(nested, NULL);
	if (result)
		return fail(error, -result, "cannot install the seccomp filter: %m");
	return 0;
}

void filter_refuse(int listener)
{
	struct seccomp_notif *call;
	struct seccomp_notif_resp *reply;

	if (seccomp_notify_alloc(&call, &reply))
		return;
	/* Either step fails if a signal has interrupted the call. */
	if (!seccomp_notify_receive(listener, call)) {
		*reply = (struct seccomp_notif_resp){ .id = call->id, .error = -EPERM };
		seccomp_notify_respond(listener, reply);
	}
	seccomp_notify_free(call, reply);
}

int filter_abstract_sockets(void)
{
	/* Spelled out because the headers of the oldest supported systems lack the last field. */
	const struct {
		uint64_t files, network, scoped;
	} rules = { .scoped = SCOPE_ABSTRACT_SOCKETS };
	AUTO_CLOSE int ruleset = syscall(SYS_landlock_create_ruleset, &rules, sizeof(rules), 0);

	return ruleset < 0 || syscall(SYS_landlock_restrict_self, ruleset, 0) < 0 ? -errno : 0;
}
