#include "sandbox/targets/cut.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/worklist.h"
#include "sandbox/targets/connections.h"
#include "sandbox/targets/link_flows.h"
#include "shared/gate.h"

#define MAX_ATTEMPTS 25 /* one for each tick */

struct udp_socket {
	struct socket_entry entry;
	__u64 netns; /* the cookie, since the handle may be closed meanwhile */
};

struct cut {
	struct sandbox *sandbox;
	struct table udp_sockets; /* the connected ones, by inode, until their flows are read */
	size_t count;
	int failure; /* the first error that may have left a connection open */
};

/* ENOENT and ESTALE mean that the connection has ended by itself. */
static void note_failure(struct cut *cut, int result)
{
	if (!cut->failure && result != -ENOENT && result != -ESTALE)
		cut->failure = result;
}

/* The link hook has found that the connection came from the pod's node, or from the pod itself. */
static bool is_from_node(const struct sandbox *sandbox, const struct connection *connection)
{
	if (!connection->socket)
		return connection->flow->admission.from_node;

	const struct endpoint *local = &connection->socket->id.local;
	const struct endpoint *remote = &connection->socket->id.remote;
	struct link_flow flow;

	for (size_t i = 0; sandbox_is_pod(sandbox) && i < sandbox->link_count; i++) {
		struct link_key key = { .guest = local->address,
			                .remote = remote->address,
			                .guest_port = local->port,
			                .remote_port = remote->port,
			                .link = sandbox->links[i].id,
			                .protocol = IPPROTO_TCP };

		if (!kernel_of(sandbox)->map_get(MAP_LINK_FLOWS, &key, &flow))
			return flow.admission.from_node;
	}
	return false;
}

static bool is_blocked(struct cut *cut, const struct connection *connection,
                       struct decision *decision)
{
	const struct sandbox *sandbox = cut->sandbox;
	const struct slot *slot = sandbox->slot;
	int result = 0;

	*decision = (struct decision){ .question = connection->question, .slot = sandbox->index };
	if (connection->role == ROLE_OWN || connection->role == ROLE_TENTATIVE ||
	    (connection->role == ROLE_UNKNOWN && slot->word & WORD_PREFETCHING))
		return false;
	if (connection->role == ROLE_INBOUND) {
		decision->question.word = slot->word;
		gate_inbound(slot, word_for_caller(slot->word, is_from_node(sandbox, connection)),
		             sandbox_now(sandbox), &decision->verdict);
	} else {
		result = kernel_of(sandbox)->evaluate(decision);
	}
	note_failure(cut, result);
	/* As in the egress hook: it is older than the job. */
	decision->verdict.quiet |= sandbox->job && connection->role == ROLE_UNKNOWN;
	return !result && verdict_blocks(&decision->verdict, slot->word);
}

static void cut_socket(struct cut *cut, const struct connection *connection)
{
	const struct flow *flow = &connection->socket->flow;
	bool refused = flow->sandbox == cut->sandbox->subject.id && flow->admission.refused;
	struct decision decision;

	if (!is_blocked(cut, connection, &decision) && !refused)
		return;
	if (flow->spared && flow->sandbox == cut->sandbox->subject.id && !refused &&
	    !denied_by_gate(&decision.verdict))
		return;

	int result = connection->netns ? kernel_of(cut->sandbox)
	                                         ->sockets_abort(connection->netns->diag,
	                                                         &connection->socket->id)
	                               : -EOPNOTSUPP;

	/* The daemon has warned of a kernel that cannot abort sockets. */
	if (result != -EOPNOTSUPP)
		note_failure(cut, result);
	if (result)
		return;
	cut->count++;
	if (!refused)
		event_builder_decision(cut->sandbox, &decision, &flow->process);
}

static int cut_udp_client(const struct process_file *file, void *context)
{
	struct cut *cut = context;
	struct flow flow;
	__u64 inode;
	int result = kernel_of(cut->sandbox)->sockets_read_udp_client(file, &inode, &flow);

	if (result <= 0 || flow.sandbox != cut->sandbox->subject.id)
		return result < 0 ? result : 0;

	AUTO_FREE struct udp_socket *udp = table_remove(&cut->udp_sockets, &inode, sizeof(inode));

	if (!udp)
		return 0;
	udp->entry.flow = flow;

	struct connection connection = connection_of(
		netns_by_cookie(cut->sandbox->manager, udp->netns), &udp->entry, ROLE_OUTBOUND);

	cut_socket(cut, &connection);
	return 0;
}

/* On a link, a UDP flow has nothing to end: its next datagram gets the error. */
static void cut_if_blocked(const struct connection *connection, void *context)
{
	struct cut *cut = context;
	struct decision decision;

	if (connection->socket && connection->socket->id.protocol == IPPROTO_UDP) {
		struct udp_socket udp = { *connection->socket,
			                  connection->netns ? connection->netns->cookie : 0 };

		free(table_put(&cut->udp_sockets, &udp.entry.inode, sizeof(udp.entry.inode),
		               xmemdup(&udp, sizeof(udp))));
	} else if (connection->socket) {
		cut_socket(cut, connection);
	} else if (connection->key->protocol == IPPROTO_TCP &&
	           is_blocked(cut, connection, &decision)) {
		int result = link_flow_cut(cut->sandbox, connection->key, connection->flow);

		note_failure(cut, result);
		if (result)
			return;
		event_builder_decision(cut->sandbox, &decision, &(struct process){ 0 });
		cut->count++;
	}
}

size_t cut_connections(struct sandbox *sandbox)
{
	struct cut cut = { .sandbox = sandbox };
	struct verdict verdict;
	bool shut = gate_shut(sandbox->slot, sandbox->slot->word, sandbox_now(sandbox), &verdict);

	/* A socket that this misses is aborted when it next sends. */
	note_failure(&cut, (shut ? connections_each : connections_each_held)(sandbox,
	                                                                     cut_if_blocked, &cut));
	if (cut.udp_sockets.count)
		note_failure(&cut, sandbox_each_file(sandbox, cut_udp_client, &cut));
	table_clear(&cut.udp_sockets, free);
	if (cut.failure && !sandbox->cut_failures)
		complain("cannot list the connections of %s, or end them: %s. Those that are no "
		         "longer allowed "
		         "are stopped, and end when they next send",
		         sandbox->subject.name, strerror(-cut.failure));
	sandbox->cut_failures = cut.failure ? (sandbox->cut_failures + 1) % MAX_ATTEMPTS : 0;
	sandbox->notes->cut_pending = sandbox->cut_failures != 0;
	if (sandbox->cut_failures)
		worklist_add(sandbox, WAITING_FLUSH);
	return cut.count;
}
