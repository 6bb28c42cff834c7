#include "kubernetes/pod_requests.h"

#include <errno.h>
#include <string.h>

#include "cni/protocol.h"
#include "kubernetes/object.h"
#include "kubernetes/pod_guard.h"
#include "kubernetes/pod_object.h"
#include "kubernetes/pod_targets.h"
#include "util/clock.h"
#include "util/text.h"

/* How long a pod that was fetched counts as newer than what the watch says of it. */
#define HEAD_START (2 * SECOND)

/* The one question to the API server about a pod that the watch has not brought. */
struct fetch {
	struct pods *pods;
	char *key;
	struct kube_call *call;
	json_t *object;
	struct event *timer;
};

/* A pod that the watch has not brought. */

void pod_fetch_free(void *context)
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
	pod_fetch_free(table_remove(&fetch->pods->fetches, fetch->key, strlen(fetch->key)));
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
	return pod_static_uid(object) ?: object_text(object, "metadata.uid");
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
	                                             : pod_find(pods, json_text(request, "uid"));

	if (is_meant(watched, request) && !pod->ahead_until)
		pod_set_object(pod, watched);
	if (pod && pod->object && !pod->deleted)
		return pod;

	AUTO_JSON json_t *object = fetched(pods, request);

	if (!is_meant(object, request))
		return NULL;
	pod = pod_of(pods, object);
	pod_set_object(pod, object);
	pod->ahead_until = clock_now() + HEAD_START;
	pod_revisit(pod, HEAD_START);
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
	int result = note_attachment(pod, request, netns, &links, error)
	                     ?: pod_reconcile(pod, links, error);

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
