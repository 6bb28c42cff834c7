#include "report/report.h"

#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#include "policy/name.h"
#include "report/earlier_gaps.h"
#include "report/learn.h"
#include "report/timeline.h"
#include "util/text.h"
#include "util/timestamp.h"

/* Sandboxes and destinations with denials have limits of their own, so the rest cannot crowd them
 * out. Nor can one sandbox crowd out the others. */
#define MAX_SECTIONS 2000
#define MAX_SECTIONS_WITHOUT_DENIALS 1000
#define MAX_ROWS 10000
#define MAX_ROWS_PER_SECTION 500
#define USES_PER_ROW 2
#define MAX_REQUESTS 20000 /* for the rules to add */
#define MAX_REQUESTS_PER_SECTION 5000

/* A flood of names is more likely a leak than a list of things to allow. */
#define MAX_SUGGESTED_LOOKUPS 20
#define LOOKUP_CAUTION "only looked up: check the port, and that the name is no leak of data"

#define UNNAMED_GAP "it had a gap whose notice is not in this log; see 'postern status'"

#define MAX_WORD 64
#define MAX_RULE 320

struct row {
	char *destination;
	char *cause;            /* the reason for a denial, or the rule that allowed */
	char *method, *path;    /* of the first request, if the row is of requests; or NULL */
	json_int_t other_paths; /* how many of them had another path */
	bool audited;
	json_int_t count;
	struct traffic traffic;
	__u64 first, last;
	struct programs programs;
};

struct section {
	char *name, *id;
	struct table rows[SIDE_COUNT];
	json_int_t denied, would_deny, unlisted[SIDE_COUNT];
	struct timeline timeline; /* of denials */
	struct timeline sent_timeline;
	struct traffic traffic, unlisted_traffic;
	struct learner learner; /* sees only events that have a row */
	json_t *lookup_entries; /* by name: the entry that would allow a denied look-up */
	json_t *coverage_gaps;  /* by kind: a sentence */
	bool partial;
};

static struct section *find_section(struct report *report, const json_t *event, bool denial)
{
	AUTO_FREE char *name = field_clipped(event, "sandbox", 2 * MAX_WORD, "");
	AUTO_FREE char *id = field_clipped(event, "sandbox_id", MAX_WORD, "");
	AUTO_FREE char *key = xasprintf("%s %s", id, name);
	struct section *section = table_get(&report->by_id, key, strlen(key));

	if (section)
		return section;
	if (report->section_count >= MAX_SECTIONS ||
	    (!denial && report->no_denials_count >= MAX_SECTIONS_WITHOUT_DENIALS)) {
		report->overflowed = true;
		return NULL;
	}
	section = xalloc(sizeof(*section));
	section->name = TAKE(name);
	section->id = TAKE(id);
	section->lookup_entries = json_object();
	section->coverage_gaps = json_object();
	table_put(&report->by_id, key, strlen(key), section);
	report->no_denials_count += !denial;
	return *APPEND(report->sections, report->section_count) = section;
}

static struct row *find_row(struct report *report, struct section *section, enum report_side side,
                            const json_t *event)
{
	AUTO_FREE char *destination = field_destination(event);
	AUTO_FREE char *cause =
		field_clipped(event, side == SIDE_DENIED ? "reason" : "rule", MAX_RULE, "");
	bool audited = json_says(event, "verdict", "would-deny") ||
	               (event_is_usage(event) && json_is_true(json_object_get(event, "audit")));
	AUTO_FREE char *method = field_clipped(event, "method", MAX_WORD, "");
	AUTO_FREE char *key = xasprintf("%d %zu %zu %s%s%s", audited, strlen(cause), strlen(method),
	                                cause, method, destination);
	struct table *rows = &section->rows[side];
	struct row *row = table_get(rows, key, strlen(key));

	if (row || rows->count >= MAX_ROWS_PER_SECTION || report->rows[side] >= MAX_ROWS)
		return row;
	row = xalloc(sizeof(*row));
	row->destination = TAKE(destination);
	row->cause = TAKE(cause);
	row->method = *method ? TAKE(method) : NULL;
	row->audited = audited;
	table_put(rows, key, strlen(key), row);
	report->rows[side]++;
	return row;
}

