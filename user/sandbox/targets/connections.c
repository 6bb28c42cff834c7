#include "sandbox/targets/connections.h"

#include <netinet/tcp.h>

#include "sandbox/targets/link_flows.h"
#include "sandbox/targets/netns_handles.h"
#include "util/cgroup.h"
#include "util/net.h"

#define STATE(name) (1U << TCP_##name)
#define CLOSING_STATES (STATE(FIN_WAIT1) | STATE(LAST_ACK) | STATE(CLOSING))
#define OPEN_STATES                                                                                \
	(STATE(ESTABLISHED) | STATE(SYN_SENT) | STATE(CLOSE_WAIT) | STATE(FIN_WAIT2) |             \
	 CLOSING_STATES)

struct survey {
	const struct sandbox *sandbox;
	struct table cgroups; /* its own, by id */
	struct table ends;    /* of its sockets in one namespace */
	void (*visit)(const struct connection *connection, void *context);
	void *context;
	int failure; /* of a listing that this kernel should be able to give */
};

static const __u8 protocols[] = { IPPROTO_TCP, IPPROTO_UDP };

/* A listener is known by its port alone. */
struct end {
	struct endpoint local, remote;
};

static int note_cgroup(const char *path, void *cgroups)
{
	__u64 id = cgroup_id(path);

	if (id)
		table_put(cgroups, &id, sizeof(id), cgroups);
	return 0;
}

static bool belongs(const struct survey *survey, const struct socket_entry *entry)
{
	return entry->flow.sandbox == survey->sandbox->subject.id ||
	       table_get(&survey->cgroups, &entry->cgroup, sizeof(entry->cgroup));
}

static bool has_end(const struct survey *survey, struct end end)
{
	return table_get(&survey->ends, &end, sizeof(end));
}

/* Infers, as the hooks do, what a socket that they have not seen is for. */
static enum role role_of(const struct survey *survey, const struct socket_entry *entry)
{
	enum role role = entry->flow.sandbox == survey->sandbox->subject.id
	                         ? entry->flow.admission.role
	                         : ROLE_UNKNOWN;

	if (has_end(survey, (struct end){ entry->id.remote, entry->id.local }))
		return ROLE_OWN;
	if (role == ROLE_UNKNOWN &&
	    has_end(survey, (struct end){ .local.port = entry->id.local.port }))
		return ROLE_INBOUND;
	return role;
}

struct connection connection_of(int diag, const struct socket_entry *entry, enum role role)
{
	bool tcp = entry->id.protocol == IPPROTO_TCP;
	struct connection connection = { .socket = entry, .diag = diag, .role = role };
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
	};
	return connection;
}

/* A UDP socket is listed without its flow, so it may have been connected just to learn a route, or
 * to answer a caller. It counts as tentative, and keeps its learned address. */
static void visit_entry(const struct survey *survey, int diag, const struct socket_entry *entry)
{
	enum role role =
		entry->id.protocol == IPPROTO_TCP ? role_of(survey, entry) : ROLE_TENTATIVE;
	struct connection connection = connection_of(diag, entry, role);

	survey->visit(&connection, survey->context);
}

/* A failure stops neither the other protocol's listing nor the other namespaces'. */
static void list_sockets(struct survey *survey, const struct netns_handle *netns, __u8 protocol,
                         __u32 states, struct socket_entry **entries, size_t *count)
{
	if (netns->manager->kernel->sockets_can_list(protocol))
		survey->failure = netns->manager->kernel->sockets_list(netns->diag, protocol,
		                                                       states, entries, count)
		                          ?: survey->failure;
}

static int survey_netns(struct netns_handle *netns, void *context)
{
	struct survey *survey = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0, kept = 0;

	list_sockets(survey, netns, IPPROTO_TCP, OPEN_STATES | STATE(LISTEN), &entries, &count);
	list_sockets(survey, netns, IPPROTO_UDP, STATE(ESTABLISHED), &entries, &count);
	for (size_t i = 0; i < count; i++) {
		struct end end = { entries[i].id.local, entries[i].id.remote };

		if (!belongs(survey, &entries[i]))
			continue;
		if (entries[i].state == TCP_LISTEN)
			end = (struct end){ .local.port = end.local.port };
		else
			entries[kept++] = entries[i];
		table_put(&survey->ends, &end, sizeof(end), survey);
	}
	for (size_t i = 0; i < kept; i++)
		visit_entry(survey, netns->diag, &entries[i]);
	table_clear(&survey->ends, NULL);
	return 0;
}

