#include "client/event_reader.h"

#include "util/paths.h"
#include "util/text.h"

static __u64 seq_of(const json_t *event)
{
	return json_integer_value(json_object_get(event, "seq"));
}

static void deliver(struct event_reader *reader, json_t *event)
{
	reader->seq = seq_of(event) ?: reader->seq;
	reader->gap |= json_says(event, "notice", "log-gap");
	reader->deliver(event, reader->context);
}

int event_reader_resume(struct event_reader *reader, const char *query, bool start_daemon,
                        struct error *error)
{
	AUTO_FREE char *path = xasprintf("/v1/events?%s&after=%llu", query, reader->seq);
	struct client_request request = { "GET", path, .start_daemon = start_daemon };

	reader->behind = false;
	return client_open(&request, &reader->stream, error);
}

int event_reader_catch_up(struct event_reader *reader, struct error *error)
{
	json_t *event;
	int result;

	if (!reader->history)
		reader->history = history_of_log(paths()->log, reader->since, reader->seq);
	while ((result = history_next(reader->history, &event, error)) > 0)
		deliver(reader, event);
	reader->gap |= result || history_progress(reader->history).gap;

	/* The log is closed, since an open file would keep its disk space after rotation removes
	 * it. */
	if (event_reader_fd(reader) >= 0)
		history_close(&reader->history);
	event_reader_drain(reader);
	return result;
}

void event_reader_drain(struct event_reader *reader)
{
	for (char *line; event_reader_fd(reader) >= 0 && (line = client_next_line(&reader->stream));
	     free(line)) {
		AUTO_JSON json_t *event = json_loads(line, 0, NULL);
		__u64 seq = seq_of(event);

		/* A notice with no `seq` is not in the log, and is meant for this reader alone. */
		reader->behind = !seq && json_says(event, "notice", "lost");
		if (reader->behind)
			client_close(&reader->stream);
		else if (!event)
			reader->gap = true;
		else if (!seq || seq > reader->seq)
			deliver(reader, event);
	}
}

void event_reader_receive(struct event_reader *reader)
{
	if (client_receive(&reader->stream) > 0)
		event_reader_drain(reader);
	else
		client_close(&reader->stream);
}

int event_reader_fd(const struct event_reader *reader)
{
	return reader->stream.unread ? reader->stream.fd : -1;
}

void event_reader_release(struct event_reader *reader)
{
	client_close(&reader->stream);
	history_close(&reader->history);
}