static void row_add(struct row *row, const json_t *event, __u64 timestamp)
{
	AUTO_FREE char *path = row->method ? field_clipped(event, "path", MAX_RULE, "") : NULL;

	if (path && !row->path)
		row->path = TAKE(path);
	else if (path && strcmp(path, row->path) != 0)
		row->other_paths += field_count(event);
	row->count += field_count(event);
	programs_add(&row->programs, json_text(event, "comm"));
	if (timestamp && (!row->first || timestamp < row->first))
		row->first = timestamp;
	row->last = MAX(row->last, timestamp);
}

/* The log may be any file, so its hint counts only if it is an entry for that one name. */
static void note_lookup_hint(struct section *section, const json_t *event)
{
	const char *name = json_text(event, "name") ?: "", *entry = field_hinted_entry(event);
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if (entry && name_is_plain(name) && !rule_parse(entry, false, &rule, &ignored) &&
	    rule.host.kind == HOST_NAME && !strcmp(rule.host.text, name))
		json_object_set_new(section->lookup_entries, name, json_string(rule.text));
}

static void note_coverage_gap(struct section *section, const json_t *notice)
{
	AUTO_FREE char *kind = gap_kind(notice), *sentence = gap_sentence(notice);

	if (json_object_size(section->coverage_gaps) < MAX_GAPS_PER_SANDBOX)
		json_object_set_new(section->coverage_gaps, kind, text_json(sentence));
}

/* The log may be any file, so bytes count only as far as the report's total has room. */
static struct traffic traffic_of(const struct report *report, const json_t *event)
{
	json_int_t sent = json_integer_value(json_object_get(event, "sent"));

	if (!json_says(event, "verdict", "allow") || event_is_request(event) ||
	    json_says(event, "proto", "dns"))
		return (struct traffic){ 0 };
	return (struct traffic){ .connections = field_count(event),
		                 .sent = sent < 0 ? 0 : MIN(sent, INT64_MAX - report->traffic.sent),
		                 .metered = event_is_usage(event) };
}

static void traffic_add(struct traffic *sum, struct traffic more)
{
	sum->connections += more.connections;
	sum->sent += more.sent;
	sum->metered |= more.metered;
}

/* Adds the totals to a report's or a sandbox's object, and returns that. */
static json_t *with_traffic(json_t *object, struct traffic traffic)
{
	if (traffic.metered) {
		json_object_set_new(object, "sent", json_integer(traffic.sent));
		json_object_set_new(object, "connections", json_integer(traffic.connections));
	}
	return object;
}

static json_t *sent_json(struct traffic traffic)
{
	return traffic.metered ? json_integer(traffic.sent) : NULL;
}