static bool can_list_all(const struct kernel_ops *kernel)
{
	return kernel->sockets_can_list(IPPROTO_TCP) && kernel->sockets_can_list(IPPROTO_UDP);
}

/* True if the file is a socket of a protocol that this kernel cannot list. */
static bool read_unlisted(const struct kernel_ops *kernel, const struct process_file *file,
                          struct socket_entry *entry)
{
	for (size_t i = 0; i < ARRAY_SIZE(protocols); i++)
		if (!kernel->sockets_can_list(protocols[i]) &&
		    kernel->sockets_read_file(file, protocols[i], entry))
			return true;
	return false;
}

/* Such a socket cannot be aborted either, but it must keep its learned address. */
static void visit_unlisted(const struct process_file *file, void *context)
{
	const struct survey *survey = context;
	struct socket_entry entry;

	if (!read_unlisted(kernel_of(survey->sandbox), file, &entry) || !entry.id.remote.port)
		return;

	struct connection connection = connection_of(-1, &entry, ROLE_TENTATIVE);

	survey->visit(&connection, survey->context);
}

static void visit_link_flow(const struct link_key *key, const struct link_flow *flow, void *context)
{
	const struct survey *survey = context;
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
		              .open = true },
	};

	survey->visit(&connection, survey->context);
}

static void note_cgroups(struct survey *survey)
{
	for (size_t i = 0; i < survey->sandbox->cgroup_count; i++)
		cgroup_each(survey->sandbox->cgroups[i].path, note_cgroup, &survey->cgroups);
}

int connections_each(const struct sandbox *sandbox,
                     void (*visit)(const struct connection *connection, void *context),
                     void *context)
{
	struct survey survey = { .sandbox = sandbox, .visit = visit, .context = context };

	note_cgroups(&survey);
	if (sandbox->cgroup_count)
		netns_each(sandbox, survey_netns, &survey);
	if (!can_list_all(kernel_of(sandbox)))
		sandbox_each_file(sandbox, visit_unlisted, &survey);
	link_flows_each(sandbox, visit_link_flow, &survey);
	table_clear(&survey.cgroups, NULL);
	return survey.failure;
}

struct search {
	struct survey survey;
	const struct table *inodes;
	size_t count;
};

static int count_foreign(struct netns_handle *netns, void *context)
{
	struct search *search = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	list_sockets(&search->survey, netns, IPPROTO_TCP,
	             OPEN_STATES | STATE(LISTEN) | STATE(CLOSE), &entries, &count);
	list_sockets(&search->survey, netns, IPPROTO_UDP, STATE(ESTABLISHED) | STATE(CLOSE),
	             &entries, &count);
	for (size_t i = 0; i < count; i++)
		search->count +=
			table_get(search->inodes, &entries[i].inode, sizeof(entries[i].inode)) &&
			!belongs(&search->survey, &entries[i]);
	return 0;
}

int connections_count_foreign(const struct sandbox *sandbox, const struct table *inodes,
                              size_t *count)
{
	struct search search = { .survey.sandbox = sandbox, .inodes = inodes };

	note_cgroups(&search.survey);
	netns_each(sandbox, count_foreign, &search);
	table_clear(&search.survey.cgroups, NULL);
	*count = search.count;
	return search.survey.failure;
}

bool connections_may_be_foreign(const struct sandbox *sandbox, const struct process_file *file)
{
	struct socket_entry entry;

	return read_unlisted(kernel_of(sandbox), file, &entry) &&
	       entry.flow.sandbox != sandbox->subject.id;
}

static void restore_file(const struct process_file *file, void *context)
{
	const struct sandbox *sandbox = context;

	kernel_of(sandbox)->sockets_restore_resolver(file, sandbox->subject.id);
}

void connections_restore_resolvers(const struct sandbox *sandbox)
{
	sandbox_each_file(sandbox, restore_file, (void *)sandbox);
}

static int has_closing(struct netns_handle *netns, void *context)
{
	const struct sandbox *sandbox = context;
	AUTO_FREE struct socket_entry *entries = NULL;
	size_t count = 0;

	kernel_of(sandbox)->sockets_list(netns->diag, IPPROTO_TCP, CLOSING_STATES, &entries,
	                                 &count);
	for (size_t i = 0; i < count; i++)
		if (entries[i].flow.sandbox == sandbox->subject.id &&
		    !entries[i].flow.admission.refused)
			return true;
	return false;
}

bool connections_are_closing(const struct sandbox *sandbox)
{
	return sandbox->cgroup_count && netns_each(sandbox, has_closing, (void *)sandbox);
}
