#include "sandbox/core/registry.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "policy/cluster.h"
#include "util/cgroup.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/walk.h"

#define MAX_NAME 200

struct sandbox *sandbox_by_id(const struct sandbox_manager *manager, __u32 id)
{
	return table_get(&manager->by_id, &id, sizeof(id));
}

struct sandbox *sandbox_find(const struct sandbox_manager *manager, const char *name)
{
	bool id = strlen(name) == 8 && strspn(name, "0123456789abcdef") == 8;

	return (id ? sandbox_by_id(manager, strtoul(name, NULL, 16)) : NULL)
	               ?: table_get(&manager->by_name, name, strlen(name));
}

/* The slot tells apart the sandboxes that started in one millisecond. */
static __u64 position_of(const struct sandbox *sandbox)
{
	__u64 started;

	if (!timestamp_parse(json_text(sandbox->attach_event, "time") ?: "", &started))
		started = 0;
	return started / MILLISECOND * MAX_SANDBOXES + sandbox->index + 1;
}

struct sandbox *sandbox_next(struct sandbox_manager *manager, __u64 *position)
{
	listing_sort(&manager->by_start, position_of);

	const struct listed *next = listing_after(&manager->by_start, *position);

	if (!next)
		return NULL;
	*position = next->position;
	return next->sandbox;
}

__u64 sandbox_last_position(struct sandbox_manager *manager)
{
	struct sandbox_listing *listing = &manager->by_start;

	listing_sort(listing, position_of);
	return listing->count ? listing->entries[listing->count - 1].position : 0;
}

size_t sandbox_count(const struct sandbox_manager *manager)
{
	return manager->by_id.count;
}

size_t sandbox_count_unadopted(const struct sandbox_manager *manager)
{
	return manager->unadopted.count;
}

const struct subject *sandbox_subject(const struct sandbox *sandbox)
{
	return &sandbox->subject;
}

const json_t *sandbox_attach_event(const struct sandbox *sandbox)
{
	return sandbox->attach_event;
}

struct sandbox *registry_add_existing(struct sandbox_manager *manager, __u32 index,
                                      const char *name)
{
	struct sandbox *sandbox = xalloc(sizeof(*sandbox));
	struct subject *subject = &sandbox->subject;

	sandbox->manager = manager;
	sandbox->index = index;
	sandbox->slot = manager->kernel->slot(index);
	sandbox->notes = manager->kernel->notes(index);
	subject->id = sandbox->slot->sandbox;
	subject->name = xstrdup(name ?: subject_id_text(subject->id).text);
	table_put(&manager->by_id, &subject->id, sizeof(subject->id), sandbox);
	table_put(&manager->by_name, subject->name, strlen(subject->name), sandbox);
	listing_add(&manager->by_start, sandbox);
	return sandbox;
}

/* Slots are used round-robin, so that a hook which is still running for a slot's last sandbox does
 * not count its bytes for the next one. */
static int find_free_slot(struct sandbox_manager *manager)
{
	for (int tries = 0; tries < MAX_SANDBOXES; tries++) {
		__u32 index = manager->next_slot++ % MAX_SANDBOXES;

		if (!manager->kernel->slot(index)->sandbox)
			return index;
	}
	return -ENOSPC;
}

int registry_add(struct sandbox_manager *manager, const char *name, struct sandbox **sandbox,
                 struct error *error)
{
	int index = find_free_slot(manager);
	__u32 id = 0;

	if (name && (!*name || strlen(name) > MAX_NAME))
		return fail(error, EINVAL, "a sandbox's name has 1 to %d bytes", MAX_NAME);
	if (name && sandbox_find(manager, name))
		return fail(error, EEXIST,
		            "there is a sandbox named '%s' already; choose another name", name);
	if (index < 0)
		return fail(error, ENOSPC, "there are %d sandboxes already; end some",
		            MAX_SANDBOXES);
	while (!id || sandbox_find(manager, subject_id_text(id).text))
		if (getrandom(&id, sizeof(id), 0) < 0)
			return fail(error, errno, "cannot choose an id: %m");

	*manager->kernel->notes(index) = (struct notes){ 0 };
	manager->kernel->meter_accounts()->slots[index] = (struct meter_account){ 0 };
	*manager->kernel->slot(index) =
		(struct slot){ .sandbox = id, .deadline = FOREVER, .budget = FOREVER };
	*sandbox = registry_add_existing(manager, index, name);
	return 0;
}

