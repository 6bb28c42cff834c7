#include "export/exporter.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <zlib.h>

#include "events/redact.h"
#include "export/collector.h"
#include "export/otlp.h"
#include "export/source.h"
#include "util/backoff.h"
#include "util/clock.h"
#include "util/paths.h"
#include "util/text.h"

/* Of the events as they are logged. Their records are about four times as large. */
#define MAX_BATCH_BYTES (512 << 10)
#define REMINDER_INTERVAL (60 * SECOND)
#define KEPT "Nothing was dropped, and the next start resumes here"

struct exporter {
	const struct export_options *options;
	const struct export_settings *settings;
	struct event_filter filter; /* borrowed from the options, with the cursor's `since` */
	struct collector *collector;
	struct cursor cursor;
	struct source source;
	json_t *batch;
	size_t batch_size; /* in events; it is halved when the collector finds a request too large
	                    */
	bool incomplete, cursor_failing;
};

static void exporter_release(struct exporter *exporter)
{
	collector_close(&exporter->collector);
	cursor_close(&exporter->cursor);
	source_release(&exporter->source);
	json_decref(exporter->batch);
}

/* Each collector and selection has its own, so that trying one out skips nothing for another. */
static char *default_cursor(const struct exporter *exporter)
{
	const struct event_filter *filter = &exporter->filter;
	AUTO_JSON json_t *identity = json_pack(
		"[o, o?, O?, O?, O?]", text_json(exporter->settings->shown_url),
		text_json(filter->sandbox), filter->selector, filter->verdicts, filter->reasons);
	AUTO_FREE char *text = json_dumps(identity, JSON_COMPACT | JSON_SORT_KEYS);

	if (!text)
		abort();
	return xasprintf("%s/export-%08lx.cursor", paths()->logs,
	                 crc32(0, (const Bytef *)text, strlen(text)));
}

/* A cursor that cannot be written only repeats events after a restart, so sending goes on. */
static void store(struct exporter *exporter, struct position position)
{
	struct error error;

	if (!memcmp(&position, &exporter->cursor.position, sizeof(position)))
		return;

	int result = cursor_store(&exporter->cursor, position, &error);

	if (result && !exporter->cursor_failing)
		complain("warning: %s; until it can be, a restart sends events again", error.text);
	exporter->cursor_failing = result;
}

/* Returns 1 if the batch is full, and 0 at the end of the log. */
static int fill_batch(struct exporter *exporter, struct error *error)
{
	size_t bytes = 0;

	json_array_clear(exporter->batch);
	while (json_array_size(exporter->batch) < exporter->batch_size && bytes < MAX_BATCH_BYTES) {
		json_t *next;
		int result = source_next(&exporter->source, &next, error);

		if (result <= 0)
			return result;

		AUTO_JSON json_t *event = next;
		bool gap = json_says(event, "notice", "export-gap");

		exporter->incomplete |= gap;
		if (!gap && !event_filter_matches(&exporter->filter, event))
			continue;
		if (exporter->options->redact)
			redact_event(event);
		bytes += json_dumpb(event, NULL, 0, JSON_COMPACT);
		json_array_append(exporter->batch, event);
	}
	return 1;
}

/* Returns ANSWER_RETRY only when --retry-for has run out. */
static struct answer post_with_retries(struct exporter *exporter, const json_t *request)
{
	__u64 start = clock_read(CLOCK_MONOTONIC), told = 0, limit = exporter->options->retry_for;
	const char *url = exporter->settings->shown_url;
	struct backoff backoff = { 0 };

	for (;;) {
		struct answer answer = collector_post(exporter->collector, request);
		__u64 now = clock_read(CLOCK_MONOTONIC);

		if (answer.kind == ANSWER_ACCEPTED && told)
			complain("%s takes events again", url);
		if (answer.kind != ANSWER_RETRY ||
		    (limit && now - start + answer.retry_after * SECOND >= limit))
			return answer;
		if (!told || now - told >= REMINDER_INTERVAL) {
			complain("cannot send to %s: %s; events wait in the log, and it will try "
			         "again",
			         url, answer.text);
			told = now;
		}
		/* An open file would keep its disk space after rotation has removed it. */
		source_pause(&exporter->source);

		__u64 pause = backoff_next(&backoff, answer.retry_after);

		poll(NULL, 0, limit ? MIN(pause, (start + limit - now) / MILLISECOND + 1) : pause);
	}
}

