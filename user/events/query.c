#include "events/query.h"

#include <errno.h>
#include <string.h>

#include "events/event.h"
#include "events/fields.h"
#include "events/history.h"
#include "events/seq.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"

#define MAX_PAGE_BYTES (4 << 20)
#define TIME_KEY "{\"time\":\""

int query_read_verdicts(const char *list, unsigned *verdicts, struct error *error)
{
	AUTO_FREE char *copy = xstrdup(list);

	for (char *rest = copy, *word; (word = strsep(&rest, ","));) {
		if (!event_verdict_bit(word))
			return fail(error, EINVAL,
			            "'%.64s' is no verdict; choose from deny, would-deny, quiet, "
			            "allow and notice",
			            word);
		*verdicts |= event_verdict_bit(word);
	}
	return 0;
}

static bool is_in_window(const struct event_query *query, const char *time)
{
	__u64 timestamp;

	if (!query->since && !query->until)
		return true;
	return timestamp_parse(time, &timestamp) && timestamp >= query->since &&
	       (!query->until || timestamp < query->until);
}

/* Parsing is most of the cost of a line, so this rules lines out by their text. The daemon starts
 * each with its time. `sandbox` is the query's as JSON, or NULL. */
static bool may_match(const struct event_query *query, const char *sandbox, const char *line,
                      size_t size)
{
	size_t start = strlen(TIME_KEY);
	char time[sizeof("2027-01-05T10:00:00.123Z")] = "";

	if (sandbox && !memmem(line, size, sandbox, strlen(sandbox)))
		return false;
	if (size < start + sizeof(time) || memcmp(line, TIME_KEY, start) != 0 ||
	    line[start + sizeof(time) - 1] != '"')
		return true;
	return is_in_window(query, memcpy(time, line + start, sizeof(time) - 1));
}

static bool matches(const struct event_query *query, const char *line, size_t size)
{
	AUTO_JSON json_t *event = json_loadb(line, size, 0, NULL);
	const char *verdict = json_text(event, "verdict");

	return verdict && (!query->verdicts || query->verdicts & event_verdict_bit(verdict)) &&
	       event_is_of(event, query->sandbox, query->selector) &&
	       is_in_window(query, json_text(event, "time") ?: "");
}

/* A cursor is the `seq` of the last line that was read, so it outlasts rotations and restarts. An
 * event may be logged long after its time, so `until` does not end the search. */
int query_write_page(const struct event_query *query, const char *log, struct evbuffer *out,
                     struct error *error)
{
	AUTO(history_close)
	struct history *history = history_of_log(log, query->since / SECOND, query->cursor);
	AUTO_JSON json_t *name = text_json(query->sandbox);
	AUTO_FREE char *sandbox = name ? json_dumps(name, JSON_ENCODE_ANY) : NULL;
	__u64 deadline = clock_now() + query->time_limit, cursor = 0;
	size_t count = 0, size;
	const char *line;
	int result;

	evbuffer_add_printf(out, "{\"events\":[");
	while ((result = history_next_line(history, &line, &size, error)) > 0) {
		__u64 seq = seq_of_line(line, size);
		bool wanted =
			seq && may_match(query, sandbox, line, size) && matches(query, line, size);
		bool full = count == query->limit || evbuffer_get_length(out) >= MAX_PAGE_BYTES;

		if ((wanted && full) || (cursor && clock_now() > deadline))
			break;
		if (wanted &&
		    ((count++ && evbuffer_add(out, ",", 1)) || evbuffer_add(out, line, size)))
			abort();
		cursor = seq ?: cursor;
	}
	if (result > 0)
		evbuffer_add_printf(out, "],\"next\":\"%llu\"}\n", cursor);
	else
		evbuffer_add_printf(out, "]}\n");
	return result < 0 ? result : 0;
}
