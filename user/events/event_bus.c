#include "events/event_bus.h"

#include <string.h>

#include "events/labels.h"
#include "events/log.h"
#include "events/seq.h"
#include "util/table.h"
#include "util/text.h"

/* Subscribers are filed by topic, so that an event visits only those that may want it. A topic is a
 * sandbox's id, which is zero for all sandboxes, or else the first KEY=VALUE of a selector. */
LIST_HEAD(subscribers, subscriber);
static struct table topics;

static struct subscribers *find_topic(const char *topic)
{
	return table_get(&topics, topic, strlen(topic));
}

static char *topic_of(const struct subscriber *subscriber)
{
	void *first = subscriber->sandbox ? NULL : json_object_iter(subscriber->selector);

	if (!first)
		return xstrdup(subject_id_text(subscriber->sandbox).text);
	return xasprintf("%s=%s", json_object_iter_key(first),
	                 json_string_value(json_object_iter_value(first)));
}

void event_bus_subscribe(struct subscriber *subscriber)
{
	AUTO_FREE char *topic = topic_of(subscriber);
	struct subscribers *list = find_topic(topic) ?: xalloc(sizeof(*list));

	table_put(&topics, topic, strlen(topic), list);
	LIST_INSERT_HEAD(list, subscriber, link);
}

void event_bus_unsubscribe(struct subscriber *subscriber)
{
	AUTO_FREE char *topic = topic_of(subscriber);

	LIST_REMOVE(subscriber, link);
	if (LIST_EMPTY(find_topic(topic)))
		free(table_remove(&topics, topic, strlen(topic)));
	if (!topics.count)
		table_clear(&topics, NULL);
}

char *event_to_line(const json_t *event)
{
	AUTO_FREE char *text = json_dumps(event, JSON_COMPACT);

	return xasprintf("%s\n", text ?: "{}");
}

static void offer(struct subscriber *subscriber, __u32 sandbox, const json_t *event,
                  const char *line, size_t size)
{
	const char *verdict = json_text(event, "verdict") ?: "";
	bool minor = !strcmp(verdict, "quiet") || !strcmp(verdict, "allow");
	__u64 denials = minor ? 0 : json_integer_value(json_object_get(event, "count"));

	if ((!subscriber->sandbox || subscriber->sandbox == sandbox) &&
	    (subscriber->all || !minor) &&
	    labels_match(subscriber->selector, json_object_get(event, "labels")))
		subscriber->receive(subscriber, line, size, denials);
}

static void offer_to_topic(const char *topic, __u32 sandbox, const json_t *event, const char *line,
                           size_t size)
{
	struct subscribers *list = find_topic(topic);
	struct subscriber *subscriber;

	if (list)
		LIST_FOREACH(subscriber, list, link)
			offer(subscriber, sandbox, event, line, size);
}

void event_bus_publish(__u32 sandbox, json_t *event)
{
	AUTO_JSON json_t *owned = event;
	const json_t *value;
	const char *key;

	/* `seq` must be the last field, also in an event that is published again. */
	json_object_del(owned, "seq");
	json_object_set_new(owned, "seq", json_integer(log_next_seq()));

	AUTO_FREE char *line = event_to_line(owned);
	size_t size = strlen(line);

	log_append(line, size);
	offer_to_topic(subject_id_text(0).text, sandbox, owned, line, size);
	if (sandbox)
		offer_to_topic(subject_id_text(sandbox).text, sandbox, owned, line, size);
	json_object_foreach(json_object_get(owned, "labels"), key, value) {
		AUTO_FREE char *topic = xasprintf("%s=%s", key, json_string_value(value) ?: "");

		/* No selector has such a key, and its topic could be another label's. */
		if (!strchr(key, '='))
			offer_to_topic(topic, sandbox, owned, line, size);
	}
}

static json_t *gap_notice(size_t lines)
{
	json_t *event =
		event_of_notice(NULL, "log-gap", "the log could not be written, and misses lines");

	json_object_set_new(event, "lines", json_integer(lines));
	return event;
}

struct replay {
	struct subscriber *subscriber;
	__u64 after;
};

static void replay_line(const char *line, size_t size, void *context)
{
	const struct replay *replay = context;

	if (seq_of_line(line, size) <= replay->after)
		return;

	AUTO_JSON json_t *event = json_loadb(line, size, 0, NULL);

	offer(replay->subscriber, strtoul(json_text(event, "sandbox_id") ?: "0", NULL, 16), event,
	      line, size);
}

void event_bus_replay(struct subscriber *subscriber, __u64 after)
{
	size_t dropped = log_each_waiting(replay_line, &(struct replay){ subscriber, after });

	if (!dropped)
		return;

	AUTO_JSON json_t *notice = gap_notice(dropped);
	AUTO_FREE char *line = event_to_line(notice);

	subscriber->receive(subscriber, line, strlen(line), 0);
}

void event_bus_finish(__u32 sandbox)
{
	for (struct subscribers *list; (list = find_topic(subject_id_text(sandbox).text));) {
		struct subscriber *subscriber = LIST_FIRST(list);

		event_bus_unsubscribe(subscriber);
		subscriber->finish(subscriber);
	}
}

void event_bus_tick(void)
{
	size_t lost = log_retry();

	if (lost)
		event_bus_publish(0, gap_notice(lost));
}
