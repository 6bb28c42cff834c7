#include "client/feed.h"

#include "util/paths.h"
#include "util/text.h"

static __u64 seq_of(const json_t *event)
{
	return json_integer_value(json_object_get(event, "seq"));
}

static void deliver(struct feed *feed, json_t *event)
{
	feed->seq = seq_of(event) ?: feed->seq;
	feed->gap |= json_says(event, "notice", "log-gap");
	feed->deliver(event, feed->context);
}

int feed_resume(struct feed *feed, const char *query, bool start_daemon, struct error *error)
{
	AUTO_FREE char *path = xasprintf("/v1/events?%s&after=%llu", query, feed->seq);
	struct client_request request = { "GET", path, .start_daemon = start_daemon };

	feed->behind = false;
	return client_open(&request, &feed->stream, error);
}

int feed_catch_up(struct feed *feed, struct error *error)
{
	json_t *event;
	int result;

	if (!feed->history)
		feed->history = history_of_log(paths()->log, feed->since, feed->seq);
	while ((result = history_next(feed->history, &event, error)) > 0)
		deliver(feed, event);
	feed->gap |= result || history_progress(feed->history).gap;

	/* An open file would keep its room on the disk after it is rotated away. */
	if (feed_fd(feed) >= 0)
		history_close(&feed->history);
	feed_drain(feed);
	return result;
}

void feed_drain(struct feed *feed)
{
	for (char *line; feed_fd(feed) >= 0 && (line = client_next_line(&feed->stream));
	     free(line)) {
		AUTO_JSON json_t *event = json_loads(line, 0, NULL);
		__u64 seq = seq_of(event);

		/* A notice with no `seq` is not in the log, and is meant for this reader alone. */
		feed->behind = !seq && json_says(event, "notice", "lost");
		if (feed->behind)
			client_close(&feed->stream);
		else if (!event)
			feed->gap = true;
		else if (!seq || seq > feed->seq)
			deliver(feed, event);
	}
}

void feed_receive(struct feed *feed)
{
	if (client_receive(&feed->stream) > 0)
		feed_drain(feed);
	else
		client_close(&feed->stream);
}

int feed_fd(const struct feed *feed)
{
	return feed->stream.unread ? feed->stream.fd : -1;
}

void feed_release(struct feed *feed)
{
	client_close(&feed->stream);
	history_close(&feed->history);
}
