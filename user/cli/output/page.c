#include "cli/output/page.h"

#include <string.h>
#include <sys/param.h>

#include "cli/output/grid.h"
#include "cli/output/phrases.h"
#include "cli/output/print.h"
#include "events/fields.h"
#include "report/timeline.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/units.h"

#define BOLD "1"
#define DIM "2"
#define RED "1;31"
#define GREEN "1;32"
#define YELLOW "1;33"
#define CYAN "1;36"

#define INDENT "    "
#define GAP 2

#define SHOWN_SANDBOXES 20
#define SHOWN_ROWS 20

struct page {
	enum page_style style;
	size_t width;
	const char *time_format; /* in the tables of the sandbox at hand */
};

struct time_text {
	char text[48];
};

/* Markdown may be read in another time zone, so its times are in UTC. */
static struct time_text format_time(const struct page *page, const char *format, const char *text)
{
	struct time_text out = { "-" };
	struct tm calendar;
	__u64 timestamp;

	if (!timestamp_parse(text ?: "", &timestamp))
		return out;
	(page->style == PAGE_MARKDOWN ? gmtime_r : localtime_r)(&(time_t){ timestamp / SECOND },
	                                                        &calendar);
	strftime(out.text, sizeof(out.text), format, &calendar);
	return out;
}

static void put(const struct page *page, const char *colour, const char *text)
{
	AUTO_FREE char *safe = text_printable(text);

	if (page->style == PAGE_COLOUR)
		printf("\033[%sm%s\033[m", colour, safe);
	else
		fputs(safe, stdout);
}

/* Prints a Markdown code span, escaping what could end the span or its table cell, or start a
 * tag. */
static void put_code(const char *text)
{
	AUTO_FREE char *safe = text_printable(text);

	if (!*safe)
		return;
	putchar('`');
	for (const char *at = safe; *at; at++)
		printf(strchr("`|<", *at) ? "\\x%02x" : "%c", *at);
	putchar('`');
}

static void put_heading(const struct page *page, const char *colour, const char *text)
{
	fputs(page->style == PAGE_MARKDOWN ? "\n### " : "\n  ", stdout);
	put(page, colour, text);
	fputs(page->style == PAGE_MARKDOWN ? "\n\n" : "\n", stdout);
}

static void print_markdown_table(const struct grid *grid)
{
	size_t columns = strlen(grid->align);

	for (size_t i = 0; columns && i < grid->count; i++) {
		fputs("| ", stdout);
		if (i < columns || grid->align[i % columns] == 'r')
			fputs(grid->cells[i], stdout);
		else
			put_code(grid->cells[i]);
		fputs((i + 1) % columns ? " " : " |\n", stdout);
		if (i + 1 != columns)
			continue;
		for (const char *align = grid->align; *align; align++)
			fputs(*align == 'r' ? "|--:" : "|---", stdout);
		puts("|");
	}
}

static size_t widest_cell(const struct grid *grid, size_t column)
{
	size_t width = 0;

	for (size_t i = column; i < grid->count; i += strlen(grid->align))
		width = MAX(width, strlen(grid->cells[i]));
	return width;
}

static bool fits(const struct page *page, const struct grid *grid)
{
	size_t width = strlen(INDENT) - GAP;

	for (size_t column = 0; grid->align[column]; column++)
		width += GAP + widest_cell(grid, column);
	return !page->width || width <= page->width;
}

/* A table has `numbers` columns of them, then the destination, cause, process and times. */
struct table_form {
	const char *side, *align, *heading;
	size_t numbers;
};

static const struct table_form denials_form = { "denials", "rlllll",
	                                        "COUNT DESTINATION REASON PROCESS FIRST LAST", 1 };
static const struct table_form usage_form = {
	"allowed", "rrlllll", "SENT CONNECTIONS DESTINATION RULE PROCESS FIRST LAST", 2
};

/* Until usage is logged, only the first use of each destination is known. */
static const struct table_form first_uses_form = { "allowed", "llll",
	                                           "DESTINATION RULE PROCESS FIRST", 0 };

