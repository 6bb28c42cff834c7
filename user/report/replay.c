#include "report/replay.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "events/fields.h"
#include "events/history.h"
#include "report/earlier_gaps.h"
#include "report/timeline.h"
#include "util/clock.h"
#include "util/paths.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/units.h"

#define PROGRESS_INTERVAL (200 * MILLISECOND)
#define EVENTS_PER_PROGRESS_CHECK 1024

struct pass {
	const struct replay *replay;
	__u64 events, selected;
	json_int_t lost, dropped, unlogged;
	__u64 skipped, skipped_in_file;
	bool damaged;
	const char *not_a_log; /* a file that has lines, but no event */
	bool running;          /* damage to the log here may hide a selected event */
	bool past_window;      /* the last event came after it, so no such damage matters */
	__u64 next_progress;   /* zero if there is no terminal */
	bool progress_shown;
	json_t *earlier_gaps;
};

/* The cursor goes back to the start of the line, where a warning can overwrite it. */
static void show_progress(struct pass *pass, struct history_progress progress)
{
	if (!pass->next_progress || clock_now() < pass->next_progress)
		return;
	pass->next_progress = clock_now() + PROGRESS_INTERVAL;
	pass->progress_shown = true;
	if (progress.total)
		fprintf(stderr, "\033[Kreading: %llu%% of %s\r",
		        progress.done * 100 / progress.total, size_format(progress.total).text);
	else
		fprintf(stderr, "\033[Kreading: %llu events\r", pass->events);
}

static bool is_recent(const struct replay *replay, const json_t *event)
{
	__u64 timestamp;

	return !replay->since || !timestamp_parse(json_text(event, "time") ?: "", &timestamp) ||
	       timestamp >= replay->since;
}

static bool is_too_late(const struct replay *replay, const json_t *event)
{
	__u64 timestamp;

	return replay->until && timestamp_parse(json_text(event, "time") ?: "", &timestamp) &&
	       timestamp >= replay->until;
}

static bool is_selected(const struct replay *replay, const json_t *event)
{
	return json_text(event, "verdict") && event_is_of(event, replay->sandbox, replay->selector);
}

static void note_skipped(struct pass *pass, __u64 skipped_in_file, bool matters)
{
	if (matters)
		pass->skipped += skipped_in_file - pass->skipped_in_file;
	pass->skipped_in_file = skipped_in_file;
}

static void deliver_earlier_gap(const struct replay *replay, const json_t *notice)
{
	AUTO_JSON json_t *copy = json_deep_copy(notice);

	json_object_set_new(copy, "time", timeline_timestamp_json(replay->since));
	replay->deliver(copy, replay->context);
}

/* A gap for which there is no room is delivered, though its sandbox may end before the window. */
static void note_earlier(const json_t *event, void *context)
{
	const struct pass *pass = context;

	if (!is_recent(pass->replay, event) && is_selected(pass->replay, event) &&
	    !earlier_gaps_note(pass->earlier_gaps, event))
		deliver_earlier_gap(pass->replay, event);
}

static void deliver_earlier_gaps(const struct pass *pass)
{
	const char *id, *kind;
	json_t *notices, *notice;

	json_object_foreach(pass->earlier_gaps, id, notices)
		json_object_foreach(notices, kind, notice)
			deliver_earlier_gap(pass->replay, notice);
}

static void handle_event(struct pass *pass, const json_t *event, __u64 skipped_in_file)
{
	const struct replay *replay = pass->replay;
	bool late = is_too_late(replay, event), recent = is_recent(replay, event);
	bool selected = recent && !late && is_selected(replay, event);

	note_skipped(pass, skipped_in_file, (pass->running && !pass->past_window) || selected);
	pass->past_window = late;
	if (late)
		return;
	pass->unlogged += recent && json_says(event, "notice", "log-gap") &&
	                  (pass->running || !replay->sandbox);
	if (!recent && json_text(event, "notice"))
		note_earlier(event, pass);
	if (!selected)
		return;
	pass->selected++;
	pass->running = !replay->sandbox || !json_says(event, "notice", "detach");
	pass->lost += json_says(event, "notice", "lost") ? field_count(event) : 0;
	pass->dropped += json_says(event, "notice", "lookups-dropped");
	replay->deliver(event, replay->context);
}

