#include "kubernetes/pods.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "kubernetes/object.h"
#include "kubernetes/pod_guard.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/pod_requests.h"
#include "kubernetes/pod_targets.h"
#include "util/cgroup.h"
#include "util/clock.h"
#include "util/task.h"
#include "util/text.h"

/* How often a selected pod that the plugin has not asked about is looked for on the node. The pause
 * is a quarter of the time since the last news of it, within these bounds. */
#define SHORTEST_SWEEP (250 * MILLISECOND)
#define LONGEST_SWEEP (5 * SECOND)

/* A deleted pod is remembered for its last events, and for as long as its cgroup exists. */
#define FAREWELL (5 * SECOND)

#define FIRST_RETRY (50 * MILLISECOND)
#define LONGEST_RETRY (10 * SECOND)

/* How often the guarded pods' veths are checked. A new one may come with no news of the pod. */
#define LINK_CHECK_PAUSE (5 * SECOND)

/* A pod that is deleted by force may run on, and keeps its sandbox until its cgroup goes. */
static void bid_farewell(struct pod *pod)
{
	if (pod->record.guarded && pod->record.cgroup && !access(pod->record.cgroup, F_OK)) {
		pod_revisit(pod, FAREWELL);
		return;
	}
	if (pod->object)
		pod_events_forget(cluster_events(pod->pods->cluster), pod->object);
	pod_record_remove(&pod->record);
	pod_free(table_remove(&pod->pods->by_uid, pod->record.uid, strlen(pod->record.uid)));
}

static const json_t *watched_object(const struct pod *pod)
{
	const json_t *object =
		cluster_pod(pod->pods->cluster, object_text(pod->object, "metadata.namespace"),
	                    object_text(pod->object, "metadata.name"));

	return strcmp(object_text(object, "metadata.uid"), pod->record.uid) ? NULL : object;
}

static void visit(struct pod *pod)
{
	struct error error;

	if (pod->deleted) {
		bid_farewell(pod);
		return;
	}
	if (!pod->object)
		return;
	if (pod->ahead_until && clock_now() >= pod->ahead_until) {
		pod->ahead_until = 0;
		pod_set_object(pod, watched_object(pod) ?: pod->object);
	}

	int result = pod_reconcile(pod, NULL, &error);

	if (result < 0 && result != -EAGAIN) {
		/* A daemon that comes back has every pod verified at once. */
		pod_revisit(pod, MIN(FIRST_RETRY << MIN(pod->failures, 10), LONGEST_RETRY));
		if ((++pod->failures > QUIET_FAILURES || result == -EINVAL) && pod->behind)
			pod_report_failure(pod, error.text);
	} else if (pod->ahead_until ||
	           (result == NOT_RUNNING && !pod_object_has_ended(pod->object))) {
		__u64 pause = pod->ahead_until ? 0 : (clock_now() - pod->changed_at) / 4;

		pod_revisit(pod, MIN(MAX(pause, SHORTEST_SWEEP), LONGEST_SWEEP));
	}
}

/* One pod at a time, so that the plugin's requests come in between. */
static bool step(void *context)
{
	struct pods *pods = context;
	struct pod *pod = TAILQ_FIRST(&pods->due);

	if (!pod)
		return false;
	TAILQ_REMOVE(&pods->due, pod, queue);
	pod->queued = false;
	visit(pod);
	return true;
}

static void on_link_check(evutil_socket_t fd, short what, void *context)
{
	struct pods *pods = context;
	struct pod *pod;

	(void)fd, (void)what;
	table_foreach(&pods->by_uid, pod)
		if (pod->record.guarded && !pod->deleted && !pod->failures &&
		    pod_has_lost_a_link(pod) && pod_has_processes(pod->record.cgroup))
			pod_enqueue(pod);
}

/* The cluster's news. */

