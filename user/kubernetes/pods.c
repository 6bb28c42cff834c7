#include "kubernetes/pods.h"

#include <errno.h>
#include <string.h>
#include <sys/param.h>
#include <sys/queue.h>
#include <unistd.h>

#include "cni/protocol.h"
#include "events/event.h"
#include "kubernetes/object.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/pod_targets.h"
#include "util/cgroup.h"
#include "util/clock.h"
#include "util/table.h"
#include "util/task.h"
#include "util/text.h"

/* How often a selected pod that the plugin has not asked about is looked for on the node. The pause
 * is a quarter of the time since the last news of it, within these bounds. */
#define SHORTEST_SWEEP (250 * MILLISECOND)
#define LONGEST_SWEEP (5 * SECOND)

/* A deleted pod is remembered for its last events, and for as long as its cgroup exists. */
#define FAREWELL (5 * SECOND)

/* When a pod is deleted along with its policy, the news of the policy may come first. */
#define RELEASE_DELAY (500 * MILLISECOND)

#define FIRST_RETRY (50 * MILLISECOND)
#define LONGEST_RETRY (10 * SECOND)
#define QUIET_FAILURES 6 /* about 3 s, in which a daemon restarts */

/* How long a pod that was fetched counts as newer than what the watch says of it. */
#define HEAD_START (2 * SECOND)

/* A running pod that cannot be found on the node for this long is reported. */
#define MISSING_TIME (30 * SECOND)

/* How often the guarded pods' veths are checked. A new one may come with no news of the pod. */
#define LINK_CHECK_PAUSE (5 * SECOND)

/* A result of guard(): the pod does not run, so there is nothing to attach. */
#define NOT_RUNNING 1

struct pod {
	struct pods *pods;
	struct pod_record record;
	json_t *object; /* NULL until the cluster is listed */
	json_t *links;  /* the indexes of the veths that are known to be attached, or NULL */
	bool deleted;
	bool verified; /* its sandbox is known to exist, and the record to be true */
	bool behind;   /* the last visit left it otherwise than its policies say */
	bool reduced;  /* it has the ruling's reduced source, since the daemon refuses the whole */
	__u64 ahead_until, missing_since, release_at, changed_at;

	bool queued;
	TAILQ_ENTRY(pod) queue;
	struct event *timer;
	unsigned failures;
	char *reported; /* the failure that was last told */
};

/* The one question to the API server about a pod that the watch has not brought. */
struct fetch {
	struct pods *pods;
	char *key;
	struct kube_call *call;
	json_t *object;
	struct event *timer;
};

struct pods {
	struct pods_setup setup;
	struct cluster *cluster;
	char *cgroup_root;
	struct table by_uid, fetches;
	TAILQ_HEAD(, pod) due;
	struct task *task;
	struct event *link_check;
};

/* The table, and the queue of pods to look at. */

static void enqueue(struct pod *pod)
{
	if (!pod->queued)
		TAILQ_INSERT_TAIL(&pod->pods->due, pod, queue);
	pod->queued = true;
	task_schedule(pod->pods->task);
}

static void on_timer(evutil_socket_t fd, short what, void *pod)
{
	(void)fd, (void)what;
	enqueue(pod);
}

static void revisit(struct pod *pod, __u64 pause)
{
	evtimer_add(pod->timer, (&(struct timeval){ pause / SECOND, pause % SECOND / 1000 }));
}

static struct pod *find(const struct pods *pods, const char *uid)
{
	return uid ? table_get(&pods->by_uid, uid, strlen(uid)) : NULL;
}

static void add_pod(void *context, const struct pod_record *record)
{
	struct pods *pods = context;
	struct pod *pod = xalloc(sizeof(*pod));

	*pod = (struct pod){ .pods = pods,
		             .record = *record,
		             .changed_at = clock_now(),
		             .timer = evtimer_new(kube_base(pods->setup.kube), on_timer, pod) };
	table_put(&pods->by_uid, record->uid, strlen(record->uid), pod);
}

static void free_pod(void *context)
{
	struct pod *pod = context;

	if (pod->queued)
		TAILQ_REMOVE(&pod->pods->due, pod, queue);
	event_free(pod->timer);
	pod_record_clear(&pod->record);
	json_decref(pod->object);
	json_decref(pod->links);
	free(pod->reported);
	free(pod);
}

