/* This follows "Efficient detection of changes" in Kubernetes API Concepts. */
#include "kubernetes/watch.h"

#include <string.h>

#include "kubernetes/object.h"
#include "kubernetes/splitter.h"
#include "util/backoff.h"
#include "util/clock.h"
#include "util/text.h"

#define PAGE_SIZE_QUERY "limit=500"
#define METADATA "application/json;as=PartialObjectMetadata%s;g=meta.k8s.io;v=v1,application/json"
#define LIST_SECONDS 90
#define WATCH_SECONDS 300 /* up to twice that */
#define WATCH_GRACE_SECONDS 30
#define HEADERS_MS 15000
#define SILENCE_MS 150000 /* servers send a bookmark about once a minute, but promise none */
#define CATCH_UP_MS 200   /* for the events that a resumed watch had missed */
#define SHORT_WATCH SECOND
#define HEALTHY_WATCH (60 * SECOND)

#define HTTP_GONE 410
#define HTTP_TOO_MANY_REQUESTS 429
#define HTTP_TIMEOUT 504 /* also for a version that the server has not reached */

struct kube_watch {
	struct kube *kube;
	struct kube_watch_spec spec;
	json_t *objects;
	char *version; /* to list or watch from; "" for the newest */
	bool must_list, just_listed, current;
	char *problem;
	struct backoff backoff;
	struct event *retry, *deadline, *delivery, *caught_up;

	/* Of the request in flight. */
	struct kube_call *call;
	struct splitter splitter;
	json_t *listed;  /* the pages so far, by key */
	json_t *pending; /* events, which wait until libcurl's callback has returned */
	json_t *refusal; /* the Status in an ERROR event */
	__u64 opened;    /* when the watch's headers came, or 0 */
	bool malformed;
};

static void set_text(char **place, const char *text)
{
	char *copy = xstrdup(text);

	free(*place);
	*place = copy;
}

static void set_current(struct kube_watch *watch, bool current)
{
	if (watch->current == current)
		return;
	watch->current = current;
	if (watch->spec.state_changed)
		watch->spec.state_changed(watch->spec.context);
}

static void store(struct kube_watch *watch, const char *key, json_t *after)
{
	AUTO_JSON json_t *before = json_incref(json_object_get(watch->objects, key));

	if (before && (!after || strcmp(object_text(before, "metadata.uid"),
	                                object_text(after, "metadata.uid")) != 0)) {
		json_object_del(watch->objects, key);
		watch->spec.changed(watch->spec.context, before, NULL);
		json_decref(TAKE(before));
	}
	if (!after || json_equal(before, after))
		return;
	json_object_set(watch->objects, key, after);
	watch->spec.changed(watch->spec.context, before, after);
}

static void deliver(struct kube_watch *watch)
{
	json_t *event;
	size_t index;

	json_array_foreach(watch->pending, index, event)
		store(watch, json_text(event, "key"), json_object_get(event, "object"));
	json_array_clear(watch->pending);
}

static void end_request(struct kube_watch *watch)
{
	kube_cancel(TAKE(watch->call));
	splitter_clear(&watch->splitter);
	json_decref(TAKE(watch->refusal));
	evtimer_del(watch->deadline);
	evtimer_del(watch->caught_up);
	if (watch->opened && clock_read(CLOCK_MONOTONIC) - watch->opened > HEALTHY_WATCH)
		watch->backoff = (struct backoff){ 0 };
	watch->opened = 0;
	watch->malformed = false;
}

static void retry_later(struct kube_watch *watch, const char *why, unsigned retry_after)
{
	AUTO_FREE char *problem = xasprintf("cannot follow %s: %s", watch->spec.path, why);

	if (watch->current || !watch->backoff.step_ms || watch->backoff.step_ms == BACKOFF_LAST_MS)
		complain("%s; trying again", problem);
	set_text(&watch->problem, problem);
	end_request(watch);
	json_object_clear(watch->listed);
	watch->must_list |= watch->spec.consistent;
	watch->just_listed = false;
	timer_start_ms(watch->retry, backoff_next(&watch->backoff, retry_after));
	set_current(watch, false);
}

static void take_item(struct kube_watch *watch, const json_t *item)
{
	AUTO_FREE char *key = object_key(item);

	json_object_set_new(watch->listed, key, watch->spec.trim(item));
}