void report_add(struct report *report, const json_t *event)
{
	json_int_t denied = json_says(event, "verdict", "deny") ? field_count(event) : 0;
	json_int_t audited = json_says(event, "verdict", "would-deny") ? field_count(event) : 0;
	enum report_side side = denied || audited ? SIDE_DENIED : SIDE_ALLOWED;
	bool gap = json_says(event, "notice", "gap");
	bool partial = gap || json_says(event, "coverage", "partial");
	struct traffic traffic = traffic_of(report, event);
	struct section *section = NULL;
	__u64 timestamp;

	traffic_add(&report->traffic, traffic);
	report->partial |= partial;
	report->denied += denied;
	report->would_deny += audited;
	if (side == SIDE_DENIED || json_text(event, "sandbox"))
		section = find_section(report, event, side == SIDE_DENIED);
	if (!section)
		return;
	if (gap)
		note_coverage_gap(section, event);
	traffic_add(&section->traffic, traffic);
	section->partial |= partial;
	section->denied += denied;
	section->would_deny += audited;
	if (!timestamp_parse(json_text(event, "time") ?: "", &timestamp))
		timestamp = 0;
	if (timestamp) {
		timeline_add(&section->timeline, timestamp, denied + audited);
		timeline_add(&section->sent_timeline, timestamp, traffic.sent);
	}
	if (side == SIDE_ALLOWED && !json_says(event, "verdict", "allow"))
		return;

	bool nowhere = event_is_usage(event) && !json_text(event, "addr");
	struct row *row = nowhere ? NULL : find_row(report, section, side, event);

	traffic_add(row ? &row->traffic : &section->unlisted_traffic, traffic);
	if (!row) {
		section->unlisted[side] += field_count(event);
		return;
	}
	row_add(row, event, timestamp);
	if (side == SIDE_DENIED && json_says(event, "proto", "dns") &&
	    json_object_size(section->lookup_entries) < MAX_SUGGESTED_LOOKUPS)
		note_lookup_hint(section, event);
	section->learner.limit = USES_PER_ROW * (section->rows[SIDE_DENIED].count +
	                                         section->rows[SIDE_ALLOWED].count);
	if (side == SIDE_ALLOWED && event_is_request(event))
		return;

	size_t requests = section->learner.request_count;

	section->learner.is_full_of_requests =
		report->request_count >= MAX_REQUESTS || requests >= MAX_REQUESTS_PER_SECTION;
	learner_add(&section->learner, event);
	report->request_count += section->learner.request_count - requests;
}

/* The most bytes first, and then the most frequent. */
static int compare_rows(const void *one, const void *other)
{
	const struct row *a = one, *b = other;

	if (a->traffic.sent != b->traffic.sent)
		return a->traffic.sent < b->traffic.sent ? 1 : -1;
	if (a->count != b->count)
		return a->count < b->count ? 1 : -1;

	int order = strverscmp(a->destination, b->destination) ?: strcmp(a->cause, b->cause);

	order = order ?: strcmp(a->method ?: "", b->method ?: "");
	return order ?: a->audited - b->audited;
}

static json_t *row_json(const struct row *row, enum report_side side)
{
	const char *denial = row->audited ? "would-deny" : "deny";

	return json_pack("{s:o, s:o*, s:o*, s:o*, s:s, s:o, s:I, s:o, s:o*, s:o*, s:o*, s:o*}",
	                 "destination", text_json(row->destination), "method",
	                 text_json(row->method), "path", text_json(row->path), "other_paths",
	                 row->method ? json_integer(row->other_paths) : NULL, "verdict",
	                 side == SIDE_DENIED ? denial : "allow",
	                 side == SIDE_DENIED ? "reason" : "rule", text_json(row->cause), "count",
	                 row->count, "processes", programs_json(&row->programs), "first",
	                 timeline_timestamp_json(row->first), "last",
	                 timeline_timestamp_json(row->last), "sent", sent_json(row->traffic),
	                 "audit", side == SIDE_ALLOWED && row->audited ? json_true() : NULL);
}

static json_t *side_json(const struct section *section, enum report_side side)
{
	AUTO_FREE struct row *rows = xalloc((section->rows[side].count + 1) * sizeof(*rows));
	json_t *list = json_array();
	const struct row *row;
	size_t count = 0;

	table_foreach(&section->rows[side], row)
		rows[count++] = *row;
	qsort(rows, count, sizeof(*rows), compare_rows);
	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, row_json(&rows[i], side));
	return list;
}

/* `learn` leaves out a name that was only looked up. But an enforced job gets no further than a
 * denied look-up, so a report suggests the name, with a caution. */
