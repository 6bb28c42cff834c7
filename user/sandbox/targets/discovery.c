#include "sandbox/targets/discovery.h"

#include <errno.h>
#include <string.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/record.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/targets.h"
#include "util/file.h"

struct survey {
	struct sandbox_manager *manager;
	struct sandbox *sandbox;
	bool running;
	struct table threads; /* its own */
	struct netns_handle **namespaces;
	size_t netns_count;
	int result;
	struct error *error;
};

static __u32 flags_for(const struct survey *survey, const struct device *device)
{
	return survey->running && device->carrier ? LINK_PREEXISTING : 0;
}

/* Taps */

static int add_tap(struct survey *survey, const struct tap *tap)
{
	const struct netns_handle *netns = netns_by_fd(survey->manager, tap->netns);
	struct device device;

	if (!netns || survey->manager->kernel->device_find(tap->netns, tap->name, 0, &device))
		return 0;
	/* A VPN inside a container carries nothing out by itself. */
	if (!device.ethernet && netns != netns_host(survey->manager))
		return 0;
	return links_add(survey->sandbox, netns, &device, NULL, true,
	                 flags_for(survey, &device) |
	                         (netns == netns_host(survey->manager) ? 0 : LINK_INNER),
	                 survey->error);
}

static void survey_file(const struct process_file *file, void *context)
{
	struct survey *survey = context;
	struct tap tap = { .netns = -1 };
	int result = survey->manager->kernel->tap_of_file(file, &tap);

	if (!result)
		result = add_tap(survey, &tap);
	else if (result != -ENOTTY)
		result = fail(survey->error, -result,
		              "cannot tell which tap process %d holds: %m; name it with --link",
		              file->pid);
	else if (tap_is_direct(file))
		result = fail(survey->error, EINVAL,
		              "process %d holds a macvtap, whose traffic Postern would not see; "
		              "give the guest a tap",
		              file->pid);
	else
		result = 0;
	survey->result = result ?: survey->result;
	release_fd(&tap.netns);
}

static int survey_thread(pid_t thread, void *context)
{
	struct survey *survey = context;
	AUTO_CLOSE int process = process_open(thread); /* fails unless it leads its process */

	table_put(&survey->threads, &thread, sizeof(thread), survey);
	if (process >= 0)
		process_each_file(thread, survey_file, survey);
	return 0;
}

/* Veths */

struct residents {
	const struct survey *survey;
	ino_t netns;
	__u64 oldest[2]; /* start times: of the outsiders, and of the sandbox's own */
};

static int note_resident(pid_t pid, void *context)
{
	struct residents *residents = context;

	if (!netns_is_home_of(residents->netns, pid))
		return 0;

	__u64 *oldest = &residents->oldest[table_get(&residents->survey->threads, &pid,
	                                             sizeof(pid)) != NULL];
	__u64 started = process_start_time(pid);

	if (started && started < *oldest)
		*oldest = started;
	return 0;
}

/* A namespace belongs to the oldest process in it. Guarding another's would cut that one off. */
static bool is_own(const struct survey *survey, const struct netns_handle *netns)
{
	struct residents residents = { survey, netns->inode, { FOREVER, FOREVER } };

	process_each(note_resident, &residents);
	return residents.oldest[true] <= residents.oldest[false];
}

static bool leads_to(const struct netns_handle *netns, const struct device *device,
                     const struct netns_handle *other)
{
	return device->peer_nsid != NO_NSID &&
	       netns->manager->kernel->devices_nsid(netns->fd, other->fd) == device->peer_nsid;
}

/* True if nothing leaves by the device unseen. */
static bool cover_device(struct survey *survey, const struct netns_handle *netns,
                         const struct device *device)
{
	struct device peer;

	if (strcmp(device->kind, "veth") != 0)
		return device->loopback || !strcmp(device->kind, "bridge") ||
		       !strcmp(device->kind, "dummy") ||
		       link_holder(netns, device->index) == survey->sandbox ||
		       (!device->up && device->peer_nsid == NO_NSID);
	for (size_t i = 0; i < survey->netns_count; i++)
		if (device->peer_nsid == NO_NSID || leads_to(netns, device, survey->namespaces[i]))
			return true;
	if (!leads_to(netns, device, netns_host(survey->manager)) ||
	    survey->manager->kernel->device_find(netns_host(survey->manager)->fd, NULL,
	                                         device->peer, &peer))
		return false;

	const struct sandbox *holder = link_holder(netns_host(survey->manager), peer.index);

	if (holder && targets_remain(holder))
		return holder == survey->sandbox;
	if (!is_own(survey, netns))
		return false;

	int result = links_add(survey->sandbox, netns_host(survey->manager), &peer, NULL, true,
	                       flags_for(survey, &peer), survey->error);

	survey->result = result ?: survey->result;
	return !result;
}