static void take_event(struct kube_watch *watch, const json_t *event)
{
	json_t *object = json_object_get(event, "object");
	const char *version = object_text(object, "metadata.resourceVersion");
	bool present = json_says(event, "type", "ADDED") || json_says(event, "type", "MODIFIED");
	AUTO_FREE char *key = object_key(object);

	if (json_says(event, "type", "ERROR") && object) {
		watch->refusal = json_incref(object);
		return;
	}
	if (present || json_says(event, "type", "DELETED"))
		watch->malformed = !*key || !*version;
	else
		watch->malformed = !json_says(event, "type", "BOOKMARK") || !*version;
	if (watch->malformed)
		return;
	set_text(&watch->version, version);
	if (json_says(event, "type", "BOOKMARK"))
		return;
	json_array_append_new(watch->pending, json_pack("{ss so*}", "key", key, "object",
	                                                present ? watch->spec.trim(object) : NULL));
	event_active(watch->delivery, 0, 0);
}

static void take(void *context, const json_t *object)
{
	struct kube_watch *watch = context;

	if (watch->splitter.is_list)
		take_item(watch, object);
	else if (!watch->refusal && !watch->malformed)
		take_event(watch, object);
}

static bool on_bytes(void *context, const char *bytes, size_t size)
{
	struct kube_watch *watch = context;

	if (!watch->splitter.is_list) {
		timer_start_ms(watch->deadline, SILENCE_MS);
		if (!watch->opened) {
			watch->opened = clock_read(CLOCK_MONOTONIC);
			timer_start_ms(watch->caught_up, watch->just_listed ? 0 : CATCH_UP_MS);
		}
	}
	if (!splitter_feed(&watch->splitter, bytes, size))
		watch->malformed = true;
	return !watch->malformed && !watch->refusal;
}

static void send_request(struct kube_watch *watch, const char *query, unsigned timeout,
                         void (*done)(void *context, const struct kube_reply *reply))
{
	AUTO_FREE char *selector = kube_escape(watch->spec.field_selector ?: "");
	AUTO_FREE char *path = xasprintf("%s?%s%s%s", watch->spec.path, query,
	                                 *selector ? "&fieldSelector=" : "", selector);
	AUTO_FREE char *accept = xasprintf(METADATA, watch->must_list ? "List" : "");
	struct kube_request request = { .path = path,
		                        .accept = watch->spec.metadata_only ? accept : NULL,
		                        .timeout = timeout,
		                        .stream = on_bytes,
		                        .done = done,
		                        .context = watch };

	watch->splitter.is_list = watch->must_list;
	watch->call = kube_send(watch->kube, &request);
}

static void start_watch(struct kube_watch *watch);

static void on_watch_end(void *context, const struct kube_reply *reply)
{
	struct kube_watch *watch = context;
	int code = (int)json_number_value(json_object_get(watch->refusal, "code"));

	watch->call = NULL;
	deliver(watch);
	if (watch->refusal) {
		const json_t *wait = object_at(watch->refusal, "details.retryAfterSeconds");

		watch->must_list = code != HTTP_TOO_MANY_REQUESTS;
		retry_later(watch, object_text(watch->refusal, "message"),
		            (unsigned)MAX(json_number_value(wait), 0));
	} else if (watch->malformed) {
		watch->must_list = true;
		retry_later(watch, "an event is malformed or too large", 0);
	} else if (reply->problem) {
		watch->must_list = reply->status == HTTP_GONE || reply->status == HTTP_TIMEOUT;
		retry_later(watch, reply->problem, reply->retry_after);
	} else if (!watch->opened || watch->splitter.depth ||
	           clock_read(CLOCK_MONOTONIC) - watch->opened < SHORT_WATCH) {
		retry_later(watch, "the API server ended the watch early", 0);
	} else {
		end_request(watch);
		start_watch(watch);
	}
}

static void start_watch(struct kube_watch *watch)
{
	unsigned seconds = jittered(WATCH_SECONDS);
	AUTO_FREE char *version = kube_escape(watch->version);
	AUTO_FREE char *query = xasprintf(
		"watch=true&allowWatchBookmarks=true&resourceVersion=%s&timeoutSeconds=%u", version,
		seconds);

	send_request(watch, query, seconds + WATCH_GRACE_SECONDS, on_watch_end);
	timer_start_ms(watch->deadline, HEADERS_MS);
}

