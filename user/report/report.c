#include "report/report.h"

#include <string.h>
#include <sys/param.h>

#include "events/moment.h"
#include "report/learn.h"
#include "report/timeline.h"
#include "util/text.h"

/* Sandboxes and destinations with denials have limits of their own, so the rest cannot crowd them
 * out. Nor can one sandbox crowd out the others. */
#define MAX_CHAPTERS 2000
#define MAX_CALM_CHAPTERS 1000
#define MAX_ROWS 10000
#define MAX_ROWS_PER_CHAPTER 500
#define NEEDS_PER_ROW 2

#define MAX_WORD 64
#define MAX_RULE 320

struct row {
	char *destination;
	char *cause; /* the reason for a denial, or the rule that allowed */
	bool audited;
	json_int_t count;
	__u64 first, last;
	struct programs programs;
};

struct chapter {
	char *name, *id;
	struct table rows[SIDE_COUNT];
	json_int_t denied, would_deny, unlisted[SIDE_COUNT];
	struct timeline timeline; /* of denials */
	struct learner learner;   /* sees only events that have a row */
};

static struct chapter *find_chapter(struct report *report, const json_t *event, bool denial)
{
	AUTO_FREE char *name = field_clipped(event, "sandbox", 2 * MAX_WORD, "");
	AUTO_FREE char *id = field_clipped(event, "sandbox_id", MAX_WORD, "");
	AUTO_FREE char *key = xasprintf("%s %s", id, name);
	struct chapter *chapter = table_get(&report->by_id, key, strlen(key));

	if (chapter)
		return chapter;
	if (report->chapter_count >= MAX_CHAPTERS ||
	    (!denial && report->calm_count >= MAX_CALM_CHAPTERS)) {
		report->overflowed = true;
		return NULL;
	}
	chapter = xalloc(sizeof(*chapter));
	chapter->name = TAKE(name);
	chapter->id = TAKE(id);
	table_put(&report->by_id, key, strlen(key), chapter);
	report->calm_count += !denial;
	return *APPEND(report->chapters, report->chapter_count) = chapter;
}

static struct row *find_row(struct report *report, struct chapter *chapter, enum report_side side,
                            const json_t *event)
{
	AUTO_FREE char *destination = field_destination(event);
	AUTO_FREE char *cause =
		field_clipped(event, side == SIDE_DENIED ? "reason" : "rule", MAX_RULE, "");
	bool audited = json_says(event, "verdict", "would-deny");
	AUTO_FREE char *key = xasprintf("%d %zu %s%s", audited, strlen(cause), cause, destination);
	struct table *rows = &chapter->rows[side];
	struct row *row = table_get(rows, key, strlen(key));

	if (row || rows->count >= MAX_ROWS_PER_CHAPTER || report->rows[side] >= MAX_ROWS)
		return row;
	row = xalloc(sizeof(*row));
	row->destination = TAKE(destination);
	row->cause = TAKE(cause);
	row->audited = audited;
	table_put(rows, key, strlen(key), row);
	report->rows[side]++;
	return row;
}

static void row_add(struct row *row, const json_t *event, __u64 moment)
{
	row->count += field_count(event);
	programs_add(&row->programs, json_text(event, "comm"));
	if (moment && (!row->first || moment < row->first))
		row->first = moment;
	row->last = MAX(row->last, moment);
}

void report_add(struct report *report, const json_t *event)
{
	json_int_t denied = json_says(event, "verdict", "deny") ? field_count(event) : 0;
	json_int_t audited = json_says(event, "verdict", "would-deny") ? field_count(event) : 0;
	enum report_side side = denied || audited ? SIDE_DENIED : SIDE_ALLOWED;
	struct chapter *chapter = NULL;
	__u64 moment;

	report->denied += denied;
	report->would_deny += audited;
	if (side == SIDE_DENIED || json_text(event, "sandbox"))
		chapter = find_chapter(report, event, side == SIDE_DENIED);
	if (!chapter)
		return;
	chapter->denied += denied;
	chapter->would_deny += audited;
	if (!moment_parse(json_text(event, "time") ?: "", &moment))
		moment = 0;
	if (moment)
		timeline_add(&chapter->timeline, moment, denied + audited);
	if (side == SIDE_ALLOWED && !json_says(event, "verdict", "allow"))
		return;

	struct row *row = find_row(report, chapter, side, event);

	if (!row) {
		chapter->unlisted[side] += field_count(event);
		return;
	}
	row_add(row, event, moment);
	chapter->learner.limit = NEEDS_PER_ROW * (chapter->rows[SIDE_DENIED].count +
	                                          chapter->rows[SIDE_ALLOWED].count);
	learner_add(&chapter->learner, event);
}

