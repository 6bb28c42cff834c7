/* What the layers of user/sandbox/ know of a sandbox and of their manager, and the registry that
 * finds a sandbox by its id or name. */
#pragma once

#include <net/if.h>

#include "sandbox/core/listing.h"
#include "sandbox/sandbox.h"
#include "sandbox/tables/bindings.h"
#include "sandbox/tables/rules.h"
#include "util/throttle.h"

/* Queues of sandboxes: see core/worklist.h. */
enum worklist {
	/* These are worked off in turns, as soon as the loop has time. */
	DUE_RESCAN,       /* its devices have changed */
	DUE_TAP_SEARCH,   /* it may hold a tap that has appeared */
	DUE_TARGET_CHECK, /* its targets may be gone */
	DUE_HOSTS_CHECK,  /* the hosts file or the search list has changed */
	DUE_FILES_CHECK,  /* a file that it watches has changed */
	DUE_RELOAD,       /* the daemon has had SIGHUP */
	DUE_FLUSH,        /* it has repeats or losses to log, or connections to cut */
	DUE_SWEEP,        /* it is its turn for what no event announces */
	DUE_LISTS,

	/* Each tick moves sandboxes from these to the lists above. */
	WAITING_TARGET_CHECK = DUE_LISTS,
	WAITING_FLUSH,
	WAITING_SWEEP,

	NEWEST_FIRST, /* all that enforce */
	WORKLISTS,
};

struct sandbox_manager {
	struct event_base *loop;
	const struct kernel_ops *kernel;
	__u64 (*now)(void);
	struct policy_tables tables;
	struct table by_id, by_name;
	struct sandbox_listing by_start;
	struct table unadopted; /* a `struct unadopted` for each id */
	struct table orphans;   /* a `struct orphan` for each id */
	bool leftovers; /* of unadopted sandboxes, to be swept once the last of those is gone */
	__u32 next_slot;
	TAILQ_HEAD(, sandbox) worklists[WORKLISTS];
	struct task *worklist_task;
	__u32 hurried_sweeps; /* this many sweeps come at the faster rate */
	struct sandbox_statistics statistics;
	struct search_list search; /* the host's */
	json_t *default_proxy;     /* see `struct sandbox_environment` */

	/* Each of these belongs to the layer that defines it. */
	struct tally_reader *tallies;
	struct usage *usage;
	struct netns_table *namespaces;
	struct table link_holders;   /* the sandbox for each device */
	struct table unclaimed_taps; /* by index, in the daemon's namespace */
	struct link_flows_cleaner *flows_cleaner;
	struct presence *presence;
	struct lookups *lookups;
	struct proxies *proxies;
	struct requests *requests;
	struct trust *trust;
	struct link_steering *link_steering;
	struct gateway_state *gateway;
	struct ask_queue *ask_queue;

	/* Takes over a connection that the hooks have steered to the gateway. */
	void (*on_steered)(struct sandbox_manager *manager, const struct steered *steered,
	                   bool in_own_netns, int fd);
	struct watches *watches;
	struct upkeep *upkeep;
};

/* An earlier daemon's sandbox that holds a slot and stays guarded, but is not in the registry. */
struct unadopted {
	__u32 index;
	bool postponed; /* it waits for room in the state folder */
};

struct cgroup_target {
	char *path;
	__u64 id;
	int watch; /* the inotify watch on its parent, or zero */
};

struct link_target {
	__u32 id;
	char name[IF_NAMESIZE];
	int index;
	bool tap;
	bool preexisting; /* its guest was running before the attach */
	bool found; /* by discovery, not named as a target, so it does not keep the sandbox alive */
	__u64 cookie; /* of its network namespace */
	ino_t inode;  /* of its network namespace */
	char *path;   /* of its network namespace, or NULL */
	struct link_hooks hooks;
};

/* The `postern run` that a sandbox was made for. The daemon makes the cgroup of such a sandbox, and
 * removes it when that process ends. */
struct run_process {
	pid_t pid;          /* zero if there is none */
	__u64 started;      /* tells it from a later process with the same pid */
	struct event *gone; /* on its pidfd; or a timer, while that cannot be opened */
};

/* The DNS server at which a container engine answers for its own names. */
struct engine_resolver {
	struct upstream upstream; /* the port is zero if there is none */
	__u64 netns;              /* the cookie; zero for the daemon's own namespace */
	bool unknown;             /* the search for it failed */
	__u64 valid_until;
};

/* The servers of a pod's latest look-up. Resolver libraries take no more than three. */
#define POD_MAX_SERVERS 3
struct pod_servers {
	struct upstream cluster[POD_MAX_SERVERS], chosen[POD_MAX_SERVERS];
	__u64 reported_at; /* when one of its own was last logged as denied */
};

/* Searches for the network namespace of a socket: the last result, and the rate limit. */
struct netns_searches {
	__u64 socket, netns; /* their cookies */
	struct throttle throttle;
};

/* The bounds at which a sandbox's load is shed: see audit/overload.h. */
enum overload {
	OVERLOAD_EVENTS,
	OVERLOAD_LOOKUPS,
	OVERLOAD_FLOWS,
	OVERLOAD_DATAGRAM_FLOWS,
	OVERLOAD_BINDINGS,
	OVERLOAD_BINDINGS_IN_USE,
	OVERLOAD_NAMESPACES,
	OVERLOAD_GATEWAY,
	OVERLOAD_ASKS,
	OVERLOADS,
};

