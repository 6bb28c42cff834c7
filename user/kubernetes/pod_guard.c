#include "kubernetes/pod_guard.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "events/event.h"
#include "kubernetes/object.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/pod_targets.h"
#include "util/clock.h"
#include "util/text.h"

/* When a pod is deleted along with its policy, the news of the policy may come first. */
#define RELEASE_DELAY (500 * MILLISECOND)

/* A running pod that cannot be found on the node for this long is reported. */
#define MISSING_TIME (30 * SECOND)

/* Reporting. */

void pod_name_event(json_t *event)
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
	pod_name_event(event);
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

void pod_report_failure(struct pod *pod, const char *why)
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

const char *pod_static_uid(const json_t *object)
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
	if (pod_static_uid(pod->object))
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

bool pod_has_lost_a_link(const struct pod *pod)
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

	if ((json_array_size(pod->links) && !pod_has_lost_a_link(pod)) ||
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
	pod_revisit(pod, pod->release_at - now);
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

int pod_reconcile(struct pod *pod, const json_t *links, struct error *error)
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
		                             pod_has_lost_a_link(pod));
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
