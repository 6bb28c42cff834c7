/* An orphan is a sandbox whose hooks are still attached, but which no daemon can take over: its
 * record is unreadable, or its maps were lost with bpffs. It stays closed until an attach takes its
 * targets over, or it is detached. */
#pragma once

#include "sandbox/targets/netns_handles.h"

#define OWN_NETNS "/proc/self/ns/net"

struct orphan_link {
	struct device device;
	char *netns; /* a path that led to its network namespace */
	ino_t inode; /* of that namespace */
	struct link_hooks hooks;
};

struct orphan {
	struct subject subject;
	__u32 epoch;                     /* in the name of its record */
	json_t *started;                 /* or NULL */
	struct link_hooks recorded_link; /* one that exists, even if it is not found; or zeros */
	struct cgroup_target *cgroups;
	size_t cgroup_count;
	struct orphan_link *links;
	size_t link_count;
};

static inline struct orphan *orphan_by_id(const struct table *orphans, __u32 id)
{
	return table_get(orphans, &id, sizeof(id));
}

/* Frees its slot and its record too. */
void orphan_erase(struct sandbox_manager *manager, struct orphan *orphan);

/* Frees only memory. */
void orphans_clear(struct sandbox_manager *manager);

/* The orphan with a cgroup at, above or below that path, or NULL. */
const struct orphan *orphan_overlapping(const struct sandbox_manager *manager, const char *path);

/* Whether a new sandbox may replace the hooks on that cgroup or device: 1, 0 or a negative errno.
 */
int orphans_have_cgroup(const struct sandbox_manager *manager, const char *path);
int orphans_have_link(const struct netns_handle *netns, int device);

/* Takes the sandbox's targets from the orphans, now that its hooks have replaced theirs. */
void orphans_hand_over(const struct sandbox *sandbox);
