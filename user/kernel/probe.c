#include "kernel/probe.h"

#include <errno.h>

#include "kernel/helpers.h"
#include "kernel/kernel.h"
#include "kernel/sockets.h"
#include "util/net.h"

int kernel_probe(struct error *error)
{
	int result = kernel_open(NULL, error);

	kernel_close();
	return result;
}

static int probe_listing(__u8 protocol, const char *name, struct error *error)
{
	AUTO_CLOSE int diag = sockets_open();
	int result = diag < 0 ? diag : sockets_probe(diag, protocol);

	if (result == -ENOENT)
		return fail(error, ENOENT, "this kernel cannot list %s sockets", name);
	return result ? fail(error, -result, "cannot list %s sockets: %m", name) : 0;
}

static int probe_tcp_diag(struct error *error)
{
	return probe_listing(IPPROTO_TCP, "TCP", error);
}

static int probe_udp_diag(struct error *error)
{
	return probe_listing(IPPROTO_UDP, "UDP", error);
}

/* Creates a socket and aborts it with SOCK_DESTROY, as the daemon does to cut a connection. */
static int probe_abort(struct error *error)
{
	AUTO_CLOSE int diag = sockets_open();
	AUTO_CLOSE int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct socket_id id = { .protocol = IPPROTO_TCP, .remote.address = address_from_ipv4(0) };
	union socket_address bound;
	socklen_t size = sizeof(id.cookie), length;

	id.local.address = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	length = address_to_socket(&id.local.address, 0, &bound);
	if (diag < 0 || listener < 0 ||
	    setsockopt(listener, IPPROTO_IP, IP_FREEBIND, &(int){ 1 }, sizeof(int)) ||
	    bind(listener, &bound.any, length) || listen(listener, 0) ||
	    getsockname(listener, &bound.any, &length) ||
	    getsockopt(listener, SOL_SOCKET, SO_COOKIE, &id.cookie, &size))
		return fail(error, errno, "cannot make a socket to try aborting it: %m");
	id.local.port = ntohs(bound.ipv4.sin_port);

	int result = sockets_abort(diag, &id);

	if (result == -EOPNOTSUPP)
		return fail(error, EOPNOTSUPP, "this kernel cannot abort sockets");
	return result ? fail(error, -result, "cannot abort sockets: %m") : 0;
}

static int probe_kernel_reads(struct error *error)
{
	if (programs_can_read_kernel())
		return 0;
	return fail(error, EOPNOTSUPP,
	            "this kernel withholds bpf_probe_read_kernel, as lockdown in confidentiality "
	            "mode does");
}

const struct kernel_feature kernel_features[] = {
	{ "tcp_diag", "listing TCP sockets", probe_tcp_diag,
	  "what a command sends just before it ends may be lost, and TCP sockets from before an "
	  "attach count as a gap until they are used",
	  "load the module tcp_diag (CONFIG_INET_DIAG), and restart the daemon" },
	{ "udp_diag", "listing UDP sockets", probe_udp_diag,
	  "a UDP socket that is cut fails only at its next send, Docker's container names do not "
	  "resolve, and UDP sockets from before an attach count as a gap until they are used and "
	  "may get no DNS answers",
	  "load the module udp_diag (CONFIG_INET_UDP_DIAG), and restart the daemon" },
	{ "abort", "aborting denied connections", probe_abort,
	  "a connection that is cut, or fails the name check, sends nothing more but hangs instead "
	  "of failing",
	  "keep CAP_NET_ADMIN, on a kernel with tcp_diag and CONFIG_INET_DIAG_DESTROY" },
	{ "probe_read", "reading process ids in BPF", probe_kernel_reads,
	  "events have no pid if the daemon runs in a PID namespace",
	  "run the daemon in the host's PID namespace, or boot with lockdown=integrity" },
	{ 0 },
};

json_t *kernel_feature_warnings(void)
{
	json_t *warnings = json_array();
	struct error error;

	for (const struct kernel_feature *feature = kernel_features; feature->name; feature++)
		if (feature->probe(&error))
			json_array_append_new(warnings,
			                      json_sprintf("%s, so %s; see 'postern doctor'",
			                                   error.text, feature->effect));
	return warnings;
}
