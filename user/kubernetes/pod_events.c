#include "kubernetes/pod_events.h"

#include "kubernetes/event_queue.h"
#include "kubernetes/object.h"
#include "util/backoff.h"
#include "util/clock.h"

#define GATHER_MS 500 /* for the rest of a burst */
#define MAX_TRIES 8

#define HTTP_UNAUTHORIZED 401
#define HTTP_TOO_MANY_REQUESTS 429

struct pod_events {
	struct kube *kube;
	char *node;
	struct event_queue queue;
	struct event *timer;
	bool gathering;

	json_t *event; /* in flight, or waiting for another try */
	struct kube_call *call;
	struct backoff backoff;
	unsigned tries;
};

static void on_sent(void *context, const struct kube_reply *reply)
{
	struct pod_events *events = context;
	bool passing = !reply->status || reply->status >= 500 ||
	               reply->status == HTTP_UNAUTHORIZED ||
	               reply->status == HTTP_TOO_MANY_REQUESTS;

	events->call = NULL;
	if (passing && ++events->tries < MAX_TRIES) {
		timer_start_ms(events->timer, backoff_next(&events->backoff, reply->retry_after));
		return;
	}
	if (reply->problem)
		complain("cannot post an Event for the pod %s: %s",
		         object_text(events->event, "involvedObject.name"), reply->problem);
	else
		events->backoff = (struct backoff){ 0 };
	events->tries = 0;
	json_decref(TAKE(events->event));
	timer_start_ms(events->timer, 0);
}

static void complete(json_t *event, const char *node)
{
	AUTO_JSON json_t *now = object_time_now();
	AUTO_JSON json_t *rest =
		json_pack("{ss ss s{so} ss si sO sO s{ss ss} ss ss}", "apiVersion", "v1", "kind",
	                  "Event", "metadata", "name",
	                  json_sprintf("%.63s.%08x%08x", object_text(event, "involvedObject.uid"),
	                               arc4random(), arc4random()),
	                  "type", "Warning", "count", 1, "firstTimestamp", now, "lastTimestamp",
	                  now, "source", "component", "postern", "host", node, "reportingComponent",
	                  "postern", "reportingInstance", node);

	json_object_update(event, rest);
}

static void on_timer(int fd, short what, void *context)
{
	struct pod_events *events = context;
	__u64 now = clock_read(CLOCK_MONOTONIC), next = FOREVER;

	(void)fd, (void)what;
	events->gathering = false;
	if (!events->event && (events->event = event_queue_take(&events->queue, now, &next)))
		complete(events->event, events->node);
	if (!events->event) {
		if (next != FOREVER)
			timer_start_ms(events->timer, (next - now) / MILLISECOND + 1);
		return;
	}

	AUTO_FREE char *namespace =
		kube_escape(object_text(events->event, "involvedObject.namespace"));
	AUTO_FREE char *path = xasprintf("/api/v1/namespaces/%s/events", namespace);
	struct kube_request request = { .method = "POST",
		                        .path = path,
		                        .body = events->event,
		                        .done = on_sent,
		                        .context = events };

	events->call = kube_send(events->kube, &request);
}

static void wake(struct pod_events *events)
{
	if (events->event || events->gathering)
		return;
	events->gathering = true;
	timer_start_ms(events->timer, GATHER_MS);
}

void pod_events_denied(struct pod_events *events, const json_t *pod, const char *what,
                       unsigned long long count, bool audit)
{
	event_queue_deny(&events->queue, pod, what, count, audit);
	wake(events);
}

void pod_events_warn(struct pod_events *events, const json_t *pod, const char *reason,
                     const char *message)
{
	event_queue_warn(&events->queue, pod, reason, message);
	wake(events);
}

void pod_events_forget(struct pod_events *events, const json_t *pod)
{
	event_queue_forget(&events->queue, pod);
}

struct pod_events *pod_events_new(struct kube *kube, const char *node)
{
	struct pod_events *events = xalloc(sizeof(*events));

	events->kube = kube;
	events->node = xstrdup(node);
	events->timer = evtimer_new(kube_base(kube), on_timer, events);
	return events;
}

void pod_events_free(struct pod_events *events)
{
	kube_cancel(events->call);
	event_free(events->timer);
	event_queue_clear(&events->queue);
	json_decref(events->event);
	free(events->node);
	free(events);
}
