/* A sandbox, and the register of them. Only user/sandbox/ changes what the kernel enforces. */
#pragma once

#include <event2/event.h>
#include <net/if.h>

#include "events/event.h"
#include "kernel/link_hooks.h"
#include "sandbox/tables/rules.h"
#include "util/process.h"
#include "util/table.h"

struct cgroup_target {
	char *path;
	__u64 id;
};

struct link_target {
	__u32 id;
	char name[IF_NAMESIZE];
	int index;
	bool tap;
	bool preexisting; /* its guest was running already */
	bool found;       /* by Postern, so it does not keep the sandbox going */
	__u64 cookie;     /* of its network namespace */
	ino_t inode;      /* the same */
	char *path;       /* the same, or NULL */
	struct link_hooks hooks;
};

/* The `run` that a sandbox was made for. Its cgroup is Postern's, and goes when the runner does. */
struct runner {
	pid_t pid;     /* zero if there is none */
	__u64 started; /* tells it from a later process with the same pid */
	struct event *gone;
};

/* Where a container engine answers for its own names. */
struct engine_resolver {
	struct upstream upstream; /* the port is zero if there is none */
	__u64 site;               /* zero for the daemon's own */
	__u64 found;              /* when */
};

/* What is kept of the searches for the network namespace of a request. */
struct site_searches {
	__u64 socket, site; /* the cookies of the last find */
	__u64 next;         /* none may start before */
};

/* Who asks for something through the API. */
struct api_peer {
	pid_t pid;
	uid_t uid;
};

struct sandbox {
	struct subject subject;
	__u32 index; /* of its slot */
	struct slot *slot;
	struct notes *notes;
	json_t *source;       /* of its policy */
	json_t *attach_event; /* also tells when it was made, and by whom */
	struct rules *rules;
	struct bindings *bindings;
	struct ledger *ledger;
	struct cgroup_target *cgroups;
	size_t cgroup_count;
	struct link_target *links;
	size_t link_count;
	struct table sealed; /* the inodes of the network namespaces that nothing leaves unseen */
	char *unseen;        /* why some link could not be covered, or NULL */
	bool rescan_due;
	struct engine_resolver resolver;
	json_t *engine; /* what its container engine says of names, or NULL */
	struct site_searches searches;
	struct runner runner;
	bool partial; /* it held a way around the hooks when that was last looked into */
	bool watched;
	__u64 files_seen;       /* their signature at the last poll */
	struct change *changes; /* the first is being compiled */
	struct event *alarm;
	__u64 deserted;        /* when its last target was seen to be gone, or zero */
	struct ending *ending; /* once it has begun to end */
};

/* The loop on which all of this module runs. */
extern struct event_base *sandbox_loop;

/* By id. */
const struct table *sandboxes(void);

struct sandbox *sandbox_by_id(__u32 id);

/* By name or id, as a person would give it. */
struct sandbox *sandbox_find(const char *name);

/* Registers a sandbox that enforces nothing yet. `name` may be NULL. */
int sandbox_new(const char *name, struct sandbox **sandbox, struct error *error);

/* Registers one that a slot holds already. */
struct sandbox *sandbox_in_slot(__u32 index, const char *name);

/* Forgets it, and leaves the kernel as it is. */
void sandbox_free(struct sandbox *sandbox);

/* Counts the sandboxes in the kernel, whether or not this daemon knows them. */
size_t sandbox_slots_in_use(void);

__u32 sandbox_next_epoch(void);

/* Visits the threads of all its cgroups, like cgroup_each_thread(). */
int sandbox_each_thread(const struct sandbox *sandbox, int (*visit)(pid_t thread, void *context),
                        void *context);

/* Visits the open files of all its processes. */
void sandbox_each_file(const struct sandbox *sandbox,
                       void (*visit)(const struct process_file *file, void *context),
                       void *context);

/* A process is in it, or a guest may be behind one of its links. */
bool sandbox_is_populated(const struct sandbox *sandbox);

/* The cgroup with that id is one of its own, or lies below one. */
bool sandbox_has_cgroup(const struct sandbox *sandbox, __u64 id);