static void list_gaps(const struct pass *pass, json_t *gaps)
{
	if (pass->lost)
		json_array_append_new(gaps, json_sprintf("%lld denial%s came too fast to be logged",
		                                         pass->lost, pass->lost == 1 ? "" : "s"));
	if (pass->dropped)
		json_array_append_new(gaps, json_string("some look-ups were dropped unseen"));
	if (pass->unlogged)
		json_array_append_new(gaps, json_string("the log's disk was full for a while"));
	if (pass->skipped)
		json_array_append_new(gaps,
		                      json_sprintf("%llu line%s of the log could not be read",
		                                   pass->skipped, pass->skipped == 1 ? "" : "s"));
	if (pass->damaged)
		json_array_append_new(gaps, json_string("a file of the log is damaged or gone"));
}

static const char *path_of(const char *file)
{
	return strcmp(file, "-") != 0 ? file : "/dev/stdin";
}

static bool is_same_file(const char *one, const char *other)
{
	struct stat a, b;

	return !stat(path_of(one), &a) && !stat(path_of(other), &b) && a.st_dev == b.st_dev &&
	       a.st_ino == b.st_ino;
}

void replay_add_file(struct replay *replay, const char *path)
{
	for (size_t i = 0; i < replay->file_count; i++)
		if (is_same_file(replay->files[i], path))
			return;
	*APPEND(replay->files, replay->file_count) = path;
}

void replay_release(struct replay *replay)
{
	free(replay->files);
}

static int check_selection(const struct pass *pass, struct error *error)
{
	const struct replay *replay = pass->replay;
	const char *log = replay->file_count ? replay->files[0] : paths()->log;

	if (replay->sandbox && !pass->selected)
		return fail(error, ENOENT,
		            "%s %s no events of a sandbox '%s'%s; 'postern report' lists those "
		            "that it has",
		            log, replay->file_count > 1 ? "and the other logs hold" : "holds",
		            replay->sandbox, replay->since || replay->until ? " in that time" : "");
	if (replay->selector && !pass->selected)
		return fail(error, ENOENT, "%s %s no events of a sandbox with those labels%s", log,
		            replay->file_count > 1 ? "and the other logs hold" : "holds",
		            replay->since || replay->until ? " in that time" : "");
	if (pass->not_a_log)
		return fail(error, EINVAL,
		            "%s holds no events; name a file that 'postern run --log' wrote",
		            pass->not_a_log);
	return 0;
}

/* Reads one file, or with NULL the daemon's log. */
static int read_log(struct pass *pass, const char *file, struct error *error)
{
	const struct replay *replay = pass->replay;
	AUTO(history_close)
	struct history *history = file ? (replay->from_kubectl ? history_of_container
	                                                       : history_of_file)(path_of(file))
	                               : history_of_log(paths()->log, replay->since / SECOND, 0);
	bool has_objects = false, has_events = false;
	json_t *event;
	int result;

	pass->skipped_in_file = 0;
	while ((result = history_next(history, &event, error)) > 0) {
		struct history_progress progress = history_progress(history);

		has_objects = true;
		has_events |= json_text(event, "verdict") != NULL;
		handle_event(pass, event, progress.skipped);
		if (++pass->events % EVENTS_PER_PROGRESS_CHECK == 0)
			show_progress(pass, progress);
	}
	note_skipped(pass, history_progress(history).skipped,
	             !pass->past_window && (pass->running || !replay->sandbox));
	pass->damaged |= history_progress(history).gap;
	if (!has_events && !replay->since && (has_objects || pass->skipped_in_file))
		pass->not_a_log = file;
	return result;
}

int replay_run(const struct replay *replay, json_t *gaps, struct error *error)
{
	AUTO_JSON json_t *earlier_gaps = json_object();
	struct pass pass = { .replay = replay, .earlier_gaps = earlier_gaps };

	if (isatty(STDERR_FILENO) && strcmp(getenv("TERM") ?: "", "dumb") != 0)
		pass.next_progress = clock_now();
	if (replay->since && !replay->file_count)
		earlier_gaps_skim(paths()->log, replay->since, note_earlier, &pass);

	int result = replay->file_count ? 0 : read_log(&pass, NULL, error);

	for (size_t i = 0; !result && i < replay->file_count; i++)
		result = read_log(&pass, replay->files[i], error);
	if (pass.progress_shown)
		fputs("\033[K", stderr);
	deliver_earlier_gaps(&pass);
	list_gaps(&pass, gaps);
	return result ?: check_selection(&pass, error);
}
