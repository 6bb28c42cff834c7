#include "export/source.h"

#include "events/event.h"
#include "events/seq.h"
#include "util/clock.h"

static int read_log(struct source *source, json_t **event, struct error *error)
{
	if (!source->history)
		source->history = history_of_log(source->log, source->position.since / SECOND,
		                                 source->position.seq);
	return history_next(source->history, event, error);
}

/* At the end of the log, its last line must be the last one read. If not, the file was truncated or
 * replaced. */
static int read_and_check_end(struct source *source, json_t **event, struct error *error)
{
	int result = read_log(source, event, error);

	if (result)
		return result;

	__u64 last = seq_of_last_line(source->log);

	result = read_log(source, event, error);
	if (result || !last || last == source->position.seq || last == source->checked)
		return result;
	source->checked = last;
	if (source->position.seq > last && source->position.seq > seq_of_now()) {
		complain("warning: the cursor is ahead of both the log and the clock, so the "
		         "stored events are sent again");
		source->position.seq = source->position.first = 0;
	}
	source_pause(source);
	return read_log(source, event, error);
}

static json_t *gap_notice(__u64 after, __u64 before)
{
	AUTO_FREE char *message =
		xasprintf("events between seq %llu and %llu may be missing: that part of the log "
	                  "was removed or damaged before it was sent",
	                  after, before);
	json_t *notice = event_of_notice(NULL, "export-gap", message);

	json_object_set_new(notice, "after", json_integer(after));
	json_object_set_new(notice, "before", json_integer(before));
	complain("warning: %s; a larger --log-keep for the daemon bridges a longer outage",
	         message);
	return notice;
}

static __u64 seq_of(const json_t *event)
{
	json_int_t seq = json_integer_value(json_object_get(event, "seq"));

	return seq > 0 ? seq : 0;
}

int source_next(struct source *source, json_t **event, struct error *error)
{
	struct position *position = &source->position;

	if (!source->held) {
		int result = read_and_check_end(source, event, error);

		if (result <= 0)
			return result;
		source->held = json_incref(*event);

		__u64 seq = seq_of(source->held);
		bool start_is_gone = !position->seq && position->first && seq > position->first;

		if (seq && (history_progress(source->history).gap || start_is_gone)) {
			/* A history's mark of a gap stays, so a new one takes over. */
			source_pause(source);
			*event = gap_notice(position->seq, seq);
			return 1;
		}
	}
	*event = TAKE(source->held);
	position->seq = seq_of(*event) ?: position->seq;
	position->first = position->first ?: position->seq;
	return 1;
}

void source_pause(struct source *source)
{
	history_close(&source->history);
}

void source_release(struct source *source)
{
	source_pause(source);
	json_decref(source->held);
}
