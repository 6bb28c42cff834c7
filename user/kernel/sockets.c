#include "kernel/sockets.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "kernel/kernel.h"
#include "kernel/netlink.h"
#include "kernel/netns.h"
#include "kernel/skeleton.h"
#include "util/net.h"
#include "util/text.h"

#define ANY_COOKIE UINT64_MAX /* INET_DIAG_NOCOOKIE in both halves */

struct listing {
	const struct socket_query *query;
	struct socket_entry **entries;
	size_t *count;
};

static bool no_handler[UINT8_MAX + 1]; /* by protocol */

int sockets_open(void)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);

	return fd < 0 ? -errno : fd;
}

static int open_here(void *unused)
{
	(void)unused;
	return sockets_open();
}

int sockets_open_in(int netns)
{
	return netns_within(netns, open_here, NULL);
}

int sockets_listen_for_dns(int netns, bool ipv6, __u16 port)
{
	struct address loopback = ipv6 ? (struct address){ .words[3] = BE32(1) }
	                               : address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
	union socket_address local;
	socklen_t length = address_to_socket(&loopback, port, &local);
	AUTO_CLOSE int fd = netns_socket(netns, local.any.sa_family, SOCK_STREAM, 0);
	struct flow mark = { .admission.role = ROLE_RESOLVER };
	int on = 1;

	if (fd < 0)
		return fd;
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on)) ||
	    setsockopt(fd, IPPROTO_TCP, TCP_SAVE_SYN, &on, sizeof(on)) ||
	    bind(fd, &local.any, length) || map_put(MAP_FLOWS, &fd, &mark) || listen(fd, SOMAXCONN))
		return -errno;
	return take_fd(&fd);
}

/* The hooks pass no IP options, so the TCP header follows a plain IP header. */
int sockets_first_sequence(int fd, __u32 *sequence)
{
	__u8 headers[128];
	socklen_t size = sizeof(headers);
	struct tcphdr tcp;

	if (getsockopt(fd, IPPROTO_TCP, TCP_SAVED_SYN, headers, &size))
		return -errno;

	size_t at = size && headers[0] >> 4 == 4 ? sizeof(struct iphdr) : sizeof(struct ip6_hdr);

	if (size < at + sizeof(tcp))
		return -ENODATA;
	memcpy(&tcp, headers + at, sizeof(tcp));
	*sequence = ntohl(tcp.seq);
	return 0;
}

static int add_entry(const struct nlmsghdr *message, void *context)
{
	const struct listing *listing = context;
	const struct inet_diag_msg *info = mnl_nlmsg_get_payload(message);
	const struct nlattr *cgroup = netlink_find(message, sizeof(*info), INET_DIAG_CGROUP_ID);
	const struct nlattr *flow = netlink_find(message, sizeof(*info), INET_DIAG_SK_BPF_STORAGES);
	struct socket_entry *entry = APPEND(*listing->entries, *listing->count);

	entry->id = (struct socket_id){
		.local = { .address = address_from_bytes(info->idiag_family, info->id.idiag_src),
		           .port = ntohs(info->id.idiag_sport) },
		.remote = { .address = address_from_bytes(info->idiag_family, info->id.idiag_dst),
		            .port = ntohs(info->id.idiag_dport) },
		.cookie = (__u64)info->id.idiag_cookie[1] << 32 | info->id.idiag_cookie[0],
		.device = info->id.idiag_if,
		.protocol = listing->query->protocol,
	};
	entry->inode = info->idiag_inode;
	entry->uid = info->idiag_uid;
	entry->state = info->idiag_state;
	entry->cgroup = cgroup ? mnl_attr_get_u64(cgroup) : 0;

	flow = netlink_find_nested(netlink_find_nested(flow, SK_DIAG_BPF_STORAGE),
	                           SK_DIAG_BPF_STORAGE_MAP_VALUE);
	if (flow && mnl_attr_get_payload_len(flow) == sizeof(entry->flow))
		memcpy(&entry->flow, mnl_attr_get_payload(flow), sizeof(entry->flow));
	return MNL_CB_OK;
}

static void start_dump(struct netlink_request *request, __u8 family, __u8 protocol, __u32 states)
{
	struct inet_diag_req_v2 *body =
		netlink_start(request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, sizeof(*body));

	body->sdiag_family = family;
	body->sdiag_protocol = protocol;
	body->idiag_states = states;
}

int sockets_probe(int diag, __u8 protocol)
{
	struct netlink_request request;

	start_dump(&request, AF_INET, protocol, 0);

	int result = netlink_exchange(diag, &request, NULL, NULL);

	no_handler[protocol] = result == -ENOENT;
	return result;
}

bool sockets_can_list(__u8 protocol)
{
	return !no_handler[protocol];
}

struct unix_listing {
	unix_listener_visitor *visit;
	void *context;
};

static int visit_unix_listener(const struct nlmsghdr *message, void *context)
{
	const struct unix_listing *listing = context;
	const struct nlattr *name =
		netlink_find(message, sizeof(struct unix_diag_msg), UNIX_DIAG_NAME);
	AUTO_FREE char *path =
		name ? xstrndup(mnl_attr_get_payload(name), mnl_attr_get_payload_len(name)) : NULL;

	if (path)
		listing->visit(path, listing->context);
	return MNL_CB_OK;
}