void registry_remove(struct sandbox *sandbox)
{
	struct subject *subject = &sandbox->subject;

	table_remove(&sandbox->manager->by_id, &subject->id, sizeof(subject->id));
	table_remove(&sandbox->manager->by_name, subject->name, strlen(subject->name));
	listing_remove(&sandbox->manager->by_start, sandbox);
	bindings_free(sandbox->bindings);
	rules_drop_later(sandbox->rules);
	if (sandbox->runner.gone) {
		AUTO_CLOSE int pidfd = event_get_fd(sandbox->runner.gone);

		event_free(sandbox->runner.gone);
	}
	if (sandbox->retry_timer)
		event_free(sandbox->retry_timer);
	if (sandbox->expiry_timer)
		event_free(sandbox->expiry_timer);
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		free(sandbox->cgroups[i].path);
	free(sandbox->cgroups);
	for (size_t i = 0; i < sandbox->link_count; i++)
		free(sandbox->links[i].path);
	free(sandbox->links);
	table_clear(&sandbox->covered_netns, NULL);
	free(sandbox->discovery_gap);
	json_decref(sandbox->gaps);
	json_decref(sandbox->logged_gaps);
	json_decref(sandbox->engine);
	json_decref(sandbox->keep);
	json_decref(sandbox->job);
	json_decref(sandbox->command);
	json_decref(sandbox->user);
	json_decref(sandbox->guard);
	json_decref(sandbox->read_as);
	json_decref(sandbox->source);
	json_decref(sandbox->attach_event);
	json_decref(sandbox->digests);
	json_decref(subject->labels);
	free(subject->name);
	free(sandbox);
}

json_t *sandbox_source_to_load(const struct sandbox_manager *manager, json_t *source)
{
	json_t *copy = json_copy(source);

	if (manager->default_proxy &&
	    json_object_set(copy, "default_proxy", manager->default_proxy))
		abort();
	return copy;
}

static void add_engine_domains(const struct sandbox *sandbox, struct search_list *search)
{
	const json_t *domain;
	size_t index;

	json_array_foreach(json_object_get(sandbox->engine, "search"), index, domain)
		search_add(search, json_string_value(domain) ?: "");
}

static struct search_list pod_search_list(const struct sandbox *sandbox)
{
	const json_t *cluster = json_object_get(sandbox->engine, "cluster");
	const struct search_list *host = &sandbox->manager->search;
	struct search_list search = { .node_has = kernel_of(sandbox)->node_addresses_have };

	cluster_start_search(&search, json_text(cluster, "namespace") ?: "",
	                     json_text(cluster, "domain") ?: "");
	/* A daemon that runs in a pod has its own namespace in its list. */
	for (size_t i = 0; i < host->count; i++)
		if (!cluster_has_name(&search, host->domains[i]))
			search_add(&search, host->domains[i]);

	size_t trusted = search.count;

	add_engine_domains(sandbox, &search);
	search.untrusted = search.count - trusted;
	return search;
}

struct search_list sandbox_search_list(const struct sandbox *sandbox)
{
	const struct search_list *host = &sandbox->manager->search;
	struct search_list search = { 0 };

	if (sandbox_is_pod(sandbox))
		return pod_search_list(sandbox);
	add_engine_domains(sandbox, &search);
	search_add_host_domains(&search, host->domains, host->count);
	return search;
}

int sandbox_each_thread(const struct sandbox *sandbox, int (*visit)(pid_t thread, void *context),
                        void *context)
{
	int result = 0;

	for (size_t i = 0; result <= 0 && i < sandbox->cgroup_count; i++)
		result = walk_merge(result,
		                    cgroup_each_thread(sandbox->cgroups[i].path, visit, context));
	return result;
}

static int is_there(pid_t thread, void *unused)
{
	(void)thread, (void)unused;
	return true;
}

bool sandbox_is_populated(const struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (sandbox->links[i].preexisting)
			return true;
	return sandbox_each_thread(sandbox, is_there, NULL) != 0;
}

struct file_visit {
	int (*visit)(const struct process_file *file, void *context);
	void *context;
};

static int visit_files(pid_t thread, void *context)
{
	const struct file_visit *files = context;
	int leader = process_is_leader(thread);

	return leader > 0 ? process_each_file(thread, files->visit, files->context) : leader;
}

int sandbox_each_file(const struct sandbox *sandbox,
                      int (*visit)(const struct process_file *file, void *context), void *context)
{
	return sandbox_each_thread(sandbox, visit_files, &(struct file_visit){ visit, context });
}
