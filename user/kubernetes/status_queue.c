#include "kubernetes/status_queue.h"

#include <limits.h>

#include "util/backoff.h"
#include "util/clock.h"

#define PAUSE_MS 20 /* between requests */
#define REFUSED_MS 60000

#define HTTP_NOT_FOUND 404
#define HTTP_CONFLICT 409
#define HTTP_UNPROCESSABLE 422

struct status_queue {
	struct kube *kube;
	const struct policy_watches *watches;
	status_patcher *patcher;
	void *context;
	json_t *due; /* a time in milliseconds, by key */
	json_int_t not_before;
	struct backoff backoff;
	struct event *timer;
	struct kube_call *call;
	char *key; /* of the call */
};

static json_int_t now_ms(void)
{
	return (json_int_t)(clock_read(CLOCK_MONOTONIC) / MILLISECOND);
}

void status_queue_add(struct status_queue *queue, const char *key, unsigned delay_ms)
{
	const json_t *queued = json_object_get(queue->due, key);
	json_int_t due = now_ms() + jittered(delay_ms);

	if (!queued || due < json_integer_value(queued))
		json_object_set_new(queue->due, key, json_integer(due));
	timer_start_ms(queue->timer, 0);
}

static void on_patched(void *context, const struct kube_reply *reply)
{
	struct status_queue *queue = context;
	AUTO_FREE char *key = TAKE(queue->key);

	queue->call = NULL;
	queue->not_before = now_ms() + PAUSE_MS;
	timer_start_ms(queue->timer, PAUSE_MS);
	if (!reply->problem || reply->status == HTTP_NOT_FOUND) {
		queue->backoff = (struct backoff){ 0 };
		return;
	}
	complain("cannot write the status of the policy %s: %s", key, reply->problem);
	/* One policy's own trouble must not hold up the others. */
	if (reply->status == HTTP_CONFLICT || reply->status == HTTP_UNPROCESSABLE) {
		status_queue_add(queue, key, REFUSED_MS);
		return;
	}
	queue->not_before += backoff_next(&queue->backoff, reply->retry_after);
	status_queue_add(queue, key, 0);
}

static void patch(struct status_queue *queue, const char *key)
{
	const json_t *policy = policy_watches_find(queue->watches, key);
	AUTO_JSON json_t *status = policy ? queue->patcher(queue->context, policy) : NULL;

	if (!status)
		return;
	queue->key = xstrdup(key);
	queue->call = policy_object_patch(queue->kube, policy, status, on_patched, queue);
}

static void on_timer(int fd, short what, void *context)
{
	struct status_queue *queue = context;
	json_int_t now = now_ms(), earliest = LLONG_MAX;
	const char *key;
	json_t *value;
	void *next;

	(void)fd, (void)what;
	json_object_foreach_safe(queue->due, next, key, value)
	{
		json_int_t due = MAX(json_integer_value(value), queue->not_before);

		if (queue->call)
			return;
		if (due > now) {
			earliest = MIN(earliest, due);
			continue;
		}
		patch(queue, key);
		json_object_del(queue->due, key);
	}
	if (earliest != LLONG_MAX)
		timer_start_ms(queue->timer, earliest - now);
}

struct status_queue *status_queue_new(struct kube *kube, const struct policy_watches *watches,
                                      status_patcher *patcher, void *context)
{
	struct status_queue *queue = xalloc(sizeof(*queue));

	*queue = (struct status_queue){ .kube = kube,
		                        .watches = watches,
		                        .patcher = patcher,
		                        .context = context,
		                        .due = json_object(),
		                        .timer = evtimer_new(kube_base(kube), on_timer, queue) };
	return queue;
}

void status_queue_free(struct status_queue *queue)
{
	kube_cancel(queue->call);
	event_free(queue->timer);
	json_decref(queue->due);
	free(queue->key);
	free(queue);
}