static void set_object(struct pod *pod, const json_t *object)
{
	AUTO_JSON json_t *old = pod->object;

	pod->object = json_incref((json_t *)object);
	pod->deleted = false;
}

static struct pod *pod_of(struct pods *pods, const json_t *object)
{
	const char *uid = object_text(object, "metadata.uid");

	if (!find(pods, uid))
		add_pod(pods, &(struct pod_record){ .uid = xstrdup(uid),
		                                    .sandbox = pod_sandbox_name(object) });
	return find(pods, uid);
}

/* Reporting. */

static void name_pod(json_t *event)
{
	const json_t *labels = json_object_get(event, "labels");

	if (json_text(labels, LABEL_UID))
		json_object_update_new(event, json_pack("{s:s*, s:s*}", "namespace",
		                                        json_text(labels, LABEL_NAMESPACE), "pod",
		                                        json_text(labels, LABEL_POD)));
}

static void report(const struct pod *pod, const char *notice, const char *reason,
                   const char *message)
{
	AUTO_JSON json_t *event = event_of_notice(NULL, notice, message);

	json_object_set_new(event, "labels", pod_labels(pod->object));
	name_pod(event);
	output_write(pod->pods->setup.output, event);
	if (reason)
		pod_events_warn(cluster_events(pod->pods->cluster), pod->object, reason, message);
}

static bool is_news(struct pod *pod, const char *message)
{
	if (pod->reported && !strcmp(pod->reported, message))
		return false;
	free(pod->reported);
	pod->reported = xstrdup(message);
	return true;
}

static void report_failure(struct pod *pod, const char *why)
{
	if (!is_news(pod, why))
		return;
	if (pod->reduced) {
		AUTO_FREE char *message = xasprintf(
			"its policies cannot be applied, so only the cluster's allow anything: %s",
			why);

		report(pod, "pod-change-failed", "PolicyReduced", message);
	} else if (pod->record.guarded) {
		AUTO_FREE char *message = xasprintf("the pod keeps its last policy: %s", why);

		report(pod, "pod-change-failed", "PolicyNotApplied", message);
	} else {
		report(pod, "pod-unguarded", NULL, why);
		cluster_report_unguarded(pod->pods->cluster, pod->object, why);
	}
}

/* Guarding. */

/* The kubelet runs a static pod under a uid of its own, and the API has only a mirror of it. */
static const char *static_uid(const json_t *object)
{
	return json_text(object_at(object, "metadata.annotations"), "kubernetes.io/config.mirror");
}

static bool has_address(const json_t *object)
{
	return *object_text(object, "status.podIP");
}

static bool is_attachable(const struct pod *pod)
{
	const struct pods_setup *setup = &pod->pods->setup;

	return !json_is_true(object_at(pod->object, "spec.hostNetwork")) &&
	       (strcmp(object_text(pod->object, "metadata.namespace"), setup->own_namespace) != 0 ||
	        strcmp(object_text(pod->object, "metadata.name"), setup->own_name) != 0);
}

/* After a reboot, the API server calls a pod running until the kubelet gets round to it. */
static int not_found(struct pod *pod, struct error *error)
{
	if (strcmp(object_text(pod->object, "status.phase"), "Running") != 0 ||
	    object_at(pod->object, "metadata.deletionTimestamp"))
		return NOT_RUNNING;
	pod->missing_since = pod->missing_since ?: clock_now();
	if (clock_now() - pod->missing_since < MISSING_TIME)
		return NOT_RUNNING;
	if (static_uid(pod->object))
		return fail(error, ESRCH,
		            "this static pod started without Postern's CNI plugin; restart it");
	return fail(error, ESRCH, "the pod's processes are in no pod cgroup below %s",
	            pod->pods->cgroup_root);
}

/* Finds the cgroup and veths of a pod that the plugin is not asking about now. This goes by the
 * API's uid alone: anybody may write a mirror's annotation, so the runtime must vouch for one. */
static int locate(struct pod *pod, json_t **names, struct error *error)
{
	struct pod_record *record = &pod->record;

	record->cgroup =
		record->cgroup ?: pod_find_cgroup(pod->pods->cgroup_root, record->uid, NULL);
	if (!record->cgroup || access(record->cgroup, F_OK))
		return not_found(pod, error);

	AUTO_JSON json_t *links =
		json_copy(json_object_get(record->attachment, "links")) ?: json_array();
	int result = pod_links_of_cgroup(record->cgroup, links, error)
	                     ?: pod_link_names(links, names, error);

	if (result || record->attachment || json_array_size(*names))
		return result;
	return has_address(pod->object) && pod_has_processes(record->cgroup)
	               ? 0
	               : not_found(pod, error);
}