static void on_pod_changed(void *context, const json_t *object)
{
	struct pod *pod = pod_of(context, object);

	if (!pod->ahead_until)
		pod_set_object(pod, object);
	pod->changed_at = clock_now();
	pod_enqueue(pod);
}

static void mark_deleted(struct pod *pod)
{
	pod->deleted = true;
	pod->ahead_until = 0; /* or the watch could never bring it back */
	pod_revisit(pod, FAREWELL);
}

static void on_pod_deleted(void *context, const json_t *object)
{
	struct pod *pod = pod_find(context, object_text(object, "metadata.uid"));

	if (pod)
		mark_deleted(pod);
}

static void on_current(void *context)
{
	struct pods *pods = context;
	struct pod *pod;

	table_foreach(&pods->by_uid, pod)
		if (!pod->deleted && (!pod->object || !watched_object(pod)))
			mark_deleted(pod);
}

/* The daemon's news. */

void pods_verify(struct pods *pods)
{
	struct pod *pod;

	table_foreach(&pods->by_uid, pod) {
		pod->verified = false;
		if (!pod->deleted)
			pod_enqueue(pod);
	}
}

static void count_denial(const struct pod *pod, const json_t *event)
{
	const char *host = json_text(event, "name") ?: object_text(event, "addr");
	json_int_t port = json_integer_value(json_object_get(event, "port"));
	AUTO_FREE char *place =
		port ? xasprintf(strchr(host, ':') ? "[%s]:%lld" : "%s:%lld", host, port)
		     : xstrdup(host);
	AUTO_FREE char *what = xasprintf("%s (%s)", place, object_text(event, "reason"));

	pod_events_denied(cluster_events(pod->pods->cluster), pod->object, what,
	                  json_integer_value(json_object_get(event, "count")) ?: 1,
	                  json_says(event, "verdict", "would-deny"));
}

void pods_take_event(struct pods *pods, json_t *event)
{
	struct pod *pod = pod_find(pods, json_text(json_object_get(event, "labels"), LABEL_UID));

	pod_name_event(event);
	if (!pod || !pod->object)
		return;
	json_object_set_new(event, "labels", pod_labels(pod->object));
	if (pod->deleted)
		return;
	if (json_says(event, "verdict", "deny") || json_says(event, "verdict", "would-deny"))
		count_denial(pod, event);

	/* Somebody may have ended the sandbox, or lifted its lockdown, behind the agent's back. */
	if (json_says(event, "verdict", "notice") && pod->verified &&
	    (json_says(event, "notice", "detach") || pod->record.lockdown)) {
		pod->verified = false;
		pod_enqueue(pod);
	}
}

const char *pods_problem(const struct pods *pods)
{
	return cluster_problem(pods->cluster);
}

int pods_start(const struct pods_setup *setup, struct pods **out, struct error *error)
{
	struct pods *pods = *out = xalloc(sizeof(*pods));

	pods->setup = *setup;
	TAILQ_INIT(&pods->due);
	pods->task = task_new(kube_base(setup->kube), clock_now, step, pods);
	pods->link_check = event_new(kube_base(setup->kube), -1, EV_PERSIST, on_link_check, pods);
	event_add(pods->link_check, &(struct timeval){ .tv_sec = LINK_CHECK_PAUSE / SECOND });

	int result =
		cgroup_root(&pods->cgroup_root, error) ?: pod_records_read(pod_add, pods, error);

	if (!result)
		pods->cluster =
			cluster_open(setup->kube, setup->node,
		                     &(struct cluster_hooks){ on_pod_changed, on_pod_deleted,
		                                              on_current, pods });
	return result;
}

void pods_stop(struct pods *pods)
{
	if (!pods)
		return;
	table_clear(&pods->fetches, pod_fetch_free);
	table_clear(&pods->by_uid, pod_free);
	if (pods->cluster)
		cluster_close(pods->cluster);
	task_free(pods->task);
	event_free(pods->link_check);
	free(pods->cgroup_root);
	free(pods);
}
