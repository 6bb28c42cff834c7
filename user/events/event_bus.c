#include "events/event_bus.h"

#include <string.h>

#include "events/log.h"
#include "events/seq.h"
#include "util/text.h"

static LIST_HEAD(, listener) listeners;

void journal_subscribe(struct listener *listener)
{
	LIST_INSERT_HEAD(&listeners, listener, link);
}

void journal_unsubscribe(struct listener *listener)
{
	LIST_REMOVE(listener, link);
}

char *journal_line(const json_t *event)
{
	AUTO_FREE char *text = json_dumps(event, JSON_COMPACT);

	return xasprintf("%s\n", text ?: "{}");
}

static void offer(struct listener *listener, __u32 sandbox, const json_t *event, const char *line,
                  size_t size)
{
	const char *verdict = json_text(event, "verdict") ?: "";
	bool minor = !strcmp(verdict, "quiet") || !strcmp(verdict, "allow");
	__u64 denials = minor ? 0 : json_integer_value(json_object_get(event, "count"));

	if ((!listener->sandbox || listener->sandbox == sandbox) && (listener->all || !minor))
		listener->receive(listener, line, size, denials);
}

void journal_publish(__u32 sandbox, json_t *event)
{
	AUTO_JSON json_t *owned = event;
	struct listener *listener;

	/* It must be the last field, also in an event that is published again. */
	json_object_del(owned, "seq");
	json_object_set_new(owned, "seq", json_integer(log_next_seq()));

	AUTO_FREE char *line = journal_line(owned);
	size_t size = strlen(line);

	log_append(line, size);
	LIST_FOREACH(listener, &listeners, link)
		offer(listener, sandbox, owned, line, size);
}

static json_t *gap_notice(size_t lines)
{
	json_t *event =
		event_of_notice(NULL, "log-gap", "the log could not be written, and misses lines");

	json_object_set_new(event, "lines", json_integer(lines));
	return event;
}

struct replay {
	struct listener *listener;
	__u64 after;
};

static void replay_line(const char *line, size_t size, void *context)
{
	const struct replay *replay = context;

	if (seq_of_line(line, size) <= replay->after)
		return;

	AUTO_JSON json_t *event = json_loadb(line, size, 0, NULL);

	offer(replay->listener, strtoul(json_text(event, "sandbox_id") ?: "0", NULL, 16), event,
	      line, size);
}

void journal_replay(struct listener *listener, __u64 after)
{
	size_t dropped = log_each_waiting(replay_line, &(struct replay){ listener, after });

	if (!dropped)
		return;

	AUTO_JSON json_t *notice = gap_notice(dropped);
	AUTO_FREE char *line = journal_line(notice);

	listener->receive(listener, line, strlen(line), 0);
}

void journal_finish(__u32 sandbox)
{
	for (struct listener *listener = LIST_FIRST(&listeners), *next; listener; listener = next) {
		next = LIST_NEXT(listener, link);
		if (listener->sandbox == sandbox) {
			journal_unsubscribe(listener);
			listener->finish(listener);
		}
	}
}

void journal_tick(void)
{
	size_t lost = log_retry();

	if (lost)
		journal_publish(0, gap_notice(lost));
}
