#include "events/event_bus.h"

#include <string.h>

#include "events/log.h"
#include "events/seq.h"
#include "util/text.h"

static LIST_HEAD(, subscriber) subscribers;

void event_bus_subscribe(struct subscriber *subscriber)
{
	LIST_INSERT_HEAD(&subscribers, subscriber, link);
}

void event_bus_unsubscribe(struct subscriber *subscriber)
{
	LIST_REMOVE(subscriber, link);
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

	if ((!subscriber->sandbox || subscriber->sandbox == sandbox) && (subscriber->all || !minor))
		subscriber->receive(subscriber, line, size, denials);
}

void event_bus_publish(__u32 sandbox, json_t *event)
{
	AUTO_JSON json_t *owned = event;
	struct subscriber *subscriber;

	/* `seq` must be the last field, also in an event that is published again. */
	json_object_del(owned, "seq");
	json_object_set_new(owned, "seq", json_integer(log_next_seq()));

	AUTO_FREE char *line = event_to_line(owned);
	size_t size = strlen(line);

	log_append(line, size);
	LIST_FOREACH(subscriber, &subscribers, link)
		offer(subscriber, sandbox, owned, line, size);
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
	for (struct subscriber *subscriber = LIST_FIRST(&subscribers), *next; subscriber;
	     subscriber = next) {
		next = LIST_NEXT(subscriber, link);
		if (subscriber->sandbox == sandbox) {
			event_bus_unsubscribe(subscriber);
			subscriber->finish(subscriber);
		}
	}
}

void event_bus_tick(void)
{
	size_t lost = log_retry();

	if (lost)
		event_bus_publish(0, gap_notice(lost));
}
