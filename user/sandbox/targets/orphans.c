#include "sandbox/targets/orphans.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "events/event_bus.h"
#include "sandbox/tables/store.h"
#include "util/cgroup.h"
#include "util/text.h"

#define KILL_POLLS 500
#define KILL_POLL_US 1000

static void orphan_free(void *value)
{
	struct orphan *orphan = value;

	while (orphan->cgroup_count)
		free(orphan->cgroups[--orphan->cgroup_count].path);
	while (orphan->link_count)
		free(orphan->links[--orphan->link_count].netns);
	free(orphan->cgroups);
	free(orphan->links);
	free(orphan->subject.name);
	json_decref(orphan->subject.labels);
	json_decref(orphan->started);
	free(orphan);
}

void orphans_clear(struct sandbox_manager *manager)
{
	table_clear(&manager->orphans, orphan_free);
}

struct secrets_owner {
	const struct kernel_ops *kernel;
	__u32 id;
};

static void erase_secret(const void *key, void *context)
{
	const struct secrets_owner *owner = context;

	if (((const struct secret_key *)key)->sandbox == owner->id)
		owner->kernel->map_delete(MAP_SECRETS, key);
}

/* Its policy and learned addresses stay in the maps until adopt_sweep_leftovers(). */
void orphan_erase(struct sandbox_manager *manager, struct orphan *orphan)
{
	__u32 id = orphan->subject.id;
	AUTO_FREE struct unadopted *entry = table_remove(&manager->unadopted, &id, sizeof(id));

	if (entry) {
		slot_store_word(manager->kernel->slot(entry->index), 0);
		manager->kernel->slot(entry->index)->sandbox = 0;
	}
	manager->kernel->map_each(MAP_SECRETS, erase_secret,
	                          &(struct secrets_owner){ manager->kernel, id });
	store_remove(&manager->tables, STORE_SANDBOX, id, orphan->epoch);
	orphan_free(table_remove(&manager->orphans, &id, sizeof(id)));
}

/* Giving up targets */

/* `heir` is the sandbox that has just been attached, or NULL to ask whether the hooks are gone. */
static bool has_lost_cgroup(const struct sandbox_manager *manager, const struct sandbox *heir,
                            const struct cgroup_target *cgroup)
{
	if (!heir)
		return cgroup_has_id(cgroup->path, cgroup->id) == 0 ||
		       manager->kernel->cgroup_hooks_exist(cgroup->path) == 0;
	for (size_t i = 0; i < heir->cgroup_count; i++)
		if (heir->cgroups[i].id == cgroup->id)
			return true;
	return false;
}

static bool has_lost_link(const struct sandbox_manager *manager, const struct sandbox *heir,
                          const struct orphan_link *link)
{
	if (!heir)
		return manager->kernel->link_hooks_exist(&link->hooks) == 0;
	for (size_t i = 0; i < heir->link_count; i++)
		if (heir->links[i].inode == link->inode &&
		    heir->links[i].index == link->device.index)
			return true;
	return false;
}

static bool has_lost_unfound_link(const struct sandbox_manager *manager,
                                  const struct orphan *orphan)
{
	return orphan->recorded_link.stubs[FROM_GUEST] &&
	       manager->kernel->link_hooks_exist(&orphan->recorded_link) == 0;
}

/* For an orphan that has given up only some targets. Their sockets have verdicts cached under its
 * word, so that has to change. With its record, a later daemon might take those targets back. */
static void lock_down(const struct sandbox_manager *manager, const struct orphan *orphan)
{
	__u32 id = orphan->subject.id;
	const struct unadopted *entry = table_get(&manager->unadopted, &id, sizeof(id));

	if (!entry)
		return;

	struct slot *slot = manager->kernel->slot(entry->index);

	slot_store_word(slot, slot->word | WORD_LOCKDOWN);
	store_remove(&manager->tables, STORE_SANDBOX, id, orphan->epoch);
}

