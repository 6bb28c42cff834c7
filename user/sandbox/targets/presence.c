#include "sandbox/targets/presence.h"

#include <string.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "sandbox/core/worklist.h"
#include "sandbox/targets/netns_handles.h"

/* The kernel frees a removed device's hooks some RCU grace periods after its notification. */
#define SUSPECT_TIME (5 * SECOND)

struct presence {
	int inotify;
	struct event *readable;
	struct table parents; /* for each watch, a count of the cgroups that rely on it */
	struct table cgroups; /* the sandbox, by the watch on the parent and the cgroup's name */
};

static char *key_of(int watch, const char *name)
{
	return xasprintf("%d/%s", watch, name);
}

static const char *name_of(const struct cgroup_target *cgroup)
{
	const char *slash = strrchr(cgroup->path, '/');

	return slash ? slash + 1 : cgroup->path;
}

static void on_removal(struct sandbox_manager *manager, const struct inotify_event *event)
{
	AUTO_FREE char *key = key_of(event->wd, event->len ? event->name : "");
	struct sandbox *sandbox = table_get(&manager->presence->cgroups, key, strlen(key));

	if (event->mask & IN_Q_OVERFLOW)
		worklist_add_all(manager, DUE_TARGET_CHECK);
	else if (sandbox)
		worklist_add(sandbox, DUE_TARGET_CHECK);
}

static void on_readable(int inotify, short what, void *manager)
{
	_Alignas(struct inotify_event) char events[4096];
	ssize_t size = read(inotify, events, sizeof(events));

	(void)what;
	for (ssize_t at = 0; at < size;) {
		const struct inotify_event *event = (const void *)(events + at);

		on_removal(manager, event);
		at += (ssize_t)(sizeof(*event) + event->len);
	}
}

void presence_start(struct sandbox_manager *manager)
{
	struct presence *presence = manager->presence = xalloc(sizeof(*presence));

	presence->inotify = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	presence->readable = event_new(manager->loop, presence->inotify, EV_READ | EV_PERSIST,
	                               on_readable, manager);
	if (presence->inotify >= 0 && event_add(presence->readable, NULL))
		release_fd(&presence->inotify);
}

void presence_stop(struct sandbox_manager *manager)
{
	AUTO_FREE struct presence *presence = TAKE(manager->presence);

	event_free(presence->readable);
	release_fd(&presence->inotify);
	table_clear(&presence->parents, free);
	table_clear(&presence->cgroups, NULL);
}

static void watch_cgroup(struct sandbox *sandbox, struct cgroup_target *cgroup)
{
	struct presence *presence = sandbox->manager->presence;
	AUTO_FREE char *parent = xstrndup(cgroup->path, name_of(cgroup) - cgroup->path);
	int watch = inotify_add_watch(presence->inotify, parent, IN_DELETE | IN_ONLYDIR);

	if (watch <= 0)
		return;

	AUTO_FREE char *key = key_of(watch, name_of(cgroup));
	size_t *count = table_get(&presence->parents, &watch, sizeof(watch));
	struct sandbox *earlier = table_put(&presence->cgroups, key, strlen(key), sandbox);

	if (!count)
		table_put(&presence->parents, &watch, sizeof(watch),
		          count = xalloc(sizeof(*count)));
	++*count;
	cgroup->watch = watch;
	if (earlier) /* its cgroup has been replaced by one of the same name */
		worklist_add(earlier, DUE_TARGET_CHECK);
}

/* The first check covers what was removed before the watches. A `run` ends with its process. */
void presence_watch(struct sandbox *sandbox)
{
	if (sandbox->runner.pid)
		return;
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		watch_cgroup(sandbox, &sandbox->cgroups[i]);
	worklist_add(sandbox, WAITING_TARGET_CHECK);
}

static void forget_cgroup(const struct sandbox *sandbox, struct cgroup_target *cgroup)
{
	struct presence *presence = sandbox->manager->presence;
	AUTO_FREE char *key = key_of(cgroup->watch, name_of(cgroup));
	size_t *count = table_get(&presence->parents, &cgroup->watch, sizeof(cgroup->watch));

	if (table_get(&presence->cgroups, key, strlen(key)) == sandbox)
		table_remove(&presence->cgroups, key, strlen(key));
	if (!--*count) {
		inotify_rm_watch(presence->inotify, cgroup->watch);
		free(table_remove(&presence->parents, &cgroup->watch, sizeof(cgroup->watch)));
	}
	cgroup->watch = 0;
}

void presence_forget(struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (sandbox->cgroups[i].watch)
			forget_cgroup(sandbox, &sandbox->cgroups[i]);
}

void presence_suspect(struct sandbox *sandbox)
{
	sandbox->poll_targets_until = sandbox_now(sandbox) + SUSPECT_TIME;
	worklist_add(sandbox, DUE_TARGET_CHECK);
}

bool presence_needs_polling(const struct sandbox *sandbox)
{
	for (size_t i = 0; i < sandbox->cgroup_count; i++)
		if (!sandbox->cgroups[i].watch)
			return true;
	for (size_t i = 0; i < sandbox->link_count; i++)
		if (!sandbox->links[i].found &&
		    sandbox->links[i].cookie != netns_host(sandbox->manager)->cookie)
			return true;
	return sandbox_now(sandbox) < sandbox->poll_targets_until;
}
