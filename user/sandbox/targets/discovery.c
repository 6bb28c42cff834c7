#include "sandbox/targets/discovery.h"

#include <errno.h>
#include <string.h>

#include "sandbox/audit/event_builder.h"
#include "sandbox/core/record.h"
#include "sandbox/core/worklist.h"
#include "sandbox/targets/coverage.h"
#include "sandbox/targets/link_steering.h"
#include "sandbox/targets/links.h"
#include "sandbox/targets/local_nets.h"
#include "sandbox/targets/targets.h"
#include "util/file.h"

/* Exponential backoff after a failed rescan, up to 10 s. */
#define FIRST_RETRY (SECOND / 100)
#define MAX_DOUBLINGS 10

/* One pass over a sandbox's processes. It goes on after a failure, to guard all that it can. */
struct scan {
	struct sandbox_manager *manager;
	struct sandbox *sandbox;
	bool running;
	struct table threads;             /* of the sandbox */
	struct netns_handle **namespaces; /* that they are in, without the daemon's own */
	size_t netns_count;
	int result; /* of the last failure */
	struct error *error;
};

static void note_failure(struct scan *scan, int result, const char *action)
{
	if (result < 0)
		scan->result = fail(
			scan->error, -result,
			"cannot %s: %m, so a tap or veth of the workload may be unguarded", action);
}

/* True if the sandbox has the link now. */
static bool add_link(struct scan *scan, const struct netns_handle *netns,
                     const struct device *device)
{
	__u32 flags = (scan->running && device->carrier ? LINK_PREEXISTING : 0) |
	              (netns == netns_host(scan->manager) ? 0 : LINK_INNER);
	int result = links_add(scan->sandbox, netns, device, NULL, true, flags, scan->error);

	scan->result = result ?: scan->result;
	return !result;
}

/* Taps */

static int add_tap(struct scan *scan, const struct tap *tap)
{
	struct netns_handle *netns;
	struct device device;
	int result = netns_by_fd(scan->manager, tap->netns, &netns);

	result = result ?: scan->manager->kernel->device_find(tap->netns, tap->name, 0, &device);
	if (result)
		return result == -ENODEV ? 0 : result;
	/* The tun device of a VPN inside a container sends nothing out of it by itself. */
	if (device.ethernet || netns == netns_host(scan->manager))
		add_link(scan, netns, &device);
	return 0;
}

static int scan_file(const struct process_file *file, void *context)
{
	struct scan *scan = context;
	struct tap tap = { .netns = -1 };
	int result = scan->manager->kernel->tap_of_file(file, &tap) ?: add_tap(scan, &tap);

	if (result == -EMEDIUMTYPE)
		scan->result =
			fail(scan->error, EINVAL,
		             "process %d holds a macvtap, whose traffic Postern would not see; "
		             "give the guest a tap",
		             file->pid);
	else if (result && result != -ENOTTY)
		scan->result =
			fail(scan->error, -result,
		             "cannot tell which tap process %d holds: %m; name it with --link",
		             file->pid);
	release_fd(&tap.netns);
	return 0;
}

static int scan_thread(pid_t thread, void *context)
{
	struct scan *scan = context;
	int leader = process_is_leader(thread);

	table_put(&scan->threads, &thread, sizeof(thread), scan);
	return leader > 0 ? process_each_file(thread, scan_file, scan) : leader;
}

/* Veths. The functions that answer yes or no give 1, 0 or a negative errno. */

struct oldest_processes {
	const struct scan *scan;
	ino_t netns;
	__u64 own, other; /* start times, inside the sandbox and outside it */
};

static int note_start_time(pid_t pid, void *context)
{
	struct oldest_processes *oldest = context;
	bool own = table_get(&oldest->scan->threads, &pid, sizeof(pid));
	__u64 started = 0, *earliest = own ? &oldest->own : &oldest->other;
	int result = netns_has_process(oldest->netns, pid);

	if (result > 0)
		result = process_start_time(pid, &started);
	if (started && started < *earliest)
		*earliest = started;
	/* A security module may hide other processes for good. Skipping one can only guard more. */
	return result == -EACCES && !own ? 0 : result;
}

/* A namespace belongs to the oldest process in it. Guarding another's would cut that one off. */
static int owns_netns(const struct scan *scan, const struct netns_handle *netns)
{
	struct oldest_processes oldest = { scan, netns->inode, FOREVER, FOREVER };

	return process_each(note_start_time, &oldest) ?: oldest.own <= oldest.other;
}

static int peer_is_in(const struct netns_handle *netns, const struct device *veth,
                      const struct netns_handle *other)
{
	int nsid;

	return netns->manager->kernel->devices_nsid(netns->fd, other->fd, &nsid)
	               ?: nsid == veth->peer_nsid;
}

