#include "kubernetes/event_queue.h"

#include <string.h>
#include <sys/param.h>

#include "kubernetes/object.h"
#include "util/text.h"

#define MAX_NAMED 3 /* destinations in one message */
#define MAX_DESTINATION 300
#define MAX_MESSAGE 1000

struct denials {
	__u64 count;
	json_t *named; /* a set */
	bool more;
};

struct pod_entry {
	json_t *reference;
	struct denials denied[2];  /* by `audit` */
	json_t *warnings, *warned; /* messages by reason: those that wait, and the last of each */
	__u64 full_at[EVENT_CLASSES];
	__u64 turn; /* of its last Event, so that the pods take turns */
};

static void entry_free(void *context)
{
	struct pod_entry *entry = context;

	if (!entry)
		return;
	json_decref(entry->reference);
	json_decref(entry->denied[false].named);
	json_decref(entry->denied[true].named);
	json_decref(entry->warnings);
	json_decref(entry->warned);
	free(entry);
}

static struct pod_entry *entry_for(struct event_queue *queue, const json_t *pod)
{
	const char *uid = object_text(pod, "metadata.uid");
	struct pod_entry *entry = table_get(&queue->pods, uid, strlen(uid));

	if (entry)
		return entry;
	entry = xalloc(sizeof(*entry));
	entry->reference = json_pack("{ss ss ss ss ss}", "apiVersion", "v1", "kind", "Pod",
	                             "namespace", object_text(pod, "metadata.namespace"), "name",
	                             object_text(pod, "metadata.name"), "uid", uid);
	entry->denied[false].named = json_object();
	entry->denied[true].named = json_object();
	entry->warnings = json_object();
	entry->warned = json_object();
	table_put(&queue->pods, uid, strlen(uid), entry);
	return entry;
}

/* kubectl prints a message to a terminal. */
static char *harmless(const char *text, size_t limit)
{
	AUTO_FREE char *printable = text_printable(text);

	return text_clipped(printable, limit);
}

void event_queue_deny(struct event_queue *queue, const json_t *pod, const char *what, __u64 count,
                      bool audit)
{
	struct denials *denials = &entry_for(queue, pod)->denied[audit];
	AUTO_FREE char *name = harmless(what, MAX_DESTINATION);

	denials->count += MAX(count, 1);
	if (json_object_size(denials->named) < MAX_NAMED)
		json_object_set_new(denials->named, name, json_true());
	else if (!json_object_get(denials->named, name))
		denials->more = true;
}

void event_queue_warn(struct event_queue *queue, const json_t *pod, const char *reason,
                      const char *message)
{
	struct pod_entry *entry = entry_for(queue, pod);
	AUTO_FREE char *text = harmless(message, MAX_MESSAGE);

	if (json_says(entry->warned, reason, text))
		return;
	json_object_set_new(entry->warned, reason, json_string(text));
	json_object_set_new(entry->warnings, reason, json_string(text));
}

void event_queue_forget(struct event_queue *queue, const json_t *pod)
{
	const char *uid = object_text(pod, "metadata.uid");

	entry_free(table_remove(&queue->pods, uid, strlen(uid)));
}

static json_t *make_event(const struct pod_entry *entry, const char *reason, json_t *message)
{
	return json_pack("{sO ss sO}", "involvedObject", entry->reference, "reason", reason,
	                 "message", message);
}

static json_t *take_warning(struct pod_entry *entry)
{
	void *first = json_object_iter(entry->warnings);
	const char *reason = json_object_iter_key(first);
	json_t *event = make_event(entry, reason, json_object_iter_value(first));

	json_object_del(entry->warnings, reason);
	return event;
}

static json_t *take_denials(struct pod_entry *entry)
{
	bool audit = !entry->denied[false].count;
	struct denials *denials = &entry->denied[audit];
	char list[MAX_NAMED * (MAX_DESTINATION + sizeof("..., "))] = "", *end = list;
	const char *name;
	json_t *value;

	json_object_foreach(denials->named, name, value)
		end = stpcpy(stpcpy(end, end == list ? "" : ", "), name);

	AUTO_JSON json_t *message = json_sprintf(
		"%s %llu attempt%s: %s%s", audit ? "Would have denied" : "Denied", denials->count,
		denials->count == 1 ? "" : "s", list, denials->more ? ", and others" : "");

	json_object_clear(denials->named);
	denials->count = 0;
	denials->more = false;
	return make_event(entry, audit ? "EgressWouldDeny" : "EgressDenied", message);
}

static bool is_waiting(const struct pod_entry *entry, enum event_class class)
{
	if (class == EVENT_CLASS_WARNING)
		return json_object_size(entry->warnings);
	return entry->denied[false].count || entry->denied[true].count;
}

static __u64 token_at(__u64 full_at, unsigned burst, __u64 period)
{
	return full_at - MIN(full_at, (burst - 1) * period);
}

static json_t *take_class(struct event_queue *queue, enum event_class class, __u64 now, __u64 *next)
{
	__u64 node_ready = token_at(queue->full_at[class], EVENTS_NODE_BURST, EVENTS_NODE_PERIOD);
	struct pod_entry *entry, *chosen = NULL;

	table_foreach(&queue->pods, entry) {
		__u64 ready = token_at(entry->full_at[class], EVENTS_POD_BURST, EVENTS_POD_PERIOD);

		ready = MAX(ready, node_ready);
		if (!is_waiting(entry, class))
			continue;
		if (ready > now)
			*next = MIN(*next, ready);
		else if (!chosen || entry->turn < chosen->turn)
			chosen = entry;
	}
	if (!chosen)
		return NULL;
	chosen->turn = ++queue->turn;
	chosen->full_at[class] = MAX(chosen->full_at[class], now) + EVENTS_POD_PERIOD;
	queue->full_at[class] = MAX(queue->full_at[class], now) + EVENTS_NODE_PERIOD;
	return class == EVENT_CLASS_WARNING ? take_warning(chosen) : take_denials(chosen);
}

json_t *event_queue_take(struct event_queue *queue, __u64 now, __u64 *next)
{
	*next = FOREVER;
	return take_class(queue, EVENT_CLASS_WARNING, now, next)
	               ?: take_class(queue, EVENT_CLASS_DENIAL, now, next);
}

void event_queue_clear(struct event_queue *queue)
{
	table_clear(&queue->pods, entry_free);
}
