#include "sandbox/targets/orphan_search.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <string.h>

#include "sandbox/tables/store.h"
#include "sandbox/targets/orphans.h"
#include "util/cgroup.h"
#include "util/text.h"
#include "util/walk.h"

struct search {
	struct sandbox_manager *manager;
	struct table found;      /* the orphans that this search has added, by their ids */
	struct table owned;      /* the same, by the ids of cgroups that `owners` gives to them */
	struct table namespaces; /* the inodes of those that have been searched */
	struct table stubs;      /* the ids of those that have been found */
	json_t *netns_paths;     /* that the records name */
	int result;
};

static void note(struct search *search, int result)
{
	search->result = search->result ?: result;
}

/* Cgroups */

static void add_cgroup(struct orphan *orphan, const char *path, __u64 id)
{
	*APPEND(orphan->cgroups, orphan->cgroup_count) =
		(struct cgroup_target){ .path = xstrdup(path), .id = id };
}

/* A record can outlive a boot, or an attach that took its cgroup over. The record of a `run` is
 * written before its cgroup has an id. */
static int check_recorded_cgroup(const struct search *search, struct orphan *orphan,
                                 const json_t *cgroup)
{
	const struct kernel_ops *kernel = search->manager->kernel;
	const char *path = json_text(cgroup, "path") ?: "";
	__u64 recorded = json_integer_value(json_object_get(cgroup, "id")), id;
	struct owner owner = { 0 };
	int result = cgroup_id(path, &id);

	if (result || !id || (recorded && recorded != id))
		return result;
	result = kernel->map_get(MAP_OWNERS, &id, &owner);
	if (result && result != -ENOENT)
		return result;
	if (owner.sandbox && kernel->slot(owner.slot % MAX_SANDBOXES)->sandbox == owner.sandbox)
		return 0; /* if that is this orphan, search_cgroups() finds it */
	result = kernel->cgroup_hooks_exist(path);
	if (result > 0)
		add_cgroup(orphan, path, id);
	return result > 0 ? 0 : result;
}

static void note_owner(const void *id, void *context)
{
	struct search *search = context;
	struct owner owner;
	int result = search->manager->kernel->map_get(MAP_OWNERS, id, &owner);
	struct orphan *orphan = result ? NULL : orphan_by_id(&search->found, owner.sandbox);

	if (orphan)
		table_put(&search->owned, id, sizeof(__u64), orphan);
	note(search, result == -ENOENT ? 0 : result);
}

static int add_if_owned(const char *path, void *context)
{
	const struct search *search = context;
	__u64 id;
	int result = cgroup_id(path, &id);
	struct orphan *orphan = result ? NULL : table_get(&search->owned, &id, sizeof(id));

	if (orphan)
		add_cgroup(orphan, path, id);
	return result;
}

static int search_cgroups(struct search *search)
{
	AUTO_FREE char *root = NULL;
	int result = search->manager->kernel->map_each(MAP_OWNERS, note_owner, search);

	if (result || !search->owned.count)
		return result;
	result = cgroup_root(&root, &(struct error){ "" })
	                 ?: cgroup_each(root, add_if_owned, search);
	return result == -ENAMETOOLONG ? 0 : result; /* such a cgroup was never a target */
}

/* Links */

static int check_device(struct search *search, int netns, struct orphan_link link)
{
	struct link_identity identity;
	int result =
		search->manager->kernel->link_hooks_identify(netns, link.device.index, &identity);
	struct orphan *orphan = result ? NULL : orphan_by_id(&search->found, identity.sandbox);

	if (orphan && !table_put(&search->stubs, identity.hooks.stubs, sizeof(__u32), orphan)) {
		link.hooks = identity.hooks;
		link.netns = xstrdup(link.netns);
		*APPEND(orphan->links, orphan->link_count) = link;
	}
	return result == -ENOENT ? 0 : result;
}

/* The path may have gone or be no namespace, and a security module may hide a process. */
static int search_netns(struct search *search, const char *path)
{
	AUTO_CLOSE int netns = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	AUTO_FREE struct device *devices = NULL;
	size_t count = 0;
	ino_t inode = 0;
	int result = netns < 0 ? -errno : netns_inode(netns, &inode);

	if (!result && !table_put(&search->namespaces, &inode, sizeof(inode), search))
		result = search->manager->kernel->devices_list(netns, &devices, &count);
	if (result == -ENOENT || result == -ESRCH || result == -EINVAL || result == -EACCES)
		return 0;
	for (size_t i = 0; i < count; i++)
		if (!strcmp(devices[i].kind, "tun") || !strcmp(devices[i].kind, "veth"))
			result = walk_merge(
				result, check_device(search, netns,
			                             (struct orphan_link){ .device = devices[i],
			                                                   .netns = (char *)path,
			                                                   .inode = inode }));
	return result;
}