/* On a narrow terminal, each row takes two lines: a number and the destination, then the rest. */
static void print_stacked(const struct page *page, const struct grid *grid,
                          const struct table_form *form)
{
	size_t columns = strlen(grid->align);
	int margin = form->numbers ? widest_cell(grid, 0) : 0;

	for (size_t i = columns; i < grid->count; i += columns) {
		char *const *cell = &grid->cells[i + form->numbers];
		bool lasted = form->numbers && strcmp(cell[3], cell[4]) != 0;
		bool counted = form == &usage_form && strcmp(cell[-1], "-") != 0;
		AUTO_FREE char *details = xasprintf(
			"%s%s, by %s, %s%s%s", form == &denials_form ? "" : "rule ", cell[1],
			cell[2], cell[3], lasted ? " to " : "", lasted ? cell[4] : "");

		fputs(INDENT, stdout);
		if (form->numbers)
			printf("%*s  ", margin, grid->cells[i]);
		printf("%s%s%s\n" INDENT "%*s", cell[0], counted ? " x" : "",
		       counted ? cell[-1] : "", margin + GAP, "");
		put(page, DIM, details);
		putchar('\n');
	}
}

static void add_row(const struct page *page, struct grid *grid, const json_t *row,
                    const struct table_form *form)
{
	AUTO_FREE char *processes = texts_join(json_object_get(row, "processes"));
	AUTO_FREE char *destination = phrase_destination(row);
	bool metered = json_object_get(row, "sent");

	if (form == &usage_form)
		grid_add(grid, "%s", metered ? size_format(json_count(row, "sent")).text : "-");
	if (form == &usage_form && (!metered || json_object_get(row, "audit")))
		grid_add(grid, "-");
	else if (form->numbers)
		grid_add(grid, "%lld", json_count(row, "count"));
	grid_add(grid, "%s", destination);
	grid_add(grid, "%s", phrase_cause(row));
	grid_add(grid, "%s", *processes ? processes : "-");
	grid_add(grid, "%s", format_time(page, page->time_format, json_text(row, "first")).text);
	if (form->numbers)
		grid_add(grid, "%s",
		         format_time(page, page->time_format, json_text(row, "last")).text);
}

static void print_table(const struct page *page, const json_t *sandbox,
                        const struct table_form *form)
{
	const json_t *rows = json_object_get(sandbox, form->side);
	bool markdown = page->style == PAGE_MARKDOWN;
	AUTO(grid_release) struct grid grid = { .align = form->align };
	AUTO_FREE char *unlisted = phrase_unlisted(sandbox, form->side);
	size_t count = json_array_size(rows);

	grid_add_heading(&grid, form->heading);
	for (size_t i = 0; i < MIN(count, SHOWN_ROWS); i++)
		add_row(page, &grid, json_array_get(rows, i), form);
	if (markdown)
		print_markdown_table(&grid);
	else if (fits(page, &grid))
		grid_print(&grid, INDENT);
	else
		print_stacked(page, &grid, form);
	if (count > SHOWN_ROWS)
		printf("%sand %zu more, which --json lists\n", markdown ? "\n" : INDENT,
		       count - SHOWN_ROWS);
	if (unlisted)
		printf("%s%s\n", markdown ? "\n" : INDENT, unlisted);
}

static const char *denial_colour(const json_t *object)
{
	if (json_count(object, "denied"))
		return RED;
	return json_count(object, "would_deny") || report_is_in_doubt(object) ? YELLOW : GREEN;
}

static void print_timeline(const struct page *page, const json_t *timeline, const char *colour)
{
	AUTO_FREE char *bars = timeline_bars(timeline);
	__u64 step = (__u64)(json_number_value(json_object_get(timeline, "step")) * SECOND);
	AUTO_FREE char *scale = xasprintf("  %s a step", duration_format(step).text);

	if (json_array_size(json_object_get(timeline, "counts")) < 2)
		return;
	if (page->style == PAGE_MARKDOWN) {
		printf("`%s`%s\n\n", bars, scale);
		return;
	}
	fputs(INDENT, stdout);
	put(page, colour, bars);
	put(page, DIM, scale);
	putchar('\n');
}

static void print_allowed(const struct page *page, const json_t *sandbox)
{
	bool metered = json_object_get(sandbox, "sent");
	AUTO_FREE char *usage = phrase_usage(sandbox);
	AUTO_FREE char *heading = xasprintf("Allowed: %s", usage);

	put_heading(page, GREEN, metered ? heading : "Allowed");
	if (report_sent_over_time(sandbox))
		print_timeline(page, json_object_get(sandbox, "sent_timeline"), GREEN);
	print_table(page, sandbox, metered ? &usage_form : &first_uses_form);
}

/* No line of a proposal can close the Markdown fence: each begins with a key, a dash or a '#'. */
static void print_proposal(const struct page *page, const json_t *sandbox)
{
	AUTO_FREE char *text = phrase_rules_to_add(sandbox);

	put_heading(page, BOLD, "Rules to add, if you trust them");
	if (page->style == PAGE_MARKDOWN) {
		printf("```yaml\n%s```\n", text);
		return;
	}
	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;) {
		int length = strcspn(line, "#");

		printf("%s%.*s", *line ? INDENT : "", length, line);
		if (line[length])
			put(page, DIM, line + length);
		putchar('\n');
	}
}

