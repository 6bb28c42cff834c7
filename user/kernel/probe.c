#include "kernel/probe.h"

#include <errno.h>

#include "kernel/kernel.h"
#include "kernel/sockets.h"
#include "util/net.h"

int kernel_probe(struct error *error)
{
	int result = kernel_open(NULL, error);

	kernel_close();
	return result;
}

int kernel_probe_abort(struct error *error)
{
	AUTO_CLOSE int diag = sockets_open();
	AUTO_CLOSE int victim = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct socket_id id = { .protocol = IPPROTO_TCP, .remote.address = address_from_ipv4(0) };
	union socket_address bound;
	socklen_t size = sizeof(id.cookie), length;

	id.local.address = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	length = address_to_socket(&id.local.address, 0, &bound);
	if (diag < 0 || victim < 0 ||
	    setsockopt(victim, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int)) ||
	    bind(victim, &bound.any, length) || listen(victim, 0) ||
	    getsockname(victim, &bound.any, &length) ||
	    getsockopt(victim, SOL_SOCKET, SO_COOKIE, &id.cookie, &size))
		return fail(error, errno, "cannot make a socket to try aborting it: %m");
	id.local.port = ntohs(bound.ipv4.sin_port);

	int result = sockets_abort(diag, &id);

	if (result)
		return fail(error, -result,
		            "cannot abort sockets (%m), so a connection that is cut would hang "
		            "instead of failing; Postern needs CAP_NET_ADMIN and a kernel with "
		            "CONFIG_INET_DIAG_DESTROY");
	return 0;
}