/* An orphan ends with its last target. Returns false if it has. */
static bool prune(struct sandbox_manager *manager, struct orphan *orphan,
                  const struct sandbox *heir)
{
	size_t before = orphan->cgroup_count + orphan->link_count;

	for (size_t i = orphan->cgroup_count; i-- > 0;) {
		if (has_lost_cgroup(manager, heir, &orphan->cgroups[i])) {
			free(orphan->cgroups[i].path);
			orphan->cgroups[i] = orphan->cgroups[--orphan->cgroup_count];
		}
	}
	for (size_t i = orphan->link_count; i-- > 0;) {
		if (has_lost_link(manager, heir, &orphan->links[i])) {
			free(orphan->links[i].netns);
			orphan->links[i] = orphan->links[--orphan->link_count];
		}
	}

	size_t left = orphan->cgroup_count + orphan->link_count;

	if (!left && (before || has_lost_unfound_link(manager, orphan))) {
		orphan_erase(manager, orphan);
		return false;
	}
	if (heir && left < before)
		lock_down(manager, orphan);
	return true;
}

static void prune_all(struct sandbox_manager *manager, const struct sandbox *heir)
{
	struct orphan *orphan;

	table_foreach(&manager->orphans, orphan)
		prune(manager, orphan, heir);
}

void orphans_hand_over(const struct sandbox *sandbox)
{
	prune_all(sandbox->manager, sandbox);
}

/* Attaching */

const struct orphan *orphan_overlapping(const struct sandbox_manager *manager, const char *path)
{
	const struct orphan *orphan;

	table_foreach(&manager->orphans, orphan)
		for (size_t i = 0; i < orphan->cgroup_count; i++)
			if (cgroup_encloses(orphan->cgroups[i].path, path) ||
			    cgroup_encloses(path, orphan->cgroups[i].path))
				return orphan;
	return NULL;
}

int orphans_have_cgroup(const struct sandbox_manager *manager, const char *path)
{
	const struct orphan *orphan;

	table_foreach(&manager->orphans, orphan)
		for (size_t i = 0; i < orphan->cgroup_count; i++)
			if (!strcmp(orphan->cgroups[i].path, path))
				return cgroup_has_id(path, orphan->cgroups[i].id)
				               ? manager->kernel->cgroup_hooks_exist(path)
				               : 0;
	return 0;
}

/* Hooks that name a slot which their sandbox has left are nobody's either. */
int orphans_have_link(const struct netns_handle *netns, int device)
{
	const struct sandbox_manager *manager = netns->manager;
	struct link_identity identity;
	int result = manager->kernel->link_hooks_identify(netns->fd, device, &identity);

	if (result)
		return result == -ENOENT ? 0 : result;
	return orphan_by_id(&manager->orphans, identity.sandbox) ||
	       (identity.uses_our_maps &&
	        manager->kernel->slot(identity.slot % MAX_SANDBOXES)->sandbox != identity.sandbox);
}

/* Listing */

json_t *sandbox_orphan_summary(const struct orphan *orphan)
{
	json_t *targets = json_array();

	for (size_t i = 0; i < orphan->cgroup_count; i++)
		json_array_append_new(
			targets, json_pack("{s:o}", "cgroup", text_json(orphan->cgroups[i].path)));
	for (const struct orphan_link *link = orphan->links;
	     link && link < orphan->links + orphan->link_count; link++)
		json_array_append_new(
			targets,
			json_pack("{s:o, s:s, s:o*}", "link", text_json(link->device.name), "kind",
		                  strcmp(link->device.kind, "tun") ? "veth" : "tap", "netns",
		                  text_json(strcmp(link->netns, OWN_NETNS) ? link->netns : NULL)));
	return json_pack("{s:s, s:s, s:O*, s:O*, s:s, s:o, s:[s]}", "id",
	                 subject_id_text(orphan->subject.id).text, "name", orphan->subject.name,
	                 "labels", orphan->subject.labels, "started", orphan->started, "state",
	                 "orphaned", "targets", targets, "problems", ORPHAN_PROBLEM);
}

size_t sandbox_count_orphans(struct sandbox_manager *manager)
{
	prune_all(manager, NULL);
	return manager->orphans.count;
}

static int compare_ids(const void *a, const void *b)
{
	return (*(const __u32 *)a > *(const __u32 *)b) - (*(const __u32 *)a < *(const __u32 *)b);
}

