/* A sandbox's open connections, on sockets and on links. */
#pragma once

#include "sandbox/targets/netns_handles.h"

struct connection {
	const struct socket_entry *socket; /* or NULL for one on a link */
	const struct netns_handle *netns;  /* the socket's; NULL if it is unlisted */
	const struct link_key *key;
	const struct link_flow *flow;
	enum role role;
	struct question question; /* the hooks' input to the decision function */
};

struct connection connection_of(const struct netns_handle *netns, const struct socket_entry *entry,
                                enum role role);

typedef void connection_visitor(const struct connection *connection, void *context);

/* Fails if the list may be incomplete. */
int connections_each(const struct sandbox *sandbox, connection_visitor *visit, void *context);

/* The same, but it may leave out sockets that none of the sandbox's processes holds. That saves
 * walking the kernel's table of all sockets for a sandbox that has none. */
int connections_each_held(const struct sandbox *sandbox, connection_visitor *visit, void *context);

/* Counts the sockets among those inodes that were made outside the sandbox. Fails if the count
 * may be too low. It leaves out the protocols that this kernel cannot list. */
int connections_count_foreign(const struct sandbox *sandbox, const struct table *inodes,
                              size_t *count);

/* The file is a socket that this kernel cannot list, and the hooks have not seen it. So nothing
 * tells whether it was made outside the sandbox. Gives 1, 0 or a negative errno. */
int connections_may_be_foreign(const struct sandbox *sandbox, const struct process_file *file);

/* Without the hooks, a UDP socket that they connected for port 53 would hear only its own queries.
 * This connects each to its server. The sandbox must have WORD_BYPASS. */
int connections_restore_resolvers(const struct sandbox *sandbox);

/* Some socket has been closed with data, or its FIN, still to be sent. True if unknown. */
bool connections_are_closing(const struct sandbox *sandbox);
