#include "kubernetes/pod_table.h"

#include <string.h>

#include "kubernetes/object.h"
#include "util/clock.h"
#include "util/task.h"

void pod_enqueue(struct pod *pod)
{
	if (!pod->queued)
		TAILQ_INSERT_TAIL(&pod->pods->due, pod, queue);
	pod->queued = true;
	task_schedule(pod->pods->task);
}

static void on_timer(evutil_socket_t fd, short what, void *pod)
{
	(void)fd, (void)what;
	pod_enqueue(pod);
}

void pod_revisit(struct pod *pod, __u64 pause)
{
	evtimer_add(pod->timer, (&(struct timeval){ pause / SECOND, pause % SECOND / 1000 }));
}

struct pod *pod_find(const struct pods *pods, const char *uid)
{
	return uid ? table_get(&pods->by_uid, uid, strlen(uid)) : NULL;
}

void pod_add(void *context, const struct pod_record *record)
{
	struct pods *pods = context;
	struct pod *pod = xalloc(sizeof(*pod));

	*pod = (struct pod){ .pods = pods,
		             .record = *record,
		             .changed_at = clock_now(),
		             .timer = evtimer_new(kube_base(pods->setup.kube), on_timer, pod) };
	table_put(&pods->by_uid, record->uid, strlen(record->uid), pod);
}

void pod_free(void *context)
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

void pod_set_object(struct pod *pod, const json_t *object)
{
	AUTO_JSON json_t *old = pod->object;

	pod->object = json_incref((json_t *)object);
	pod->deleted = false;
}

struct pod *pod_of(struct pods *pods, const json_t *object)
{
	const char *uid = object_text(object, "metadata.uid");

	if (!pod_find(pods, uid))
		pod_add(pods, &(struct pod_record){ .uid = xstrdup(uid),
		                                    .sandbox = pod_sandbox_name(object) });
	return pod_find(pods, uid);
}