json_t *sandbox_list_orphans(struct sandbox_manager *manager, __u64 position)
{
	json_t *list = json_array();
	AUTO_FREE __u32 *ids = NULL;
	const struct orphan *orphan;
	size_t count = 0;

	if (!position)
		prune_all(manager, NULL);
	table_foreach(&manager->orphans, orphan)
		if (orphan->subject.id > position)
			*APPEND(ids, count) = orphan->subject.id;
	if (count)
		qsort(ids, count, sizeof(*ids), compare_ids);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(
			list, sandbox_orphan_summary(orphan_by_id(&manager->orphans, ids[i])));
	return list;
}

struct orphan *sandbox_find_orphan(struct sandbox_manager *manager, const char *name)
{
	struct orphan *orphan, *named = NULL;

	table_foreach(&manager->orphans, orphan) {
		bool by_id = !strcmp(subject_id_text(orphan->subject.id).text, name);

		if ((!by_id && strcmp(orphan->subject.name, name) != 0) ||
		    !prune(manager, orphan, NULL))
			continue;
		if (by_id)
			return orphan;
		named = orphan;
	}
	return named;
}

/* Detaching */

/* Blocks the loop while the processes die, which usually takes a few milliseconds. */
static int destroy_cgroup(const char *path)
{
	int result = cgroup_destroy(path);

	for (int polls = 0; result == -EBUSY && polls < KILL_POLLS; polls++) {
		usleep(KILL_POLL_US);
		result = cgroup_destroy(path);
	}
	return result;
}

/* As for a live sandbox, the command of a `run` is killed and not set free. */
static int unhook_cgroup(const struct kernel_ops *kernel, const struct orphan *orphan,
                         const struct cgroup_target *cgroup, struct error *error)
{
	AUTO_FREE char *run = xasprintf("/postern-%s", subject_id_text(orphan->subject.id).text);
	int result = cgroup_has_id(cgroup->path, cgroup->id);

	if (result > 0)
		result = text_ends_with(cgroup->path, run)
		                 ? destroy_cgroup(cgroup->path)
		                 : kernel->cgroup_hooks_detach(cgroup->path);
	if (result == -EBUSY)
		return fail(error, EBUSY, "the processes in %s are being killed; detach it again",
		            cgroup->path);
	return result ? fail(error, -result, "cannot take the hooks off %s: %m", cgroup->path) : 0;
}

static int unhook_link(const struct kernel_ops *kernel, struct orphan_link *link,
                       struct error *error)
{
	if (kernel->link_hooks_linger(&link->hooks) == 0)
		return 0;

	AUTO_CLOSE int netns = open(link->netns, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	ino_t inode = 0;
	int result = netns < 0 ? -errno : netns_inode(netns, &inode);

	if (result == -ENOENT || (!result && inode != link->inode))
		return fail(error, EIO,
		            "%s no longer leads to the network namespace of %s; attach that link, "
		            "or restart the daemon, and detach it then",
		            link->netns, link->device.name);
	result = result ?: kernel->link_hooks_detach(netns, link->device.index, &link->hooks);
	return result ? fail(error, -result, "cannot take the hooks off %s: %m", link->device.name)
	              : 0;
}

int sandbox_detach_orphan(struct sandbox_manager *manager, struct orphan *orphan,
                          const struct api_peer *caller, json_t **reply, struct error *error)
{
	int result = 0;

	if (!orphan->cgroup_count && !orphan->link_count)
		return fail(error, EIO,
		            "cannot find the targets of %s, so they stay closed; remove them, or "
		            "restart the daemon to search again",
		            orphan->subject.name);
	for (size_t i = 0; !result && i < orphan->cgroup_count; i++)
		result = unhook_cgroup(manager->kernel, orphan, &orphan->cgroups[i], error);
	for (size_t i = 0; !result && i < orphan->link_count; i++)
		result = unhook_link(manager->kernel, &orphan->links[i], error);
	if (result)
		return result;

	json_t *event = event_of_notice(&orphan->subject, "detach", "detached as an orphan");

	json_object_set_new(event, "uid", json_integer(caller->uid));
	event_bus_publish(orphan->subject.id, event);
	*reply = json_pack("{s:s}", "id", subject_id_text(orphan->subject.id).text);
	orphan_erase(manager, orphan);
	return 0;
}