int sockets_each_unix_listener(int diag, unix_listener_visitor *visit, void *context)
{
	static bool no_unix_handler;
	struct netlink_request request;
	struct unix_diag_req *body =
		netlink_start(&request, SOCK_DIAG_BY_FAMILY, NLM_F_DUMP, sizeof(*body));

	*body = (struct unix_diag_req){ .sdiag_family = AF_UNIX,
		                        .udiag_states = 1U << TCP_LISTEN,
		                        .udiag_show = UDIAG_SHOW_NAME };

	int result = no_unix_handler ? -ENOENT
	                             : netlink_exchange(diag, &request, visit_unix_listener,
	                                                &(struct unix_listing){ visit, context });

	no_unix_handler = result == -ENOENT;
	return no_unix_handler ? 0 : result;
}

/* In inet_diag's bytecode, a filter accepts a socket by running exactly to its end. Each test
 * that matches goes on to a jump there, and the last one that fails steps past the end. */
static void put_cgroup_filter(struct netlink_request *request, const struct socket_query *query)
{
	struct __attribute__((packed)) step {
		struct inet_diag_bc_op test;
		__u64 cgroup;
		struct inet_diag_bc_op jump;
	} steps[SOCKETS_MAX_CGROUPS];
	const size_t jump_size = sizeof(steps->jump), count = query->cgroup_count;

	for (size_t i = 0; i < count; i++)
		steps[i] = (struct step){
			{ INET_DIAG_BC_CGROUP_COND, offsetof(struct step, jump), sizeof(*steps) },
			query->cgroups[i],
			{ INET_DIAG_BC_JMP, jump_size, (count - 1 - i) * sizeof(*steps) },
		};
	mnl_attr_put(request->header, INET_DIAG_REQ_BYTECODE, count * sizeof(*steps) - jump_size,
	             steps);
}

static int list_family(int diag, __u8 family, struct listing *listing)
{
	struct netlink_request request;

	start_dump(&request, family, listing->query->protocol, listing->query->states);
	if (listing->query->cgroup_count)
		put_cgroup_filter(&request, listing->query);

	struct nlattr *nest = mnl_attr_nest_start(request.header, INET_DIAG_REQ_SK_BPF_STORAGES);

	mnl_attr_put_u32(request.header, SK_DIAG_BPF_STORAGE_REQ_MAP_FD, map_fd(MAP_FLOWS));
	mnl_attr_nest_end(request.header, nest);
	return netlink_exchange(diag, &request, add_entry, listing);
}

int sockets_list(int diag, const struct socket_query *query, struct socket_entry **entries,
                 size_t *count)
{
	struct listing listing = { query, entries, count };

	if (no_handler[query->protocol])
		return -ENOENT;
	return list_family(diag, AF_INET, &listing) ?: list_family(diag, AF_INET6, &listing);
}

static void put_address(__be32 out[4], const struct address *address)
{
	if (address_is_ipv4(address))
		out[0] = address->words[3];
	else
		memcpy(out, address->words, sizeof(address->words));
}

static void start_for_one(struct netlink_request *request, __u16 type, const struct socket_id *id)
{
	struct inet_diag_req_v2 *body = netlink_start(request, type, 0, sizeof(*body));

	body->sdiag_family = address_is_ipv4(&id->remote.address) ? AF_INET : AF_INET6;
	body->sdiag_protocol = id->protocol;
	body->id.idiag_sport = htons(id->local.port);
	body->id.idiag_dport = htons(id->remote.port);
	body->id.idiag_if = id->device;
	body->id.idiag_cookie[0] = id->cookie;
	body->id.idiag_cookie[1] = id->cookie >> 32;
	put_address(body->id.idiag_src, &id->local.address);
	put_address(body->id.idiag_dst, &id->remote.address);
}

int sockets_find(int diag, const struct endpoint *local, const struct endpoint *remote,
                 struct socket_entry *entry)
{
	const struct socket_id id = { *local, *remote, ANY_COOKIE, .protocol = IPPROTO_TCP };
	const struct socket_query query = { .protocol = IPPROTO_TCP };
	AUTO_FREE struct socket_entry *found = NULL;
	struct netlink_request request;
	size_t count = 0;

	start_for_one(&request, SOCK_DIAG_BY_FAMILY, &id);

	int result = netlink_exchange(diag, &request, add_entry,
	                              &(struct listing){ &query, &found, &count });

	/* If there is no such connection, the kernel gives any listener on the local port. */
	if (result || !count || found->state == TCP_LISTEN)
		return result ?: -ENOENT;
	*entry = *found;
	return 0;
}

int sockets_abort(int diag, const struct socket_id *id)
{
	struct netlink_request request;

	if (no_handler[id->protocol])
		return -EOPNOTSUPP;
	start_for_one(&request, SOCK_DESTROY, id);
	return netlink_exchange(diag, &request, NULL, NULL);
}

