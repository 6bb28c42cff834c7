/* The sandboxes of one daemon. This is the only header of user/sandbox/ that other folders include,
 * and only user/sandbox/ changes what the kernel enforces.
 *
 * All calls are for the event loop's thread. A `struct sandbox *` is valid until the loop next
 * runs, or until the sandbox is ended; to find a sandbox again later, keep its id. */
#pragma once

#include <event2/event.h>
#include <sys/types.h>

#include "events/event.h"
#include "policy/query.h"

struct sandbox_manager;
struct sandbox;

/* The manager */

/* What the manager is given to work with. */
struct sandbox_environment {
	struct event_base *loop;
	const struct kernel_ops *kernel;
	const struct dns_backend *dns;
	const struct gateway_backend *gateway;
	__u64 (*now)(void); /* the clock of the BPF programs */
	const char *state_folder;
	__u64 min_ttl;         /* a learned address stays usable at least this long */
	__u64 ask_wait;        /* how long a request waits for a person; zero for a minute */
	__u64 usage_interval;  /* between a destination's `allow` events; zero for a minute */
	const char *ca;        /* the path of a CA to use, or NULL for the host's own */
	const char *own_ca;    /* the folder for that one; NULL puts it into the state folder */
	json_t *default_proxy; /* { "url", "auth_file" }, or NULL. It outlives the manager. */
};

/* Adopts the sandboxes that an earlier daemon left. After a failure there is nothing to stop. */
int sandbox_manager_start(const struct sandbox_environment *environment,
                          struct sandbox_manager **out, struct error *error);

/* DNS over TCP cannot be handed to the next daemon, so a graceful stop first calls drain() once,
 * and runs the loop until those connections have been answered. All else goes on meanwhile. */
void sandbox_manager_drain(struct sandbox_manager *manager);
bool sandbox_manager_is_drained(struct sandbox_manager *manager);

/* The sandboxes stay guarded, for the next daemon to adopt. It also answers their open queries. */
void sandbox_manager_stop(struct sandbox_manager *manager);

/* The periodic work, to be called every SANDBOX_TICK. A repeated event is logged within two. */
#define SANDBOX_TICK (SECOND * 2 / 5)
void sandbox_manager_tick(struct sandbox_manager *manager);

size_t sandbox_count(const struct sandbox_manager *manager);

/* Counts the sandboxes that are guarded but could not be adopted. The second counts only those
 * that wait for room in the state folder. */
size_t sandbox_count_unadopted(const struct sandbox_manager *manager);
size_t sandbox_count_postponed(const struct sandbox_manager *manager);

/* What is wrong with the daemon as a whole, in sentences. */
json_t *sandbox_manager_problems(const struct sandbox_manager *manager);

/* What sandboxes must trust, as PEM that belongs to the manager. Makes the CA if there is none. */
int sandbox_manager_ca(struct sandbox_manager *manager, const char **certificates,
                       struct error *error);

/* Looking at sandboxes */

struct sandbox *sandbox_by_id(const struct sandbox_manager *manager, __u32 id);

/* By name or id, as a person would give it. */
struct sandbox *sandbox_find(const struct sandbox_manager *manager, const char *name);

const struct subject *sandbox_subject(const struct sandbox *sandbox);
const json_t *sandbox_attach_event(const struct sandbox *sandbox);

/* Sandboxes have positions, in the order of their start. A sandbox keeps its position for life,
 * also under the next daemon. sandbox_next() gives the first sandbox after `*position`, or NULL,
 * and moves `*position` to it. Zero is before the first. */
struct sandbox *sandbox_next(struct sandbox_manager *manager, __u64 *position);
__u64 sandbox_last_position(struct sandbox_manager *manager);

/* As the API shows them. The status adds the rules, learned addresses and gaps to the summary. */
json_t *sandbox_summary(const struct sandbox *sandbox);
json_t *sandbox_status(struct sandbox *sandbox, pid_t caller);
json_t *sandbox_explain(const struct sandbox *sandbox, struct query *query);

/* Making, changing and ending them */

/* The process at the other end of an API connection. */
struct api_peer {
	pid_t pid;
	uid_t uid;
};

/* Receives the outcome of a request, and takes over the reply, which is NULL after a failure. */
typedef void sandbox_done(int result, json_t *reply, const struct error *error, void *context);

/* What it points to must last until `done` is called. */
struct sandbox_spec {
	json_t *targets;  /* NULL: make a cgroup below the caller's, for it to start a command in */
	json_t *source;   /* of the policy; NULL for an empty one */
	const char *like; /* instead: the sandbox whose policy and learned addresses it gets */
	const char *name; /* or NULL */
	json_t *labels;   /* or NULL */
	json_t *engine;   /* what a container engine says of names, or NULL */
	json_t *keep;     /* its containers' folders, for util/kept.h; or NULL */
	json_t *job;      /* for a CI job: {"gaps": [SENTENCE]}; or NULL */
	json_t *command;  /* of a `run`, for people: a list of words, or NULL */
	json_t *user;     /* likewise: a string, or NULL */
	json_t *guard;    /* of a `run`, from file_guard_to_json(); or NULL */
	json_t *digests;  /* from sandbox_digest_request(), if the request may be repeated */
	json_t *secrets;  /* {NAME: value}, or NULL */
	json_t *placeholders; /* {NAME: placeholder} that the caller has chosen, or NULL */
	json_t *read_as; /* {"uid", "gid", "groups"} for secrets' files; NULL: the model's, or root
	                  */
	bool watch;      /* reload when a policy file changes */
	bool fresh;      /* the workload has not started yet */
	__u64 timeout;   /* or zero */
	struct api_peer caller;
};

