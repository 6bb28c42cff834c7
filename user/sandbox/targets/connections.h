/* A sandbox's open connections, on sockets and on links. */
#pragma once

#include "sandbox/core/registry.h"

struct connection {
	const struct socket_entry *socket; /* or NULL for one on a link */
	int diag;                          /* of the socket's namespace; -1 if unlisted */
	const struct link_key *key;
	const struct link_flow *flow;
	enum role role;
	struct question question; /* the hooks' input to the decision function */
};

struct connection connection_of(int diag, const struct socket_entry *entry, enum role role);

/* Fails if the list may be incomplete. */
int connections_each(const struct sandbox *sandbox,
                     void (*visit)(const struct connection *connection, void *context),
                     void *context);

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