/* -ENOENT means that the file is no socket of that protocol, or has been closed. */
static int copy_socket(const struct process_file *file, __u8 protocol)
{
	if (!text_starts_with(file->target, "socket:"))
		return -ENOENT;

	AUTO_FREE char *path = xasprintf("/proc/%d/fd/%d", file->pid, file->fd);
	char name[64] = "";

	/* With EOPNOTSUPP, the descriptor's number has been reused for another kind of file. */
	if (getxattr(path, "system.sockprotoname", name, sizeof(name) - 1) < 0)
		return errno == EOPNOTSUPP ? -ENOENT : process_unless_gone(file->pid, -errno) ?: -ENOENT;
	return text_starts_with(name, protocol == IPPROTO_TCP ? "TCP" : "UDP")
	               ? process_copy_file(file)
	               : -ENOENT;
}

static int unless_absent(int result)
{
	return result == -ENOENT || result == -ENOTCONN ? 0 : result;
}

static int get_peer(int fd, union socket_address *peer)
{
	return getpeername(fd, &peer->any, &(socklen_t){ sizeof(*peer) }) ? -errno : 0;
}

int sockets_read_file(const struct process_file *file, __u8 protocol, struct socket_entry *entry)
{
	AUTO_CLOSE int copy = copy_socket(file, protocol);
	union socket_address peer;

	if (copy < 0)
		return unless_absent(copy);
	*entry = (struct socket_entry){ .id.protocol = protocol };

	int result =
		unless_absent(map_get(MAP_FLOWS, &copy, &entry->flow)) ?: get_peer(copy, &peer);

	if (!result)
		address_from_socket(&peer.any, &entry->id.remote.address, &entry->id.remote.port);
	return unless_absent(result) ?: 1;
}

int sockets_read_udp_client(const struct process_file *file, __u64 *inode, struct flow *flow)
{
	AUTO_CLOSE int copy = copy_socket(file, IPPROTO_UDP);
	int result = copy < 0 ? copy : map_get(MAP_FLOWS, &copy, flow);
	struct stat status;

	if (result || flow->admission.role != ROLE_OUTBOUND)
		return unless_absent(result);
	if (fstat(copy, &status))
		return -errno;
	*inode = status.st_ino;
	result = map_has(MAP_CALLERS, &copy);
	return result < 0 ? result : !result;
}

int sockets_restore_resolver(const struct process_file *file, __u32 sandbox)
{
	AUTO_CLOSE int copy = copy_socket(file, IPPROTO_UDP);
	union socket_address peer;
	struct flow flow;
	int result = copy < 0 ? copy : map_get(MAP_FLOWS, &copy, &flow) ?: get_peer(copy, &peer);

	if (result || flow.sandbox != sandbox || !flow.resolving || flow.peer.port != DNS_PORT)
		return unless_absent(result);

	socklen_t length = address_to_socket(&flow.peer.address, DNS_PORT, &peer);

	/* Disconnecting drops the socket's loopback source address. */
	if (connect(copy, &(struct sockaddr){ .sa_family = AF_UNSPEC }, sizeof(struct sockaddr)))
		return -errno;
	/* If this fails, as it does without a route, the owner's next send reports an error. */
	(void)connect(copy, &peer.any, length);
	return 0;
}

static bool is_listening(int fd)
{
	int listening = 0;

	getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listening, &(socklen_t){ sizeof(listening) });
	return listening;
}

/* A TCP socket that neither listens nor has a peer is left alone, since its connect() may be
 * starting a name check at this moment. */
static int claim(int fd, bool tcp, const struct owner *owner, bool spare)
{
	union socket_address peer;
	bool connected = !get_peer(fd, &peer);
	struct flow flow = { 0 };
	int missing = map_get(MAP_FLOWS, &fd, &flow);

	spare &= tcp && connected;
	if (missing && missing != -ENOENT)
		return missing;
	if (tcp && !connected && !is_listening(fd))
		return 0;
	if (flow.sandbox != owner->sandbox) {
		flow = (struct flow){ .sandbox = owner->sandbox, .slot = owner->slot, .tcp = tcp };
		if (connected)
			address_from_socket(&peer.any, &flow.peer.address, &flow.peer.port);
	} else if (!spare || flow.created_under_hooks || flow.admission.checks) {
		return 0;
	}
	flow.spared = spare;

	int result = bpf_map_update_elem(map_fd(MAP_FLOWS), &fd, &flow,
	                                 missing && !spare ? BPF_NOEXIST : BPF_ANY);

	return result == -EEXIST ? 0 : result;
}

int sockets_claim(const struct process_file *file, const struct owner *owner, bool spare)
{
	AUTO_CLOSE int tcp = copy_socket(file, IPPROTO_TCP);
	AUTO_CLOSE int udp = tcp == -ENOENT ? copy_socket(file, IPPROTO_UDP) : -ENOENT;
	int copy = tcp == -ENOENT ? udp : tcp;

	return copy < 0 ? unless_absent(copy) : claim(copy, tcp >= 0, owner, spare);
}