static void print_title(struct page *page, const json_t *sandbox)
{
	const char *first = json_text(sandbox, "first"), *last = json_text(sandbox, "last");
	bool one_day =
		!strcmp(format_time(page, "%F", first).text, format_time(page, "%F", last).text);
	const char *zone = page->style == PAGE_MARKDOWN ? "UTC" : NULL;
	AUTO_FREE char *span = xasprintf("%s to %s %s", format_time(page, "%F %T", first).text,
	                                 format_time(page, one_day ? "%T" : "%F %T", last).text,
	                                 zone ?: format_time(page, "%Z", last).text);

	page->time_format = one_day ? "%T" : "%m-%d %R";
	if (page->style == PAGE_MARKDOWN) {
		fputs("\n## Sandbox ", stdout);
		put_code(json_text(sandbox, "name"));
		fputs("\n\nId ", stdout);
		put_code(json_text(sandbox, "id"));
		printf(", %s\n", span);
		return;
	}

	const char *id = json_text(sandbox, "id");
	AUTO_FREE char *details = json_says(sandbox, "name", id) ? xasprintf("  %s", span)
	                                                         : xasprintf("  %s  %s", id, span);

	fputs("\nSandbox ", stdout);
	put(page, CYAN, json_text(sandbox, "name"));
	put(page, DIM, details);
	putchar('\n');
}

/* A sentence may hold a path that the sandbox chose, so Markdown gets it as code. */
static void print_coverage_gaps(const struct page *page, const json_t *gaps)
{
	const json_t *gap;
	size_t i;

	put_heading(page, YELLOW, "Coverage gaps: traffic may have left unseen");
	json_array_foreach(gaps, i, gap) {
		AUTO_FREE char *safe = text_printable(json_text(gap, "message"));

		fputs(page->style == PAGE_MARKDOWN ? "- " : INDENT "- ", stdout);
		if (page->style == PAGE_MARKDOWN)
			put_code(json_text(gap, "message"));
		else
			fputs(safe, stdout);
		putchar('\n');
	}
}

static void print_sandbox(struct page *page, const json_t *sandbox)
{
	AUTO_FREE char *denials = phrase_denials(sandbox);

	print_title(page, sandbox);
	if (json_array_size(json_object_get(sandbox, "coverage_gaps")))
		print_coverage_gaps(page, json_object_get(sandbox, "coverage_gaps"));
	if (report_has_side(sandbox, "denials")) {
		put_heading(page, denial_colour(sandbox), denials);
		print_timeline(page, json_object_get(sandbox, "timeline"), denial_colour(sandbox));
		print_table(page, sandbox, &denials_form);
	}
	if (report_has_side(sandbox, "allowed"))
		print_allowed(page, sandbox);
	if (json_array_size(json_object_get(sandbox, "denials")))
		print_proposal(page, sandbox);
}

void page_print(const json_t *report, enum page_style style, size_t width)
{
	const json_t *sandboxes = json_object_get(report, "sandboxes"), *gap;
	size_t count = json_array_size(sandboxes), i;
	bool more = json_is_true(json_object_get(report, "more_sandboxes"));
	AUTO_FREE char *denials = phrase_denials(report);
	struct page page = { .style = style, .width = width };

	fputs(style == PAGE_MARKDOWN ? "# Postern: " : "", stdout);
	printf("%s%zu sandbox%s, ", more ? "over " : "", count, count == 1 ? "" : "es");
	put(&page, denial_colour(report), denials);
	if (report_is_partial(report))
		put(&page, YELLOW, "; coverage was partial");
	putchar('\n');
	json_array_foreach(json_object_get(report, "gaps"), i, gap) {
		put(&page, YELLOW, style == PAGE_MARKDOWN ? "" : "Incomplete:");
		printf("%s %s.\n", style == PAGE_MARKDOWN ? "\n> **Incomplete:**" : "",
		       json_string_value(gap));
	}
	for (i = 0; i < MIN(count, SHOWN_SANDBOXES); i++)
		print_sandbox(&page, json_array_get(sandboxes, i));
	if (count > SHOWN_SANDBOXES)
		printf("\nOnly %d sandboxes are shown. Name one, or use --since or --json.\n",
		       SHOWN_SANDBOXES);
}