static int search_netns_of(pid_t pid, void *search)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/ns/net", pid);

	return search_netns(search, path);
}

/* The paths that last longest come first. */
static void search_links(struct search *search)
{
	const json_t *path;
	glob_t named = { 0 };
	size_t i;

	note(search, search_netns(search, OWN_NETNS));
	json_array_foreach(search->netns_paths, i, path)
		note(search, search_netns(search, json_string_value(path) ?: ""));
	if (glob("/run/netns/*", 0, NULL, &named) == GLOB_NOSPACE)
		note(search, -ENOMEM);
	for (i = 0; i < named.gl_pathc; i++)
		note(search, search_netns(search, named.gl_pathv[i]));
	globfree(&named);
	note(search, process_each(search_netns_of, search));
}

/* Slots and records */

/* `record` is NULL if it cannot be read. */
static void add_orphan(struct search *search, __u32 id, __u32 epoch, const json_t *record)
{
	struct orphan *orphan = xalloc(sizeof(*orphan));
	const json_t *target;
	size_t i;

	orphan->subject = (struct subject){
		.id = id,
		.name = xstrdup(json_text(record, "name") ?: subject_id_text(id).text),
		.labels = json_incref(json_object_get(record, "labels")),
	};
	orphan->epoch = epoch;
	orphan->started = json_incref(json_object_get(json_object_get(record, "attach"), "time"));
	table_put(&search->found, &id, sizeof(id), orphan);
	table_put(&search->manager->orphans, &id, sizeof(id), orphan);
	json_array_foreach(json_object_get(record, "cgroups"), i, target)
		note(search, check_recorded_cgroup(search, orphan, target));
	json_array_foreach(json_object_get(record, "links"), i, target) {
		struct link_hooks hooks = { .stubs[FROM_GUEST] = json_integer_value(
						    json_object_get(target, "from_guest")) };

		json_array_append(search->netns_paths, json_object_get(target, "netns"));
		/* A record that has no slot may be from an earlier boot, with other program ids. */
		if (table_get(&search->manager->unadopted, &id, sizeof(id)) &&
		    search->manager->kernel->link_hooks_exist(&hooks) != 0)
			orphan->recorded_link = hooks;
	}
}

static void consider(struct search *search, __u32 id, __u32 epoch)
{
	AUTO_JSON json_t *record = NULL;

	if (sandbox_by_id(search->manager, id) || orphan_by_id(&search->manager->orphans, id))
		return;
	store_read(&search->manager->tables, STORE_SANDBOX, id, epoch, &record,
	           &(struct error){ "" });
	add_orphan(search, id, epoch, record);
}

static bool consider_record(__u32 id, __u32 epoch, void *context)
{
	struct search *search = context;

	if (!table_get(&search->manager->unadopted, &id, sizeof(id)))
		consider(search, id, epoch);
	return true; /* so the sweep only lists them */
}

int orphans_search(struct sandbox_manager *manager)
{
	AUTO_JSON json_t *netns_paths = json_array();
	struct search search = { .manager = manager, .netns_paths = netns_paths };
	const struct unadopted *entry;
	struct orphan *orphan;

	table_foreach(&manager->unadopted, entry) {
		struct slot *slot = manager->kernel->slot(entry->index);

		/* A crash in an attach or a detach left it open, and no record says how to undo
		 * that. */
		if (slot->word & WORD_BYPASS)
			slot_store_word(slot, (slot->word & ~(__u64)WORD_BYPASS) | WORD_LOCKDOWN);
		if (!entry->postponed)
			consider(&search, slot->sandbox, WORD_EPOCH(slot->word));
	}
	store_sweep(&manager->tables, STORE_SANDBOX, consider_record, &search);
	if (search.found.count) {
		note(&search, search_cgroups(&search));
		search_links(&search);
	}
	table_foreach(&search.found, orphan)
		if (!search.result && !orphan->cgroup_count && !orphan->link_count &&
		    !orphan->recorded_link.stubs[FROM_GUEST])
			orphan_erase(manager, orphan);
	table_clear(&search.found, NULL);
	table_clear(&search.owned, NULL);
	table_clear(&search.namespaces, NULL);
	table_clear(&search.stubs, NULL);
	if (search.result)
		complain("cannot find all the targets of orphaned sandboxes: %s. They stay closed; "
		         "restart the daemon to search again",
		         strerror(-search.result));
	return search.result;
}
