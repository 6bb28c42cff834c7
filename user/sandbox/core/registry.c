#include "sandbox/core/registry.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/statistics.h"
#include "util/cgroup.h"

#define MAX_NAME 200

struct event_base *sandbox_loop;
struct statistics statistics;

static struct table by_id, by_name;

const struct table *sandboxes(void)
{
	return &by_id;
}

struct sandbox *sandbox_by_id(__u32 id)
{
	return table_get(&by_id, &id, sizeof(id));
}

struct sandbox *sandbox_find(const char *name)
{
	bool id = strlen(name) == 8 && strspn(name, "0123456789abcdef") == 8;

	return (id ? sandbox_by_id(strtoul(name, NULL, 16)) : NULL)
	               ?: table_get(&by_name, name, strlen(name));
}

struct sandbox *sandbox_in_slot(__u32 index, const char *name)
{
	struct sandbox *sandbox = xalloc(sizeof(*sandbox));
	struct subject *subject = &sandbox->subject;

	sandbox->index = index;
	sandbox->slot = kernel_slot(index);
	sandbox->notes = kernel_notes(index);
	sandbox->ledger = ledger_new();
	subject->id = sandbox->slot->sandbox;
	subject->name = xstrdup(name ?: subject_id_text(subject->id).text);
	table_put(&by_id, &subject->id, sizeof(subject->id), sandbox);
	table_put(&by_name, subject->name, strlen(subject->name), sandbox);
	return sandbox;
}

/* Slots are used in turn, so that a hook that is still running for the last sandbox in one does not
 * count for the next. */
static int find_free_slot(void)
{
	static __u32 next;

	for (int tries = 0; tries < MAX_SANDBOXES; tries++, next++)
		if (!kernel_slot(next % MAX_SANDBOXES)->sandbox)
			return next++ % MAX_SANDBOXES;
	return -ENOSPC;
}

int sandbox_new(const char *name, struct sandbox **sandbox, struct error *error)
{
	int index = find_free_slot();
	__u32 id = 0;

	if (name && (!*name || strlen(name) > MAX_NAME))
		return fail(error, EINVAL, "a sandbox's name has 1 to %d bytes", MAX_NAME);
	if (name && sandbox_find(name))
		return fail(error, EEXIST,
		            "there is a sandbox named '%s' already; choose another name", name);
	if (index < 0)
		return fail(error, ENOSPC, "there are %d sandboxes already; end some",
		            MAX_SANDBOXES);
	while (!id || sandbox_find(subject_id_text(id).text))
		if (getrandom(&id, sizeof(id), 0) < 0)
			return fail(error, errno, "cannot choose an id: %m");

	*kernel_notes(index) = (struct notes){ 0 };
	*kernel_slot(index) =
		(struct slot){ .sandbox = id, .deadline = FOREVER, .budget = FOREVER };
	*sandbox = sandbox_in_slot(index, name);
	return 0;
}

void sandbox_free(struct sandbox *sandbox)
{
	struct subject *subject = &sandbox->subject;

	table_remove(&by_id, &subject->id, sizeof(subject->id));
	table_remove(&by_name, subject->name, strlen(subject->name));
	if (sandbox->runner.gone) {
		close(event_get_fd(sandbox->runner.gone));
		event_free(sandbox->runner.gone);
	}
	if (sandbox->alarm)
		event_free(sandbox->alarm);
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		free(sandbox->cgroups[i].path);
	free(sandbox->cgroups);
	for (size_t i = 0; i < sandbox->link_count; i++)
		free(sandbox->links[i].path);
	free(sandbox->links);
	table_clear(&sandbox->sealed, NULL);
	free(sandbox->unseen);
	json_decref(sandbox->engine);
	ledger_free(sandbox->ledger);
	json_decref(sandbox->source);
	json_decref(sandbox->attach_event);
	json_decref(subject->labels);
	free(subject->name);
	free(sandbox);
}

size_t sandbox_slots_in_use(void)
{
	size_t count = 0;

	for (__u32 index = 0; index < MAX_SANDBOXES; index++)
		count += kernel_slot(index)->sandbox != 0;
	return count;
}

__u32 sandbox_next_epoch(void)
{
	__u32 *last = &kernel_settings()->last_epoch;

	return __atomic_add_fetch(last, 1, __ATOMIC_RELAXED)
	               ?: __atomic_add_fetch(last, 1, __ATOMIC_RELAXED);
}

int sandbox_each_thread(const struct sandbox *sandbox, int (*visit)(pid_t thread, void *context),
                        void *context)
{
	int result = 0;

	for (size_t i = 0; !result && i < sandbox->cgroup_count; i++)
		result = cgroup_each_thread(sandbox->cgroups[i].path, visit, context);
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
	return sandbox_each_thread(sandbox, is_there, NULL);
}

bool sandbox_has_cgroup(const struct sandbox *sandbox, __u64 id)
{
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (cgroup_holds(sandbox->cgroups[i].path, id))
			return true;
	return false;
}

struct file_visit {
	void (*visit)(const struct process_file *file, void *context);
	void *context;
};

static int visit_files(pid_t thread, void *context)
{
	const struct file_visit *files = context;
	struct credentials credentials;

	if (process_credentials(thread, &credentials) && credentials.pid == thread)
		process_each_file(thread, files->visit, files->context);
	return 0;
}

void sandbox_each_file(const struct sandbox *sandbox,
                       void (*visit)(const struct process_file *file, void *context), void *context)
{
	sandbox_each_thread(sandbox, visit_files, &(struct file_visit){ visit, context });
}