/* Adds the host's end of a veth, if the sandbox should guard it. Gives 1 if the sandbox has it. */
static int cover_host_end(struct scan *scan, const struct netns_handle *netns, int index)
{
	const struct netns_handle *host = netns_host(scan->manager);
	struct sandbox *holder;
	struct device peer;
	int result = scan->manager->kernel->device_find(host->fd, NULL, index, &peer);

	result = result ?: link_holder(host, index, &holder);
	if (result)
		return result == -ENODEV ? 0 : result;
	if (holder == scan->sandbox)
		return true;
	result = holder ? targets_remain(holder) : 0;
	if (result)
		return result < 0 ? result : 0;
	result = owns_netns(scan, netns);
	return result > 0 ? add_link(scan, host, &peer) : result;
}

static int cover_veth(struct scan *scan, const struct netns_handle *netns,
                      const struct device *veth)
{
	int result = veth->peer_nsid == NO_NSID; /* both ends are in this namespace */

	for (size_t i = 0; !result && i < scan->netns_count; i++)
		result = peer_is_in(netns, veth, scan->namespaces[i]);
	if (result)
		return result;
	result = peer_is_in(netns, veth, netns_host(scan->manager));
	return result > 0 ? cover_host_end(scan, netns, veth->peer) : result;
}

/* Gives 1 if no frame can leave by the device without passing a hook. */
static int cover_device(struct scan *scan, const struct netns_handle *netns,
                        const struct device *device)
{
	struct sandbox *holder;

	if (link_steering_owns(scan->manager, netns->cookie, device->index))
		return true;
	if (!strcmp(device->kind, "veth"))
		return cover_veth(scan, netns, device);
	if (device->loopback || !strcmp(device->kind, "bridge") || !strcmp(device->kind, "dummy") ||
	    (!device->up && device->peer_nsid == NO_NSID))
		return true;
	return link_holder(netns, device->index, &holder) ?: holder == scan->sandbox;
}

/* The file has a heading, and a line for each socket. It is missing if the thread has exited, or if
 * the kernel has no packet sockets. */
static int sees_packet_sockets(pid_t thread, void *inode)
{
	int result = netns_has_thread(*(ino_t *)inode, thread);

	if (result <= 0)
		return result;

	AUTO_FREE char *path = xasprintf("/proc/%d/net/packet", thread), *list = NULL;

	result = file_read(path, 64 << 20, &list, NULL);
	return result ? process_unless_gone(thread, result)
	              : strchr(list, '\n') != strrchr(list, '\n');
}

static void refuse_packet_sockets(struct scan *scan, struct netns_handle *netns,
                                  const struct device *exposed)
{
	int result = sandbox_each_thread(scan->sandbox, sees_packet_sockets, &netns->inode);

	if (result > 0)
		result = owns_netns(scan, netns);
	note_failure(scan, result, "look for packet sockets");
	if (result > 0)
		scan->result =
			fail(scan->error, EINVAL,
		             "the workload has packet sockets, as gVisor does, and Postern would "
		             "not see what they send on %s; connect it by a veth to the host",
		             exposed->name);
}

static void scan_netns(struct scan *scan, struct netns_handle *netns)
{
	AUTO_FREE struct device *devices = NULL;
	const struct device *exposed = NULL;
	size_t count = 0;

	/* The monitor comes first, so that no device appears unnoticed after the listing. */
	note_failure(scan, netns_monitor_links(netns), "watch for new network devices");

	int result = scan->manager->kernel->devices_list(netns->fd, &devices, &count);

	for (size_t i = 0; i < count; i++) {
		int covered = cover_device(scan, netns, &devices[i]);

		if (covered < 0)
			result = covered;
		if (!covered)
			exposed = &devices[i];
	}
	note_failure(scan, result, "examine the network devices");
	if (exposed && !scan->result)
		refuse_packet_sockets(scan, netns, exposed);
	if (!exposed && !result)
		table_put(&scan->sandbox->covered_netns, &netns->inode, sizeof(netns->inode),
		          scan->sandbox);
}

static int list_netns(struct netns_handle *netns, void *context)
{
	struct scan *scan = context;

	if (netns == netns_host(scan->manager))
		return 0;
	if (scan->netns_count >= netns_handles_limit() / 2)
		return -EMFILE;
	netns->pinned = true;
	*APPEND(scan->namespaces, scan->netns_count) = netns;
	return 0;
}