static int attach_running(struct pod *pod, const struct ruling *ruling, struct error *error)
{
	const struct cluster_dns *dns = &pod->pods->setup.dns;
	AUTO_JSON json_t *links = NULL, *nothing = json_object();
	int result = locate(pod, &links, error);

	if (result)
		return result;
	result = pod_sandbox_create(&pod->record, pod->object, dns, links, ruling->source, error);

	/* It has no last policy to keep, and must not stay open. */
	if (result == -EINVAL || result == -EREMOTEIO)
		result = pod_sandbox_create(&pod->record, pod->object, dns, links, nothing, error);
	if (result == -EINVAL || result == -ENOENT || result == -EREMOTEIO)
		pod->record.guarded = false;
	return result;
}

/* The daemon may refuse a source that loads, such as an `http` rule on a node without a CA. The pod
 * cannot then stay as it is: a namespace could hold off a cluster policy's new denial that way. */
static int apply(struct pod *pod, const struct ruling *ruling, struct error *error)
{
	int result = pod_sandbox_update(&pod->record, ruling->source, ruling->lockdown, error);
	bool refused =
		result == -EINVAL || (result == -EREMOTEIO && pod->failures >= QUIET_FAILURES);

	pod->reduced = refused && ruling->reduced &&
	               !pod_sandbox_update(&pod->record, ruling->reduced, ruling->lockdown,
	                                   &(struct error){ "" });
	return result;
}

static void set_links(struct pod *pod, json_t *links)
{
	AUTO_JSON json_t *old = pod->links;

	pod->links = json_incref(links);
}

static bool has_lost_a_link(const struct pod *pod)
{
	AUTO_JSON json_t *names = NULL;

	return pod_link_names(pod->links, &names, &(struct error){ "" }) ||
	       json_array_size(names) < json_array_size(pod->links);
}

/* The runtime may make a pod's network anew while the plugin is not in its list. The cgroup is the
 * same, so only the veth is left to attach. */
static int follow_links(struct pod *pod, bool was_guarded, struct error *error)
{
	struct pod_record *record = &pod->record;
	const json_t *known = pod->links ?: json_object_get(record->attachment, "links");

	if ((json_array_size(pod->links) && !has_lost_a_link(pod)) ||
	    !pod_has_processes(record->cgroup))
		return 0;

	AUTO_JSON json_t *found = json_array(), *names = NULL;
	int result = pod_links_of_cgroup(record->cgroup, found, error)
	                     ?: pod_link_names(found, &names, error);

	if (result || !json_array_size(names))
		return result;
	result = pod_sandbox_add_links(record, names, error);
	if (result)
		return result;

	bool changed = known && !json_equal(known, found);

	set_links(pod, found);
	if (changed && was_guarded)
		report(pod, "pod-slipped", "GuardedLate",
		       "the pod's network was made anew without Postern's CNI plugin, and its veth "
		       "was unguarded until now");
	if (!changed || !record->attachment)
		return 0;
	json_object_set(record->attachment, "links", found);
	return pod_record_write(record, error);
}

/* `links` are the veths of a pod that is waiting for the plugin, and otherwise NULL. */
static int guard(struct pod *pod, const struct ruling *ruling, const json_t *links,
                 struct error *error)
{
	struct pod_record *record = &pod->record;
	int result = pod->verified && !links ? 1 : pod_sandbox_exists(record, error);

	pod->verified = pod->reduced = false;
	if (result < 0)
		return result;

	bool was_guarded = record->guarded = result;

