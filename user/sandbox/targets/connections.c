#include "sandbox/targets/connections.h"

#include <netinet/tcp.h>

#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/netns_handles.h"
#include "util/cgroup.h"
#include "util/net.h"
#include "util/text.h"

#define STATE(name) (1U << TCP_##name)
#define CLOSING_STATES (STATE(FIN_WAIT1) | STATE(LAST_ACK) | STATE(CLOSING))
#define OPEN_STATES                                                                                \
	(STATE(ESTABLISHED) | STATE(SYN_SENT) | STATE(CLOSE_WAIT) | STATE(FIN_WAIT2) |             \
	 CLOSING_STATES)

/* Beyond this, listing the sockets is cheaper than looking for one among the files. */
#define MAX_FILES_TRIED 256

struct listing {
	const struct sandbox *sandbox;
	struct table cgroups;              /* the sandbox's, by id */
	__u64 filter[SOCKETS_MAX_CGROUPS]; /* the same, if the kernel may leave out all others */
	size_t filter_count;
	struct table ends; /* the addresses and ports of its sockets in one namespace */
	connection_visitor *visit;
	void *context;
	int failure; /* the first error that may have left the list incomplete */
};

static const __u8 protocols[] = { IPPROTO_TCP, IPPROTO_UDP };

/* A socket's addresses and ports. For a listener, only the local port is set. */
struct socket_ends {
	struct endpoint local, remote;
};

static int note_cgroup(const char *path, void *cgroups)
{
	__u64 id;
	int result = cgroup_id(path, &id);

	if (id)
		table_put(cgroups, &id, sizeof(id), cgroups);
	return result;
}

static void note_failure(struct listing *listing, int result)
{
	listing->failure = listing->failure ?: result;
}

static bool belongs(const struct listing *listing, const struct socket_entry *entry)
{
	return entry->flow.sandbox == listing->sandbox->subject.id ||
	       table_get(&listing->cgroups, &entry->cgroup, sizeof(entry->cgroup));
}

static bool has_socket(const struct listing *listing, struct socket_ends end)
{
	return table_get(&listing->ends, &end, sizeof(end));
}

/* Infers the role of a socket that the hooks have not seen, in the way that they would. */
static enum role role_of(const struct listing *listing, const struct socket_entry *entry)
{
	enum role role = entry->flow.sandbox == listing->sandbox->subject.id
	                         ? entry->flow.admission.role
	                         : ROLE_UNKNOWN;

	if (has_socket(listing, (struct socket_ends){ entry->id.remote, entry->id.local }))
		return ROLE_OWN;
	if (role == ROLE_UNKNOWN &&
	    has_socket(listing, (struct socket_ends){ .local.port = entry->id.local.port }))
		return ROLE_INBOUND;
	return role;
}

struct connection connection_of(const struct netns_handle *netns, const struct socket_entry *entry,
                                enum role role)
{
	bool tcp = entry->id.protocol == IPPROTO_TCP;
	struct connection connection = { .socket = entry, .netns = netns, .role = role };
	bool asked = connection.role == ROLE_OUTBOUND;
	const struct endpoint *peer = asked ? &entry->flow.peer : &entry->id.remote;

	connection.question = (struct question){
		.address = peer->address,
		.service = SERVICE(tcp ? PROTO_TCP : PROTO_UDP, connection.role == ROLE_INBOUND
		                                                        ? entry->id.local.port
		                                                        : peer->port),
		.name = asked ? entry->flow.admission.name : 0,
		.check = asked ? entry->flow.admission.check : 0,
		.open = true,
		.steered = asked && entry->flow.admission.steered,
		.settled = !asked || !entry->flow.admission.checks,
	};
	return connection;
}

/* A UDP socket is listed without its flow, so it may have been connected just to learn a route, or
 * to answer a client. It counts as tentative, and keeps its learned address. */
static void visit_entry(const struct listing *listing, const struct netns_handle *netns,
                        const struct socket_entry *entry)
{
	enum role role =
		entry->id.protocol == IPPROTO_TCP ? role_of(listing, entry) : ROLE_TENTATIVE;
	struct connection connection = connection_of(netns, entry, role);

	listing->visit(&connection, listing->context);
}