struct overloads {
	__u64 happened[OVERLOADS], logged[OVERLOADS]; /* when each last was */
	__u64 evicted;                                /* bindings */
};

struct sandbox {
	struct sandbox_manager *manager;
	struct subject subject;
	__u32 index;           /* of its slot and its notes */
	__u32 secrets_version; /* in the keys of its secrets in the map, or zero */
	struct slot *slot;
	struct notes *notes;
	json_t *attach_event; /* the only record of when it was made, and by whom */
	TAILQ_ENTRY(sandbox) places[WORKLISTS];
	json_t *digests; /* of the request that made it, if that may be repeated */

	/* Its policy */
	json_t *source;
	struct rules *rules;
	struct bindings *bindings;
	json_t *guard; /* the runner's, for file_guard_borrow(); or NULL */
	bool watched;
	__u64 files_tried; /* the signature of the files whose reload is pending or has failed */
	struct watch *watch;
	__u64 next_cleaning;    /* of its expired bindings */
	struct change *changes; /* a queue, whose first is being compiled */

	json_t *keep; /* its containers' folders, or NULL: see keep.h */

	/* Its secrets: see gateway/secrets.h */
	struct secret_set *secrets; /* or NULL */
	json_t *read_as;            /* the rights with which their files are read */

	/* What it guards */
	struct cgroup_target *cgroups;
	size_t cgroup_count;
	struct link_target *links;
	size_t link_count;
	struct run_process runner;
	json_t *job;         /* of a CI job: { "gaps": [SENTENCE] }; or NULL */
	bool has_local_nets; /* it may have entries in that map */
	json_t *command,
		*user; /* as the runner gave them, or NULL. Never logged: see docs/api.md */
	struct netns_searches searches;
	struct table namespaces; /* the handles that it uses, by cookie */
	struct throttle rescans;
	__u64 poll_targets_until;
	bool mending;              /* while it is made: it replaces an orphan's hooks */
	bool links_unrecorded;     /* the record lacks a link, because writing it failed */
	struct event *retry_timer; /* for another rescan, after a failed one */
	__u8 rescan_failures;      /* in a row */
	__u8 cut_failures;         /* in a row */

	/* Its coverage */
	struct table covered_netns; /* the inodes of namespaces whose every device is guarded */
	char *discovery_gap;        /* why some link could not be guarded, or NULL */
	json_t *gaps;               /* by kind: the sentences that the last check found, or NULL */
	json_t *logged_gaps;        /* the same, of those that this daemon has logged */
	bool coverage_stale; /* `partial` rests on what may pass, so the next rescan checks again */
	bool partial;        /* the last check found a way around the hooks */

	bool used_gateway, flushed_gateway; /* see gateway/gateway.h */
	struct asks *asks;                  /* see gateway/asks.h; or NULL */
	struct table resolutions;           /* see gateway/held.h */

	/* Its container engine's names */
	json_t *engine; /* or NULL */
	struct engine_resolver resolver;
	struct pod_servers pod_servers;

	__u64 shortened_at; /* when it was last told of an answer with too many records */

	struct event_builder *events;
	struct overloads overloads;
	struct event *expiry_timer;
	__u64 targets_gone_at; /* or zero */
	struct ending *ending; /* once it has begun to end */
};

static inline const struct kernel_ops *kernel_of(const struct sandbox *sandbox)
{
	return sandbox->manager->kernel;
}

static inline __u64 sandbox_now(const struct sandbox *sandbox)
{
	return sandbox->manager->now();
}

/* Gives back what count_unaccepted() in the hooks took. The sandbox may be NULL. */
static inline void sandbox_count_accepted(const struct sandbox *sandbox)
{
	if (sandbox)
		__atomic_sub_fetch(&sandbox->slot->dns_connections, 1, __ATOMIC_RELAXED);
}

static inline bool sandbox_is_pod(const struct sandbox *sandbox)
{
	return json_object_get(sandbox->engine, "cluster");
}

/* Takes a free slot for a sandbox that enforces nothing yet. `name` may be NULL. */
int registry_add(struct sandbox_manager *manager, const char *name, struct sandbox **sandbox,
                 struct error *error);

/* Registers the sandbox that a slot holds already. */
struct sandbox *registry_add_existing(struct sandbox_manager *manager, __u32 index,
                                      const char *name);

/* Frees the sandbox with its bindings, and drops its rules. Its slot and hooks stay as they are. */
void registry_remove(struct sandbox *sandbox);

/* What to load for a source: that, with the daemon's default proxy. The record keeps the source
 * without it, so that a reload under the next daemon gets that daemon's. */
json_t *sandbox_source_to_load(const struct sandbox_manager *manager, json_t *source);

/* Its container engine's search domains, then the host's. A pod has its cluster's, the host's and
 * then its own. The caller clears the list. */
struct search_list sandbox_search_list(const struct sandbox *sandbox);

/* Visits the threads of all the sandbox's cgroups. See util/walk.h for the results. */
int sandbox_each_thread(const struct sandbox *sandbox, int (*visit)(pid_t thread, void *context),
                        void *context);

/* The same for the open files of its processes. */
int sandbox_each_file(const struct sandbox *sandbox,
                      int (*visit)(const struct process_file *file, void *context), void *context);

/* A process may be in the sandbox, or a guest behind one of its links. True if unknown. */
bool sandbox_is_populated(const struct sandbox *sandbox);