	if (!was_guarded)
		set_links(pod, NULL);
	if (!result && links && !record->cgroup)
		return fail(
			error, ESRCH,
			"it has no cgroup below %s; the kubelet needs cgroupsPerQOS, and the node "
			"cgroup v2",
			pod->pods->cgroup_root);
	if (result)
		result = links ? pod_sandbox_add_links(record, links, error) : 0;
	else if (links)
		result = pod_sandbox_create(record, pod->object, &pod->pods->setup.dns, links,
		                            ruling->source, error);
	else
		result = attach_running(pod, ruling, error);
	if (!result && links)
		set_links(pod, json_object_get(record->attachment, "links"));
	if (!result) {
		/* Neither step may hold off the other. */
		struct error link_error;
		int applied = apply(pod, ruling, error);
		int followed = links ? 0 : follow_links(pod, was_guarded, &link_error);

		result = applied ?: followed;
		if (!applied && followed)
			*error = link_error;
	}
	pod->verified = !result;
	if (!result)
		pod->missing_since = 0;
	if (result || record->seen)
		return result;
	report(pod, "pod-slipped", "GuardedLate",
	       "the pod started without Postern's CNI plugin, and was unguarded until now");
	record->seen = true;
	return pod_record_write(record, error);
}

/* A pod that is deleted together with its policy runs on for its grace period. And while a watch
 * is behind, a policy that selects the pod may be missing; every pod is visited afterwards. */
static bool must_stay_guarded(const struct pod *pod)
{
	return pod->record.guarded && (cluster_is_terminating(pod->pods->cluster, pod->object) ||
	                               cluster_problem(pod->pods->cluster));
}

static int release_after_delay(struct pod *pod, struct error *error)
{
	__u64 now = clock_now();

	pod->release_at = pod->release_at ?: now + RELEASE_DELAY;
	if (now >= pod->release_at)
		return pod_sandbox_end(&pod->record, error);
	revisit(pod, pod->release_at - now);
	return 0;
}

static int release(struct pod *pod, struct error *error)
{
	struct pod_record *record = &pod->record;

	pod->verified = false;
	if (must_stay_guarded(pod))
		return 0;
	if (record->guarded)
		return release_after_delay(pod, error);
	if (record->seen || !has_address(pod->object) || !is_attachable(pod))
		return 0;

	/* A sandbox may be left from an agent that could not write its record. */
	int result = pod_sandbox_end(record, error);

	record->seen = !result;
	return result ?: pod_record_write(record, error);
}

static int reconcile(struct pod *pod, const json_t *links, struct error *error)
{
	AUTO(ruling_clear) struct ruling ruling = { 0 };
	int result = cluster_judge(pod->pods->cluster, pod->object, &ruling, error);

	if (result)
		return result;

	bool wanted = ruling.selected && is_attachable(pod);

	if (wanted || must_stay_guarded(pod))
		pod->release_at = 0;
	result = wanted ? guard(pod, &ruling, links, error) : release(pod, error);
	if (wanted && pod->record.guarded)
		pod->behind = result < 0 && (!pod_sandbox_is_current(&pod->record, ruling.source,
		                                                     ruling.lockdown) ||
		                             has_lost_a_link(pod));
	else
		pod->behind = wanted ? has_address(pod->object) : pod->record.guarded;
	if (result < 0)
		return result;
	pod->failures = 0;
	if (pod->reported)
		cluster_report_unguarded(pod->pods->cluster, pod->object, NULL);
	free(TAKE(pod->reported));
	return result;
}

/* A pod that is deleted by force may run on, and keeps its sandbox until its cgroup goes. */
static void bid_farewell(struct pod *pod)
{
	if (pod->record.guarded && pod->record.cgroup && !access(pod->record.cgroup, F_OK)) {
		revisit(pod, FAREWELL);
		return;
	}
	if (pod->object)
		pod_events_forget(cluster_events(pod->pods->cluster), pod->object);
	pod_record_remove(&pod->record);
	free_pod(table_remove(&pod->pods->by_uid, pod->record.uid, strlen(pod->record.uid)));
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
		set_object(pod, watched_object(pod) ?: pod->object);
	}

	int result = reconcile(pod, NULL, &error);

	if (result < 0 && result != -EAGAIN) {
		/* A daemon that comes back has every pod verified at once. */
		revisit(pod, MIN(FIRST_RETRY << MIN(pod->failures, 10), LONGEST_RETRY));
		if ((++pod->failures > QUIET_FAILURES || result == -EINVAL) && pod->behind)
			report_failure(pod, error.text);
	} else if (pod->ahead_until ||
	           (result == NOT_RUNNING && !pod_object_has_ended(pod->object))) {
		__u64 pause = pod->ahead_until ? 0 : (clock_now() - pod->changed_at) / 4;

		revisit(pod, MIN(MAX(pause, SHORTEST_SWEEP), LONGEST_SWEEP));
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
		    has_lost_a_link(pod) && pod_has_processes(pod->record.cgroup))
			enqueue(pod);
}