/* A failure stops neither the other protocol's listing nor the other namespaces'. */
static void list_sockets(struct listing *listing, const struct netns_handle *netns, __u8 protocol,
                         __u32 states, struct socket_entry **entries, size_t *count)
{
	struct socket_query query = { protocol, states, listing->filter, listing->filter_count };

	if (netns->manager->kernel->sockets_can_list(protocol))
		note_failure(listing, netns->manager->kernel->sockets_list(netns->diag, &query,
		                                                           entries, count));
}

static int list_netns(struct netns_handle *netns, void *context)
{
	struct listing *listing = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0, kept = 0;

	list_sockets(listing, netns, IPPROTO_TCP, OPEN_STATES | STATE(LISTEN), &entries, &count);
	list_sockets(listing, netns, IPPROTO_UDP, STATE(ESTABLISHED), &entries, &count);
	for (size_t i = 0; i < count; i++) {
		struct socket_ends end = { entries[i].id.local, entries[i].id.remote };

		if (!belongs(listing, &entries[i]))
			continue;
		if (entries[i].state == TCP_LISTEN)
			end = (struct socket_ends){ .local.port = end.local.port };
		else
			entries[kept++] = entries[i];
		table_put(&listing->ends, &end, sizeof(end), listing);
	}
	for (size_t i = 0; i < kept; i++)
		visit_entry(listing, netns, &entries[i]);
	table_clear(&listing->ends, NULL);
	return 0;
}

static bool can_list_all(const struct kernel_ops *kernel)
{
	return kernel->sockets_can_list(IPPROTO_TCP) && kernel->sockets_can_list(IPPROTO_UDP);
}

/* Whether the file is a socket of a protocol that this kernel cannot list: 1, 0 or an error. */
static int read_unlisted(const struct kernel_ops *kernel, const struct process_file *file,
                         struct socket_entry *entry)
{
	int result = 0;

	for (size_t i = 0; !result && i < ARRAY_SIZE(protocols); i++)
		if (!kernel->sockets_can_list(protocols[i]))
			result = kernel->sockets_read_file(file, protocols[i], entry);
	return result;
}

/* Such a socket cannot be aborted either, but it must keep its learned address. */
static int visit_unlisted(const struct process_file *file, void *context)
{
	const struct listing *listing = context;
	struct socket_entry entry;
	int result = read_unlisted(kernel_of(listing->sandbox), file, &entry);

	if (result <= 0)
		return result;
	if (entry.id.remote.port) {
		struct connection connection = connection_of(NULL, &entry, ROLE_TENTATIVE);

		listing->visit(&connection, listing->context);
	}
	return 0;
}

static void visit_link_flow(const struct link_key *key, const struct link_flow *flow, void *context)
{
	const struct listing *listing = context;
	const struct admission *admission = &flow->admission;
	struct connection connection = {
		.key = key,
		.flow = flow,
		.role = admission->role,
		.question = { .address = key->remote,
		              .service =
		                      SERVICE(key->protocol == IPPROTO_TCP ? PROTO_TCP : PROTO_UDP,
		                              admission->role == ROLE_INBOUND ? key->guest_port
		                                                              : key->remote_port),
		              .name = admission->name,
		              .check = admission->check,
		              .open = true,
		              .steered = admission->steered,
		              .settled = !admission->checks },
	};

	listing->visit(&connection, listing->context);
}

static void note_cgroups(struct listing *listing)
{
	for (size_t i = 0; i < listing->sandbox->cgroup_count; i++)
		note_failure(listing, cgroup_each(listing->sandbox->cgroups[i].path, note_cgroup,
		                                  &listing->cgroups));
}

/* A filter saves listing all the host's sockets. It would miss those of a removed cgroup. */
static void make_filter(struct listing *listing)
{
	const struct sandbox *sandbox = listing->sandbox;

	if (listing->cgroups.count > SOCKETS_MAX_CGROUPS || listing->failure)
		return;
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (!table_get(&listing->cgroups, &sandbox->cgroups[i].id, sizeof(__u64)) ||
		    cgroup_has_dying_descendants(sandbox->cgroups[i].path) != 0)
			return;
	for (struct table_cursor cursor = { 0 }; table_next(&listing->cgroups, &cursor);)
		listing->filter[listing->filter_count++] = *(const __u64 *)cursor.key;
}