/* The most frequent first. */
static int compare_rows(const void *one, const void *other)
{
	const struct row *a = one, *b = other;

	if (a->count != b->count)
		return a->count < b->count ? 1 : -1;

	int order = strverscmp(a->destination, b->destination) ?: strcmp(a->cause, b->cause);

	return order ?: a->audited - b->audited;
}

static json_t *row_json(const struct row *row, enum report_side side)
{
	const char *denial = row->audited ? "would-deny" : "deny";

	return json_pack("{s:o, s:s, s:o, s:I, s:o, s:o*, s:o*}", "destination",
	                 text_json(row->destination), "verdict",
	                 side == SIDE_DENIED ? denial : "allow",
	                 side == SIDE_DENIED ? "reason" : "rule", text_json(row->cause), "count",
	                 row->count, "processes", programs_json(&row->programs), "first",
	                 timeline_moment_json(row->first), "last", timeline_moment_json(row->last));
}

static json_t *side_json(const struct chapter *chapter, enum report_side side)
{
	AUTO_FREE struct row *rows = xalloc((chapter->rows[side].count + 1) * sizeof(*rows));
	json_t *list = json_array();
	const struct row *row;
	size_t count = 0;

	table_foreach(&chapter->rows[side], row)
		rows[count++] = *row;
	qsort(rows, count, sizeof(*rows), compare_rows);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, row_json(&rows[i], side));
	return list;
}

static json_t *chapter_json(const struct chapter *chapter)
{
	return json_pack(
		"{s:o, s:o, s:o*, s:o*, s:I, s:I, s:o, s:o, s:{s:I, s:I}, s:o*, s:o}", "name",
		text_json(chapter->name), "id", text_json(chapter->id), "first",
		timeline_moment_json(chapter->timeline.first), "last",
		timeline_moment_json(chapter->timeline.last), "denied", chapter->denied,
		"would_deny", chapter->would_deny, "denials", side_json(chapter, SIDE_DENIED),
		"allowed", side_json(chapter, SIDE_ALLOWED), "unlisted", "denials",
		chapter->unlisted[SIDE_DENIED], "allowed", chapter->unlisted[SIDE_ALLOWED],
		"timeline", timeline_json(&chapter->timeline), "to_add",
		learner_lesson(&chapter->learner, &(struct baseline){ .only_denied = true }));
}

json_t *report_json(const struct report *report, json_t *gaps)
{
	json_t *chapters = json_array();

	for (int calm = 0; calm < 2; calm++)
		for (size_t i = 0; i < report->chapter_count; i++)
			if (calm ==
			    !(report->chapters[i]->denied + report->chapters[i]->would_deny))
				json_array_append_new(chapters, chapter_json(report->chapters[i]));
	return json_pack("{s:I, s:I, s:O, s:b, s:o}", "denied", report->denied, "would_deny",
	                 report->would_deny, "gaps", gaps, "more_sandboxes", report->overflowed,
	                 "sandboxes", chapters);
}

static void row_free(void *value)
{
	struct row *row = value;

	programs_clear(&row->programs);
	free(row->destination);
	free(row->cause);
	free(row);
}

static void chapter_free(void *value)
{
	struct chapter *chapter = value;

	for (int side = 0; side < SIDE_COUNT; side++)
		table_clear(&chapter->rows[side], row_free);
	learner_release(&chapter->learner);
	free(chapter->name);
	free(chapter->id);
	free(chapter);
}

void report_release(struct report *report)
{
	table_clear(&report->by_id, chapter_free);
	free(report->chapters);
}