/* The notice of a gap has no `seq`, and stands for the one after the gap. */
static __u64 seq_at(const struct exporter *exporter, size_t index)
{
	const json_t *event = json_array_get(exporter->batch, index);

	return json_integer_value(json_object_get(event, "seq")
	                                  ?: json_object_get(event, "before"));
}

/* Decides what follows from the last answer on a part of the batch. The protocol forbids sending
 * that request again. */
static int settle(struct exporter *exporter, const struct answer *answer, size_t first,
                  size_t count, struct error *error)
{
	const char *url = exporter->settings->shown_url;
	__u64 from = seq_at(exporter, first), to = seq_at(exporter, first + count - 1);
	bool accepted = answer->kind == ANSWER_ACCEPTED;
	long long rejected = accepted ? answer->rejected : (long long)count;

	if (answer->kind == ANSWER_RETRY)
		return fail(error, ETIMEDOUT, "gave up on %s: %s. " KEPT, url, answer->text);
	if (answer->kind == ANSWER_REFUSED)
		return fail(error, EREMOTEIO,
		            "%s refused the request: %s; check the URL and "
		            "OTEL_EXPORTER_OTLP_HEADERS. " KEPT,
		            url, answer->text);
	if (!accepted && !exporter->options->skip_rejected)
		return fail(error, EREMOTEIO,
		            "%s rejected the events from seq %llu to %llu: %s; check that it takes "
		            "OTLP in JSON, or pass them over with --skip-rejected. " KEPT,
		            url, from, to, answer->text);
	if (rejected > 0)
		complain("warning: %s rejected %lld of the events from seq %llu to %llu: %s; they "
		         "are not sent again, and 'postern tail --all --after %llu' shows them",
		         url, rejected, from, to,
		         *answer->text ? answer->text : "it gave no reason", from ? from - 1 : 0);
	else if (*answer->text)
		complain("warning: %s says: %s", url, answer->text);
	exporter->incomplete |= rejected > 0;
	return 0;
}

static int send_batch(struct exporter *exporter, struct error *error)
{
	for (size_t first = 0, size = json_array_size(exporter->batch); first < size;) {
		size_t count = MIN(size - first, exporter->batch_size);
		AUTO_JSON json_t *request =
			otlp_request(exporter->batch, first, count, exporter->settings->resource,
		                     clock_read(CLOCK_REALTIME));
		struct answer answer = post_with_retries(exporter, request);

		if (answer.kind == ANSWER_TOO_LARGE && count > 1) {
			exporter->batch_size = count / 2;
			continue;
		}

		int result = settle(exporter, &answer, first, count, error);

		if (result)
			return result;
		/* The fault lay with this one event, not with the size of the batches. */
		if (answer.kind == ANSWER_TOO_LARGE)
			exporter->batch_size = exporter->settings->batch_size;
		first += count;
	}
	return 0;
}

static int export_log(struct exporter *exporter, struct error *error)
{
	for (;;) {
		int full = fill_batch(exporter, error);
		struct position before = exporter->cursor.position;

		if (full < 0)
			return full;
		/* With this, the next start can tell if even the first batch was rotated away. */
		before.first = exporter->source.position.first;
		store(exporter, before);

		int result = send_batch(exporter, error);

		if (result)
			return result;
		store(exporter, exporter->source.position);
		if (!full && exporter->options->no_follow)
			return exporter->incomplete
			               ? fail(error, ENODATA,
			                      "some events may not have arrived; see above")
			               : 0;
		if (!full)
			poll(NULL, 0, exporter->settings->delay_ms);
	}
}

int exporter_run(const struct export_options *options, const struct export_settings *settings,
                 struct error *error)
{
	AUTO(exporter_release)
	struct exporter exporter = { options, settings, options->filter, .batch = json_array(),
		                     .batch_size = settings->batch_size };
	AUTO_FREE char *path =
		options->cursor ? xstrdup(options->cursor) : default_cursor(&exporter);
	int result = cursor_open(&exporter.cursor, path, options->filter.since, error);

	if (result)
		return result;
	exporter.filter.since = exporter.cursor.position.since;
	exporter.source = (struct source){ paths()->log, .position = exporter.cursor.position };
	return collector_open(settings, &exporter.collector, error) ?: export_log(&exporter, error);
}
