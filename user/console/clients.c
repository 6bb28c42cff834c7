#include "console/clients.h"

#include <errno.h>

#include "kernel/cgroup_hooks.h"
#include "kernel/sockets.h"
#include "util/cgroup.h"
#include "util/jail.h"

static int is_guarded(__u64 cgroup)
{
	AUTO_CLOSE int fd = cgroup_open_by_id(cgroup);
	AUTO_FREE char *path = xasprintf("/proc/self/fd/%d", fd);

	return fd < 0 ? fd : cgroup_hooks_cover(path);
}

/* A guest behind a link has no socket here, even if NAT takes it to loopback. And the gateway,
 * which connects on a sandbox's behalf, has the uid of a jail. */
int console_check_client(int diag, const struct endpoint *client, const struct endpoint *console,
                         struct error *error)
{
	struct socket_entry socket;
	int result = sockets_find(diag, client, console, &socket);

	if (result == -ENOENT)
		return fail(error, EACCES, "it came from outside this network namespace");
	if (result)
		return fail(error, -result, "cannot find its socket: %m");
	if (!socket.cgroup)
		return fail(error, ENOTCONN, "its socket is closed already");
	if (socket.uid >= JAIL_FIRST_UID && socket.uid < JAIL_FIRST_UID + JAIL_UIDS)
		return fail(error, EACCES, "it came from a sandbox, through the gateway");
	result = is_guarded(socket.cgroup);
	if (result < 0)
		return fail(error, -result, "cannot tell whether it came from a sandbox: %m");
	return result ? fail(error, EACCES, "it came from a sandbox") : 0;
}