static void replace_objects(struct kube_watch *watch)
{
	const char *key;
	json_t *object;
	void *next;

	json_object_foreach_safe(watch->objects, next, key,
	                         object) if (!json_object_get(watch->listed, key))
		store(watch, key, NULL);
	json_object_foreach(watch->listed, key, object)
		store(watch, key, object);
	json_object_clear(watch->listed);
}

static void on_page(void *context, const struct kube_reply *reply)
{
	struct kube_watch *watch = context;
	AUTO_JSON json_t *page = splitter_envelope(&watch->splitter);
	const char *version = object_text(page, "metadata.resourceVersion");
	AUTO_FREE char *next = kube_escape(object_text(page, "metadata.continue"));

	watch->call = NULL;
	if (reply->status == HTTP_GONE || reply->status == HTTP_TIMEOUT)
		set_text(&watch->version, "");
	if (reply->problem && !watch->malformed) {
		retry_later(watch, reply->problem, reply->retry_after);
		return;
	}
	if (watch->malformed || !*version || !json_object_get(page, "items")) {
		retry_later(watch, "the list is malformed, or an item is too large", 0);
		return;
	}
	end_request(watch);
	if (*next) {
		AUTO_FREE char *query = xasprintf(PAGE_SIZE_QUERY "&continue=%s", next);

		send_request(watch, query, LIST_SECONDS, on_page);
		return;
	}
	set_text(&watch->version, version);
	watch->must_list = false;
	watch->just_listed = true;
	replace_objects(watch);
	start_watch(watch);
}

/* The first list is of the newest state: a server that lags could undo what an earlier agent has
 * applied. After it, a version keeps the list from going back in time, and comes from the server's
 * cache only if there is no limit. */
static void start_list(struct kube_watch *watch)
{
	AUTO_FREE char *version = kube_escape(watch->version);
	AUTO_FREE char *query = NULL;

	if (watch->spec.consistent || !*version)
		query = xstrdup(PAGE_SIZE_QUERY);
	else
		query = xasprintf("resourceVersion=%s&resourceVersionMatch=NotOlderThan", version);
	send_request(watch, query, LIST_SECONDS, on_page);
}

static void on_retry(int fd, short what, void *context)
{
	struct kube_watch *watch = context;

	(void)fd, (void)what;
	if (watch->must_list)
		start_list(watch);
	else
		start_watch(watch);
}

/* A silent watch may only be idle. A new one tells. */
static void on_deadline(int fd, short what, void *context)
{
	struct kube_watch *watch = context;

	(void)fd, (void)what;
	if (!watch->opened) {
		retry_later(watch, "the API server does not answer", 0);
		return;
	}
	end_request(watch);
	start_watch(watch);
}

static void on_delivery(int fd, short what, void *watch)
{
	(void)fd, (void)what;
	deliver(watch);
}

static void on_caught_up(int fd, short what, void *watch)
{
	(void)fd, (void)what;
	deliver(watch);
	set_current(watch, true);
}

struct kube_watch *kube_watch_start(struct kube *kube, const struct kube_watch_spec *spec)
{
	struct kube_watch *watch = xalloc(sizeof(*watch));
	struct event_base *base = kube_base(kube);

	*watch = (struct kube_watch){
		.kube = kube,
		.spec = *spec,
		.objects = json_object(),
		.listed = json_object(),
		.pending = json_array(),
		.version = xstrdup(""),
		.must_list = true,
		.problem = xasprintf("%s has not been listed yet", spec->path),
		.splitter = { .take = take, .context = watch },
		.retry = evtimer_new(base, on_retry, watch),
		.deadline = evtimer_new(base, on_deadline, watch),
		.delivery = evtimer_new(base, on_delivery, watch),
		.caught_up = evtimer_new(base, on_caught_up, watch),
	};
	start_list(watch);
	return watch;
}

void kube_watch_stop(struct kube_watch *watch)
{
	end_request(watch);
	event_free(watch->retry);
	event_free(watch->deadline);
	event_free(watch->delivery);
	event_free(watch->caught_up);
	json_decref(watch->objects);
	json_decref(watch->listed);
	json_decref(watch->pending);
	free(watch->version);
	free(watch->problem);
	free(watch);
}

bool kube_watch_is_current(const struct kube_watch *watch)
{
	return watch->current;
}

const char *kube_watch_problem(const struct kube_watch *watch)
{
	return watch->problem;
}

json_t *kube_watch_objects(const struct kube_watch *watch)
{
	return watch->objects;
}