/* The kernel enforces before `done` gets the summary. After a failure nothing is left. */
void sandbox_create(struct sandbox_manager *manager, const struct sandbox_spec *spec,
                    sandbox_done *done, void *context);

/* A digest of each key of a request but "secrets" and "keep". Any thread may call this. */
json_t *sandbox_digest_request(json_t *request);

/* Returns 0 if a request with these digests made the sandbox, and it still guards those targets.
 * Otherwise the result is -EEXIST, or -ESTALE if it has no target left. */
int sandbox_check_repeat(const struct sandbox *sandbox, const struct sandbox_spec *spec,
                         struct error *error);

enum change_kind {
	CHANGE_RELOAD,
	CHANGE_GRANT,
	CHANGE_REVOKE,
};

struct change_request {
	enum change_kind kind;
	json_t *files;     /* of a reload: a source whose files replace the sandbox's; or NULL */
	bool whole;        /* that source replaces all of the sandbox's, not only the files */
	json_t *secrets;   /* of a reload: {NAME: value} for new and replaced values; or NULL */
	json_t *read_as;   /* of a reload: other rights for secrets' files; or NULL */
	struct rule grant; /* of a grant, a revoke or an approval */
	bool approves;  /* it answers requests. A reload then first saves `grant` in the policy file
	                 */
	__u64 duration; /* of a grant */
	const struct api_peer *caller; /* NULL if the daemon changes it by itself */
	bool quiet_if_unchanged;
	sandbox_done *done; /* gets a report of what changed; may be NULL */
	void *context;
};

/* Takes over the JSON and the grant. A sandbox's changes are applied in the order given. */
void sandbox_change(struct sandbox *sandbox, const struct change_request *request);
void sandbox_reload_all(struct sandbox_manager *manager);

/* Returns a report. Lifting a lockdown also clears a deadline that has passed. */
json_t *sandbox_lockdown(struct sandbox *sandbox, bool on, const struct api_peer *caller);

/* Adds the host's devices that `links` names and the cgroups of `pids`, each of which may be NULL,
 * and looks for new taps and veths now. Gives the summary with its gaps as warnings. */
int sandbox_scan(struct sandbox *sandbox, const json_t *links, const json_t *pids,
                 const struct api_peer *caller, json_t **summary, struct error *error);

/* Takes the hooks off. `done` is called once all the sandbox's events are published, or with
 * -ECANCELED if the manager stops first. */
void sandbox_detach(struct sandbox *sandbox, const struct api_peer *caller, sandbox_done *done,
                    void *context);

/* Ask mode */

/* The requests that wait, oldest first, of the sandboxes with those labels. `only` and the selector
 * may be NULL. */
json_t *sandbox_list_pending(const struct sandbox_manager *manager, const struct sandbox *only,
                             const json_t *selector);

/* Fails with -EPERM if the caller is one of the sandbox's own processes. */
int sandbox_check_answerer(const struct sandbox *sandbox, const struct api_peer *caller,
                           struct error *error);

/* Fails the requests that the entry covers, now and from now on. */
int sandbox_refuse(struct sandbox *sandbox, const char *entry, const struct api_peer *caller,
                   json_t **report, struct error *error);

/* Orphans: sandboxes whose hooks are attached, but which no daemon can take over. sandbox_create()
 * takes their targets over, with no moment in which those are open. */

#define ORPHAN_PROBLEM                                                                             \
	"it is orphaned, so it has no look-ups and allows no more than before; attach its "        \
	"targets again, or detach it"

/* These three first forget the targets that are gone, and an orphan that has none left. */
size_t sandbox_count_orphans(struct sandbox_manager *manager);
struct orphan *sandbox_find_orphan(struct sandbox_manager *manager, const char *name);

/* The summaries of those whose id is above `position`, by id. An id is lower than any position of
 * sandbox_next(), so one cursor goes through the orphans and then the sandboxes. */
json_t *sandbox_list_orphans(struct sandbox_manager *manager, __u64 position);

json_t *sandbox_orphan_summary(const struct orphan *orphan);

/* After a failure it stays an orphan, and this may be repeated. */
int sandbox_detach_orphan(struct sandbox_manager *manager, struct orphan *orphan,
                          const struct api_peer *caller, json_t **reply, struct error *error);

/* Metrics */

#define SANDBOX_MAX_BINDINGS 4096

/* A binding takes up to two entries, and a reload needs room for one sandbox's bindings twice. */
#define SANDBOX_MAX_ALL_BINDINGS (MAX_LEARNED / 2 - 2 * SANDBOX_MAX_BINDINGS)

#define LATENCY_BUCKETS 8

/* The upper bound of a bucket: 100 µs, and then each five times the one before. */
static inline __u64 latency_bound(int bucket)
{
	__u64 bound = SECOND / 10000;

	while (bucket--)
		bound *= 5;
	return bound;
}

/* Counts since the manager started. */
struct sandbox_statistics {
	__u64 verdicts[OUTCOME_COUNT][REASON_COUNT];
	__u64 lost, lookups_dropped, lookups_failed, evicted, resolver_restarts;
	__u64 reloads[2]; /* that worked, and that failed */
	__u64 latencies[LATENCY_BUCKETS + 1], latency_sum;
};

const struct sandbox_statistics *sandbox_statistics(const struct sandbox_manager *manager);

struct sandbox_usage {
	size_t bindings; /* pairs of a name and an address that it has learned */
	__u64 sent;
	__u64 denied, would_deny; /* logged or lost, since the sandbox began */
};

struct sandbox_usage sandbox_usage(const struct sandbox *sandbox);
