#include "events/journal.h"

#include <string.h>

#include "events/log.h"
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

void journal_publish(__u32 sandbox, json_t *event)
{
	AUTO_JSON json_t *owned = event;
	AUTO_FREE char *line = journal_line(owned);
	const char *verdict = json_text(owned, "verdict");
	bool minor = !strcmp(verdict, "quiet") || !strcmp(verdict, "allow");
	__u64 denials = minor ? 0 : json_integer_value(json_object_get(owned, "count"));
	size_t size = strlen(line);
	struct listener *listener;

	log_append(line, size);
	LIST_FOREACH(listener, &listeners, link)
		if ((!listener->sandbox || listener->sandbox == sandbox) &&
		    (listener->all || !minor))
			listener->receive(listener, line, size, denials);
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

	if (!lost)
		return;

	json_t *event =
		event_of_notice(NULL, "log-gap", "the log could not be written, and misses lines");

	json_object_set_new(event, "lines", json_integer(lost));
	journal_publish(0, event);
}