int discovery_scan(struct sandbox *sandbox, bool running, struct error *error)
{
	struct scan scan = {
		.manager = sandbox->manager, .sandbox = sandbox, .running = running, .error = error
	};

	if (sandbox->runner.pid)
		return 0;
	table_clear(&sandbox->covered_netns, NULL);
	note_failure(&scan, sandbox_each_thread(sandbox, scan_thread, &scan),
	             "list the processes and their files");
	note_failure(&scan, netns_each(sandbox, list_netns, &scan), "list the network namespaces");
	for (size_t i = 0; i < scan.netns_count; i++)
		scan_netns(&scan, scan.namespaces[i]);
	for (size_t i = 0; i < scan.netns_count; i++)
		scan.namespaces[i]->pinned = false;
	worklist_remove(sandbox, DUE_RESCAN);

	int result = local_nets_update(sandbox);

	if (result && !scan.result)
		scan.result = fail(error, -result, "cannot let its guests reach each other: %m");
	table_clear(&scan.threads, NULL);
	free(scan.namespaces);
	return scan.result;
}

/* The links are hooked even if this fails: an unrecorded link is better than an unguarded one. */
static void record_links(struct sandbox *sandbox, bool any_new)
{
	struct error error;

	if (!any_new && !sandbox->links_unrecorded)
		return;
	sandbox->links_unrecorded = record_write(sandbox, sandbox->source,
	                                         WORD_EPOCH(sandbox->slot->word), &error) != 0;
	if (sandbox->links_unrecorded && any_new)
		complain("%s", error.text);
}

static int add_named(struct sandbox *sandbox, const json_t *names, struct error *error)
{
	int result = 0;

	for (size_t i = 0; !result && i < json_array_size(names); i++) {
		AUTO_JSON json_t *target = json_pack("{s:O}", "link", json_array_get(names, i));

		result = targets_add_given(sandbox, target, sandbox_is_populated(sandbox), error);
	}
	return result;
}

/* Those with these names, or with NULL those that a scan finds. */
static int guard_new_links(struct sandbox *sandbox, const json_t *names, struct error *error)
{
	links_prune(sandbox);

	size_t known = sandbox->link_count;
	int result =
		names ? add_named(sandbox, names, error) : discovery_scan(sandbox, true, error);

	record_links(sandbox, sandbox->link_count > known);
	result = links_hook(sandbox, error) ?: result;
	for (size_t i = known; i < sandbox->link_count; i++)
		if (kernel_of(sandbox)->link_hooks_exist(&sandbox->links[i].hooks) != 0)
			sandbox_notice(sandbox, "link", NULL, "now guarding %s too",
			               sandbox->links[i].name);
	links_prune(sandbox);
	return result;
}

int discovery_add_links(struct sandbox *sandbox, const json_t *names, struct error *error)
{
	if (names && sandbox->ending)
		return fail(error, EEXIST, "the sandbox '%s' is ending", sandbox->subject.name);
	return names ? guard_new_links(sandbox, names, error) : 0;
}

static void on_retry_timer(int fd, short what, void *sandbox)
{
	(void)fd, (void)what;
	worklist_add(sandbox, DUE_RESCAN);
}

static void rescan_after(struct sandbox *sandbox, __u64 pause)
{
	sandbox->retry_timer =
		sandbox->retry_timer
			?: evtimer_new(sandbox->manager->loop, on_retry_timer, sandbox);
	evtimer_add(sandbox->retry_timer,
	            &((struct timeval){ pause / SECOND, pause % SECOND / 1000 }));
}

void discovery_retry_if_failed(struct sandbox *sandbox)
{
	if (!sandbox->discovery_gap && !sandbox->links_unrecorded && !sandbox->coverage_stale) {
		sandbox->rescan_failures = 0;
		return;
	}
	rescan_after(sandbox, FIRST_RETRY << sandbox->rescan_failures);
	sandbox->rescan_failures += sandbox->rescan_failures < MAX_DOUBLINGS;
}

int discovery_rescan(struct sandbox *sandbox, struct error *error)
{
	if (sandbox->ending)
		return 0;

	AUTO_FREE char *before = TAKE(sandbox->discovery_gap);
	int result = guard_new_links(sandbox, NULL, error);

	if (result) {
		sandbox->discovery_gap = xstrdup(error->text);
		sandbox->partial = true;
		if (!before || strcmp(before, error->text) != 0)
			sandbox_notice(sandbox, "gap", NULL, "%s", error->text);
	} else if (before || sandbox->coverage_stale) {
		json_decref(coverage_gaps(sandbox, 0));
	}
	discovery_retry_if_failed(sandbox);
	return result;
}

void discovery_revisit(struct sandbox *sandbox)
{
	__u64 start = sandbox_now(sandbox);
	struct error reported;

	if (start < sandbox->rescans.not_before) {
		rescan_after(sandbox, sandbox->rescans.not_before - start);
		return;
	}
	discovery_rescan(sandbox, &reported);
	throttle_charge(&sandbox->rescans, start, sandbox_now(sandbox));
}
