/* Listing and aborting the sockets of one network namespace, through sock_diag. */
#pragma once

#include <stddef.h>

#include "shared/postern.h"
#include "util/process.h"

struct socket_id {
	struct endpoint local, remote;
	__u64 cookie;
	__u32 device;
	__u8 protocol;
};

struct socket_entry {
	struct socket_id id;
	__u64 cgroup, inode;
	__u32 uid;
	__u8 state;       /* as in netinet/tcp.h */
	struct flow flow; /* zeros if the hooks have not seen the socket, and for all UDP */
};

/* A descriptor for the calling thread's network namespace. */
int sockets_open(void);
int sockets_open_in(int netns);

/* A listener on a namespace's loopback, for DNS over TCP and steered connections. It is marked in
 * the map of flows, which is how the hooks tell it from one that a sandbox has put there. */
int sockets_listen_for_dns(int netns, bool ipv6, __u16 port);

/* Gives the sequence number of the SYN that opened a connection to that listener. */
int sockets_first_sequence(int fd, __u32 *sequence);

/* Tries a listing. If the kernel has no handler for the protocol, later listings and aborts fail at
 * once: each request would have the kernel run modprobe again, and wait for it. */
int sockets_probe(int diag, __u8 protocol);

/* False once sockets_probe() has found no handler. */
bool sockets_can_list(__u8 protocol);

#define SOCKETS_MAX_CGROUPS 48 /* as many as fit into a request */

struct socket_query {
	__u8 protocol;
	__u32 states; /* a bit for each */
	const __u64
		*cgroups; /* if there are any, the kernel leaves out the sockets of all others */
	size_t cgroup_count;
};

/* Appends the matching sockets, with APPEND. */
int sockets_list(int diag, const struct socket_query *query, struct socket_entry **entries,
                 size_t *count);

/* Finds the TCP socket with those two ends, or returns -ENOENT. It leaves out the flow. */
int sockets_find(int diag, const struct endpoint *local, const struct endpoint *remote,
                 struct socket_entry *entry);

/* Visits the path that each listening Unix socket was bound to; "" for an abstract one. A kernel
 * without unix_diag lists none. */
typedef void unix_listener_visitor(const char *path, void *context);
int sockets_each_unix_listener(int diag, unix_listener_visitor *visit, void *context);

/* The socket's owner gets ECONNABORTED. -EOPNOTSUPP means that this kernel cannot abort. */
int sockets_abort(int diag, const struct socket_id *id);

/* In place of a listing: 1 if the file is a socket of that protocol, 0 if not, or a negative
 * errno. Fills in only the protocol, the flow, and the peer if it has one. */
int sockets_read_file(const struct process_file *file, __u8 protocol, struct socket_entry *entry);

/* Reads the flow that a listing lacks. Gives 1 if the file is a UDP socket that has been allowed to
 * send to its peer, and has received from no other client; else 0, or a negative errno. */
int sockets_read_udp_client(const struct process_file *file, __u64 *inode, struct flow *flow);

/* The hooks connect a UDP socket for port 53 to itself. If the file is such a socket of that
 * sandbox, this connects it to the server that it asked for. The slot must have WORD_BYPASS. */
int sockets_restore_resolver(const struct process_file *file, __u32 sandbox);

/* If the file is a TCP or UDP socket that is older than the owner's hooks, this gives it the flow
 * that a hook would. With `spare`, an open TCP connection needs no rule from then on. */
int sockets_claim(const struct process_file *file, const struct owner *owner, bool spare);