/* The cluster's news. */

static void on_pod_changed(void *context, const json_t *object)
{
	struct pod *pod = pod_of(context, object);

	if (!pod->ahead_until)
		set_object(pod, object);
	pod->changed_at = clock_now();
	enqueue(pod);
}

static void mark_deleted(struct pod *pod)
{
	pod->deleted = true;
	pod->ahead_until = 0; /* or the watch could never bring it back */
	revisit(pod, FAREWELL);
}

static void on_pod_deleted(void *context, const json_t *object)
{
	struct pod *pod = find(context, object_text(object, "metadata.uid"));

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

/* A pod that the watch has not brought. */

static void free_fetch(void *context)
{
	struct fetch *fetch = context;

	kube_cancel(fetch->call);
	event_free(fetch->timer);
	json_decref(fetch->object);
	free(fetch->key);
	free(fetch);
}

static void on_fetch_expired(evutil_socket_t fd, short what, void *context)
{
	struct fetch *fetch = context;

	(void)fd, (void)what;
	free_fetch(table_remove(&fetch->pods->fetches, fetch->key, strlen(fetch->key)));
}

static void on_fetched(void *context, const struct kube_reply *reply)
{
	struct fetch *fetch = context;
	const json_t *object = json_array_get(json_object_get(reply->body, "items"), 0);

	fetch->call = NULL;
	fetch->object = object && !reply->problem ? pod_object_trim(object) : NULL;
}

/* The plugin's next attempt finds the answer. A list needs no right beyond the watch's. */
static json_t *fetched(struct pods *pods, const json_t *request)
{
	AUTO_FREE char *namespace = kube_escape(object_text(request, "namespace"));
	AUTO_FREE char *selector = xasprintf("metadata.name=%s,spec.nodeName=%s",
	                                     object_text(request, "pod"), pods->setup.node);
	AUTO_FREE char *escaped = kube_escape(selector);
	const char *key = object_text(request, "container");
	struct fetch *fetch = table_get(&pods->fetches, key, strlen(key));

	if (fetch)
		return TAKE(fetch->object);

	AUTO_FREE char *path =
		xasprintf("/api/v1/namespaces/%s/pods?fieldSelector=%s", namespace, escaped);

	fetch = xalloc(sizeof(*fetch));
	*fetch = (struct fetch){
		.pods = pods,
		.key = xstrdup(key),
		.timer = evtimer_new(kube_base(pods->setup.kube), on_fetch_expired, fetch),
		.call = kube_send(pods->setup.kube, &(struct kube_request){ .path = path,
		                                                            .done = on_fetched,
		                                                            .context = fetch })
	};
	evtimer_add(fetch->timer, &(struct timeval){ .tv_sec = 60 });
	table_put(&pods->fetches, key, strlen(key), fetch);
	return NULL;
}

/* The plugin's requests. */

static const char *runtime_uid(const json_t *object)
{
	return static_uid(object) ?: object_text(object, "metadata.uid");
}

static bool is_meant(const json_t *object, const json_t *request)
{
	return object &&
	       (!json_text(request, "uid") || json_says(request, "uid", runtime_uid(object)));
}

static struct pod *pod_of_request(struct pods *pods, const json_t *request)
{
	const json_t *watched = cluster_pod(pods->cluster, object_text(request, "namespace"),
	                                    object_text(request, "pod"));
	struct pod *pod = is_meant(watched, request) ? pod_of(pods, watched)
	                                             : find(pods, json_text(request, "uid"));

	if (is_meant(watched, request) && !pod->ahead_until)
		set_object(pod, watched);
	if (pod && pod->object && !pod->deleted)
		return pod;

	AUTO_JSON json_t *object = fetched(pods, request);

	if (!is_meant(object, request))
		return NULL;
	pod = pod_of(pods, object);
	set_object(pod, object);
	pod->ahead_until = clock_now() + HEAD_START;
	revisit(pod, HEAD_START);
	return pod;
}

static int note_attachment(struct pod *pod, const json_t *request, int netns, json_t **names,
                           struct error *error)
{
	struct pod_record *record = &pod->record;
	AUTO_JSON json_t *links = json_array();
	int result = netns < 0 ? pod_links_of_result(object_at(request, "interfaces"), links, error)
	                       : pod_links_of_netns(netns, links, error);

	if (result)
		return result;
	free(record->cgroup);
	record->cgroup = pod_find_cgroup(pod->pods->cgroup_root, runtime_uid(pod->object),
	                                 json_text(request, "cgroup"));
	json_decref(record->attachment);
	record->attachment = object_pick(
		request, (const char *const[]){ "network", "container", "ifname", "dns", NULL });
	json_object_set(record->attachment, "links", links);
	record->seen = true;
	if (pod_record_write(record, error))
		complain("%s", error->text);
	return pod_link_names(links, names, error);
}

static int code_of(int result)
{
	if (result >= 0)
		return 0;
	return result == -EINVAL || result == -ENOENT || result == -EREMOTEIO || result == -ESRCH
	               ? -CNI_NOT_GUARDED
	               : -CNI_TRY_AGAIN;
}

static int serve_pod(struct pods *pods, const json_t *request, int netns, struct error *error)
{
	const char *problem = cluster_problem(pods->cluster);
	struct pod *pod = problem ? NULL : pod_of_request(pods, request);
	AUTO_JSON json_t *links = NULL;

	if (!pod)
		return fail(error, CNI_TRY_AGAIN, "Postern cannot tell which policies apply: %s",
		            problem ?: "the API server has no such pod on this node");

	/* CHECK mends what it can, as ADD would. */
	int result =
		note_attachment(pod, request, netns, &links, error) ?: reconcile(pod, links, error);

	if (result < 0)
		error_format(error, 0, "Postern cannot guard the pod: %s", error->text);
	return code_of(result);
}

static bool is_same_attachment(const json_t *attachment, const json_t *other, const char *id_key)
{
	return json_says(attachment, "container", object_text(other, id_key)) &&
	       json_says(attachment, "ifname", object_text(other, "ifname"));
}

static bool has_ended(const json_t *attachment, const json_t *request)
{
	const json_t *valid;
	size_t i;

	if (!json_says(attachment, "network", object_text(request, "network")))
		return false;
	if (json_says(request, "command", "DEL"))
		return is_same_attachment(attachment, request, "container");
	json_array_foreach(json_object_get(request, "valid"), i, valid)
		if (is_same_attachment(attachment, valid, "containerID"))
			return false;
	return true;
}

/* The sandbox stays until the pod's cgroup goes. So whatever still runs there is guarded, and a pod
 * whose network is made anew keeps its spent budget. */
static void forget_attachments(struct pods *pods, const json_t *request)
{
	struct error error;
	struct pod *pod;

	table_foreach(&pods->by_uid, pod) {
		if (!has_ended(pod->record.attachment, request))
			continue;
		json_decref(TAKE(pod->record.attachment));
		if (pod_record_write(&pod->record, &error))
			complain("%s", error.text);
	}
}

int pods_serve(struct pods *pods, const json_t *request, int netns, struct error *error)
{
	if (json_says(request, "command", "ADD") || json_says(request, "command", "CHECK"))
		return serve_pod(pods, request, netns, error);
	if (json_says(request, "command", "DEL") || json_says(request, "command", "GC"))
		forget_attachments(pods, request);
	else if (!json_says(request, "command", "STATUS"))
		return fail(error, CNI_BAD_ENVIRONMENT, "the agent knows no command '%s'",
		            object_text(request, "command"));
	return 0;
}

/* The daemon's news. */

void pods_verify(struct pods *pods)
{
	struct pod *pod;

	table_foreach(&pods->by_uid, pod) {
		pod->verified = false;
		if (!pod->deleted)
			enqueue(pod);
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
	struct pod *pod = find(pods, json_text(json_object_get(event, "labels"), LABEL_UID));

	name_pod(event);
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
		enqueue(pod);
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
		cgroup_root(&pods->cgroup_root, error) ?: pod_records_read(add_pod, pods, error);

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
	table_clear(&pods->fetches, free_fetch);
	table_clear(&pods->by_uid, free_pod);
	if (pods->cluster)
		cluster_close(pods->cluster);
	task_free(pods->task);
	event_free(pods->link_check);
	free(pods->cgroup_root);
	free(pods);
}