/* The list has a heading, and a line for each. */
static bool has_packet_sockets(const struct netns_handle *netns)
{
	AUTO_FREE char *path = xasprintf("/proc/%d/net/packet", netns->last_tid), *list = NULL;

	return !file_read(path, 1 << 20, &list, NULL) && strchr(list, '\n') != strrchr(list, '\n');
}

static void survey_netns(struct survey *survey, const struct netns_handle *netns)
{
	AUTO_FREE struct device *devices = NULL;
	const struct device *exposed = NULL;
	size_t count = 0;

	if (survey->manager->kernel->devices_list(netns->fd, &devices, &count))
		return;
	for (size_t i = 0; i < count; i++)
		if (!cover_device(survey, netns, &devices[i]))
			exposed = &devices[i];
	if (!exposed)
		table_put(&survey->sandbox->covered_netns, &netns->inode, sizeof(netns->inode),
		          survey->sandbox);
	else if (has_packet_sockets(netns) && is_own(survey, netns))
		survey->result =
			fail(survey->error, EINVAL,
		             "the workload has packet sockets, as gVisor does, and Postern would "
		             "not see what they send on %s; connect it by a veth to the host",
		             exposed->name);
}

static int list_netns(struct netns_handle *netns, void *context)
{
	struct survey *survey = context;

	if (netns != netns_host(survey->manager))
		*APPEND(survey->namespaces, survey->netns_count) = netns;
	return 0;
}

int discovery_survey(struct sandbox *sandbox, bool running, struct error *error)
{
	struct survey survey = {
		.manager = sandbox->manager, .sandbox = sandbox, .running = running, .error = error
	};

	if (sandbox->runner.pid)
		return 0;
	table_clear(&sandbox->covered_netns, NULL);
	sandbox_each_thread(sandbox, survey_thread, &survey);
	netns_each(sandbox, list_netns, &survey);
	for (size_t i = 0; i < survey.netns_count; i++)
		survey_netns(&survey, survey.namespaces[i]);
	sandbox->rescan_due = false;
	table_clear(&survey.threads, NULL);
	free(survey.namespaces);
	return survey.result;
}

int discovery_rescan(struct sandbox *sandbox, struct error *error)
{
	links_prune(sandbox);

	size_t known = sandbox->link_count;
	int result = discovery_survey(sandbox, true, error);
	struct error unrecorded;

	/* An unrecorded link still beats an unguarded one. */
	if (sandbox->link_count > known &&
	    record_write(sandbox, sandbox->source, WORD_EPOCH(sandbox->slot->word), &unrecorded))
		complain("%s", unrecorded.text);
	result = links_hook(sandbox, error) ?: result;
	links_prune(sandbox);
	for (size_t i = known; i < sandbox->link_count; i++)
		sandbox_notice(sandbox, "link", NULL, "now guarding %s too",
		               sandbox->links[i].name);
	return result;
}

void discovery_revisit(struct sandbox *sandbox)
{
	AUTO_FREE char *before = TAKE(sandbox->discovery_gap);
	struct error error;

	if (sandbox->ending || !discovery_rescan(sandbox, &error))
		return;
	sandbox->discovery_gap = xstrdup(error.text);
	sandbox->partial = true;
	if (!before || strcmp(before, error.text) != 0)
		sandbox_notice(sandbox, "gap", NULL, "%s", error.text);
}

static void revisit_due(int fd, short what, void *context)
{
	struct sandbox_manager *manager = context;
	struct sandbox *sandbox;

	(void)fd, (void)what;
	table_foreach(&manager->by_id, sandbox)
		if (sandbox->rescan_due)
			discovery_revisit(sandbox);
}

void discovery_on_link_change(const struct netns_handle *netns, const struct device *device)
{
	struct sandbox_manager *manager = netns->manager;
	struct sandbox *sandbox = sandbox_by_id(manager, netns->sandbox);

	if (sandbox) {
		sandbox->rescan_due = !sandbox->runner.pid;
	} else if (!device ||
	           (!strcmp(device->kind, "tun") && !link_holder(netns, device->index))) {
		table_foreach(&manager->by_id, sandbox)
			sandbox->rescan_due |= !sandbox->runner.pid && sandbox->cgroup_count;
	} else {
		return;
	}
	manager->rescan_event =
		manager->rescan_event ?: evtimer_new(manager->loop, revisit_due, manager);
	event_active(manager->rescan_event, EV_TIMEOUT, 0);
}

void discovery_stop(struct sandbox_manager *manager)
{
	if (manager->rescan_event)
		event_free(TAKE(manager->rescan_event));
}