static json_t *rules_to_add(const struct section *section)
{
	json_t *proposal =
		learner_propose(&section->learner, &(struct baseline){ .only_denied = true });
	json_t *left_out = json_array(), *note;
	size_t i;

	json_array_foreach(json_object_get(proposal, "left_out"), i, note) {
		const char *entry =
			json_text(section->lookup_entries, json_text(note, "destination"));

		if (entry)
			json_array_append_new(json_object_get(proposal, "allow"),
			                      json_pack("{s:s, s:O, s:s}", "entry", entry,
			                                "processes",
			                                json_object_get(note, "processes"),
			                                "caution", LOOKUP_CAUTION));
		else
			json_array_append(left_out, note);
	}
	json_object_set_new(proposal, "left_out", left_out);
	return proposal;
}

static json_t *coverage_gaps_json(const struct section *section)
{
	json_t *list = json_array(), *sentence;
	const char *kind;

	json_object_foreach(section->coverage_gaps, kind, sentence)
		json_array_append_new(
			list, json_pack("{s:o, s:O}", "gap", text_json(kind), "message", sentence));
	if (section->partial && !json_array_size(list))
		json_array_append_new(
			list, json_pack("{s:s, s:s}", "gap", "unknown", "message", UNNAMED_GAP));
	return list;
}

static json_t *section_json(const struct section *section)
{
	json_t *json = json_pack(
		"{s:o, s:o, s:o*, s:o*, s:I, s:I, s:o, s:o, s:{s:I, s:I, s:o*}, s:o*, s:o, s:o}",
		"name", text_json(section->name), "id", text_json(section->id), "first",
		timeline_timestamp_json(section->timeline.first), "last",
		timeline_timestamp_json(section->timeline.last), "denied", section->denied,
		"would_deny", section->would_deny, "denials", side_json(section, SIDE_DENIED),
		"allowed", side_json(section, SIDE_ALLOWED), "unlisted", "denials",
		section->unlisted[SIDE_DENIED], "allowed", section->unlisted[SIDE_ALLOWED], "sent",
		sent_json(section->unlisted_traffic), "timeline", timeline_json(&section->timeline),
		"to_add", rules_to_add(section), "coverage_gaps", coverage_gaps_json(section));

	if (section->traffic.metered && section->sent_timeline.step)
		json_object_set_new(json, "sent_timeline", timeline_json(&section->sent_timeline));
	return with_traffic(json, section->traffic);
}

enum rank {
	RANK_DENIALS,
	RANK_PARTIAL,
	RANK_OTHER,
	RANK_COUNT,
};

static enum rank rank_of(const struct section *section)
{
	if (section->denied || section->would_deny)
		return RANK_DENIALS;
	return section->partial ? RANK_PARTIAL : RANK_OTHER;
}

json_t *report_json(const struct report *report, json_t *gaps)
{
	json_t *sections = json_array();

	for (enum rank rank = 0; rank < RANK_COUNT; rank++)
		for (size_t i = 0; i < report->section_count; i++)
			if (rank_of(report->sections[i]) == rank)
				json_array_append_new(sections, section_json(report->sections[i]));
	return with_traffic(json_pack("{s:I, s:I, s:O, s:b, s:b, s:o}", "denied", report->denied,
	                              "would_deny", report->would_deny, "gaps", gaps, "partial",
	                              report->partial, "more_sandboxes", report->overflowed,
	                              "sandboxes", sections),
	                    report->traffic);
}

static void row_free(void *value)
{
	struct row *row = value;

	programs_clear(&row->programs);
	free(row->destination);
	free(row->cause);
	free(row->method);
	free(row->path);
	free(row);
}

static void section_free(void *value)
{
	struct section *section = value;

	for (int side = 0; side < SIDE_COUNT; side++)
		table_clear(&section->rows[side], row_free);
	learner_release(&section->learner);
	json_decref(section->lookup_entries);
	json_decref(section->coverage_gaps);
	free(section->name);
	free(section->id);
	free(section);
}

void report_release(struct report *report)
{
	table_clear(&report->by_id, section_free);
	free(report->sections);
}