static void list_own_sockets(struct listing *listing)
{
	const struct sandbox *sandbox = listing->sandbox;

	note_cgroups(listing);
	make_filter(listing);
	note_failure(listing, netns_each(sandbox, list_netns, listing));
	if (!can_list_all(kernel_of(sandbox)))
		note_failure(listing, sandbox_each_file(sandbox, visit_unlisted, listing));
	table_clear(&listing->cgroups, NULL);
}

static int list(const struct sandbox *sandbox, bool sockets, connection_visitor *visit,
                void *context)
{
	struct listing listing = { .sandbox = sandbox, .visit = visit, .context = context };

	if (sockets && sandbox->cgroup_count)
		list_own_sockets(&listing);
	note_failure(&listing, link_flows_each(sandbox, visit_link_flow, &listing));
	return listing.failure;
}

int connections_each(const struct sandbox *sandbox, connection_visitor *visit, void *context)
{
	return list(sandbox, true, visit, context);
}

static int is_socket_or_last(const struct process_file *file, void *left)
{
	return text_starts_with(file->target, "socket:") || !--*(int *)left;
}

int connections_each_held(const struct sandbox *sandbox, connection_visitor *visit, void *context)
{
	int left = MAX_FILES_TRIED;

	return list(sandbox, sandbox_each_file(sandbox, is_socket_or_last, &left) != 0, visit,
	            context);
}

struct search {
	struct listing listing;
	const struct table *inodes;
	size_t count;
};

static int count_foreign(struct netns_handle *netns, void *context)
{
	struct search *search = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	list_sockets(&search->listing, netns, IPPROTO_TCP,
	             OPEN_STATES | STATE(LISTEN) | STATE(CLOSE), &entries, &count);
	list_sockets(&search->listing, netns, IPPROTO_UDP, STATE(ESTABLISHED) | STATE(CLOSE),
	             &entries, &count);
	for (size_t i = 0; i < count; i++)
		search->count +=
			table_get(search->inodes, &entries[i].inode, sizeof(entries[i].inode)) &&
			!belongs(&search->listing, &entries[i]);
	return 0;
}

int connections_count_foreign(const struct sandbox *sandbox, const struct table *inodes,
                              size_t *count)
{
	struct search search = { .listing.sandbox = sandbox, .inodes = inodes };

	note_cgroups(&search.listing);
	note_failure(&search.listing, netns_each(sandbox, count_foreign, &search));
	table_clear(&search.listing.cgroups, NULL);
	*count = search.count;
	return search.listing.failure;
}

int connections_may_be_foreign(const struct sandbox *sandbox, const struct process_file *file)
{
	struct socket_entry entry;
	int result = read_unlisted(kernel_of(sandbox), file, &entry);

	return result > 0 ? entry.flow.sandbox != sandbox->subject.id : result;
}

static int restore_file(const struct process_file *file, void *context)
{
	const struct sandbox *sandbox = context;

	return kernel_of(sandbox)->sockets_restore_resolver(file, sandbox->subject.id);
}

int connections_restore_resolvers(const struct sandbox *sandbox)
{
	return sandbox_each_file(sandbox, restore_file, (void *)sandbox);
}

static int has_closing(struct netns_handle *netns, void *context)
{
	const struct sandbox *sandbox = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;
	struct socket_query query = { .protocol = IPPROTO_TCP, .states = CLOSING_STATES };
	int result = kernel_of(sandbox)->sockets_list(netns->diag, &query, &entries, &count);

	for (size_t i = 0; i < count; i++)
		if (entries[i].flow.sandbox == sandbox->subject.id &&
		    !entries[i].flow.admission.refused)
			return true;
	return result;
}

bool connections_are_closing(const struct sandbox *sandbox)
{
	return sandbox->cgroup_count && kernel_of(sandbox)->sockets_can_list(IPPROTO_TCP) &&
	       netns_each(sandbox, has_closing, (void *)sandbox) != 0;
}
