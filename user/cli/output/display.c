#include "cli/output/display.h"

#include <string.h>
#include <wchar.h>

#include "cli/output/print.h"
#include "events/fields.h"
#include "util/clock.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/units.h"

#define BOLD "1"
#define DIM "2"
#define RED "1;31"
#define GREEN "32"
#define YELLOW "1;33"
#define BLUE "1;34"
#define CYAN "36"

#define GAP 2
#define CLOCK_WIDTH 8

/* On narrower terminals the columns keep their least widths. */
#define WIDE 100

static const struct {
	int least, most;
} columns[COLUMN_COUNT] = {
	[COLUMN_SANDBOX] = { 8, 20 },      [COLUMN_VERDICT] = { 6, 10 },
	[COLUMN_DESTINATION] = { 26, 36 }, [COLUMN_REASON] = { 19, 20 },
	[COLUMN_PROCESS] = { 16, 28 },
};

static char *describe_destination(const json_t *event)
{
	const char *proto = json_text(event, "proto") ?: "ip";
	const char *host = json_text(event, "name") ?: json_text(event, "addr");
	json_int_t port = json_count(event, "port");

	if (!host && event_is_usage(event))
		return xstrdup("other destinations");
	if (!host)
		return xasprintf("%s socket", proto);
	if (json_text(event, "direction"))
		return xasprintf("%s from %s to port %lld", proto, host, port);
	if (!port)
		return xasprintf("%s %s", proto, host);
	return xasprintf(strchr(host, ':') ? "%s [%s]:%lld" : "%s %s:%lld", proto, host, port);
}

/* Formats the process, and the number of attempts. */
static char *describe_process(const json_t *event)
{
	json_int_t pid = json_count(event, "pid"), count = json_count(event, "count");
	const char *comm = json_text(event, "comm") ?: "";
	AUTO_FREE char *who = pid ? xasprintf("%s[%lld]", comm, pid) : xstrdup(comm);
	AUTO_FREE char *text =
		count > 1 ? xasprintf("%s%sx%lld", who, *who ? " " : "", count) : TAKE(who);

	if (!event_is_usage(event))
		return TAKE(text);
	return xasprintf("%s%ssent %s", text, *text ? " " : "",
	                 size_format(json_count(event, "sent")).text);
}

static char *describe_advice(const json_t *event)
{
	const char *hint = json_text(event, "hint"), *rule = json_text(event, "rule");

	if (field_advice(event))
		return xasprintf("to do: %s", field_advice(event));
	if (event_is_usage(event) && json_is_true(json_object_get(event, "audit")))
		return xstrdup("rule: none (audit mode)");
	return hint ? xasprintf("hint: %s", hint) : rule ? xasprintf("rule: %s", rule) : NULL;
}

static char *describe_request(const json_t *event)
{
	const char *method = json_text(event, "method"), *path = json_text(event, "path");

	return method ? xasprintf("%s%s%s", method, path ? " " : "", path ?: "") : NULL;
}

static const char *verdict_colour(const char *verdict)
{
	static const char *const colours[][2] = {
		{ "deny", RED }, { "would-deny", YELLOW }, { "allow", GREEN }, { "notice", BLUE }
	};

	for (size_t i = 0; i < ARRAY_SIZE(colours); i++)
		if (!strcmp(verdict, colours[i][0]))
			return colours[i][1];
	return DIM;
}

/* Returns the width in terminal cells. Bytes that the locale cannot decode count as one each. */
static int text_width(const char *text)
{
	AUTO_FREE wchar_t *wide = xalloc((strlen(text) + 1) * sizeof(*wide));
	size_t length = mbstowcs(wide, text, strlen(text) + 1);
	int width = length == (size_t)-1 ? -1 : wcswidth(wide, length);

	return width < 0 ? (int)strlen(text) : width;
}

/* Padding is deferred until more text follows, so that no line ends in spaces. Returns the
 * width. */
static int put(struct display *display, const char *colour, const char *text)
{
	if (!text || !*text)
		return 0;

	AUTO_FREE char *safe = text_printable(text);
	bool table = display->style == DISPLAY_TABLE;
	int width = table ? text_width(safe) : 0;

	fprintf(display->out, "%*s", display->padding, "");
	if (colour && display->colour)
		fprintf(display->out, "\033[%sm%s\033[m", colour, safe);
	else
		fputs(safe, display->out);
	display->position += display->padding + width;
	display->padding = table ? GAP : 1;
	return width;
}

static void put_cell(struct display *display, enum display_column column, const char *colour,
                     const char *text)
{
	int width = put(display, colour, text), *room = &display->widths[column];

	if (display->style != DISPLAY_TABLE)
		return;
	if (*room < columns[column].least)
		*room = columns[column].least;
	if (width > *room && width <= columns[column].most && display->width >= WIDE)
		*room = width;
	if (width < *room)
		display->padding += *room - width + (width ? 0 : GAP);
}

static void end_line(struct display *display)
{
	fputc('\n', display->out);
	display->position = display->padding = 0;
}

/* Starts a new line if `text` does not fit on this one, indented by `indent` if it fits there. */
static void make_room(struct display *display, const char *text, int indent)
{
	if (display->style != DISPLAY_TABLE || !text || !*text ||
	    display->position + display->padding + text_width(text) <= display->width)
		return;
	end_line(display);
	display->padding = indent + text_width(text) <= display->width ? indent : CLOCK_WIDTH + GAP;
}

static void put_time(struct display *display, const char *text)
{
	char day[sizeof(display->day)], clock[CLOCK_WIDTH + 1];
	struct tm calendar;
	__u64 timestamp;

	if (display->style != DISPLAY_TABLE || !timestamp_parse(text, &timestamp)) {
		put(display, DIM, text);
		return;
	}
	localtime_r(&(time_t){ timestamp / SECOND }, &calendar);
	strftime(day, sizeof(day), "%A %F %Z", &calendar);
	strftime(clock, sizeof(clock), "%T", &calendar);
	if (strcmp(day, display->day) != 0) {
		memcpy(display->day, day, sizeof(day));
		put(display, DIM, day);
		end_line(display);
	}
	put(display, DIM, clock);
}

static void put_decision(struct display *display, const json_t *event)
{
	AUTO_FREE char *destination = describe_destination(event);
	AUTO_FREE char *process = describe_process(event);
	AUTO_FREE char *advice = describe_advice(event);
	AUTO_FREE char *request = describe_request(event);
	AUTO_FREE char *detail =
		json_text(event, "detail") ? xasprintf("(%s)", json_text(event, "detail")) : NULL;
	const char *reason = json_text(event, "reason");
	int indent = display->position + display->padding;

	make_room(display, destination, indent);
	put_cell(display, COLUMN_DESTINATION, reason ? BOLD : NULL, destination);
	make_room(display, reason, indent);
	put_cell(display, COLUMN_REASON, NULL, reason);
	make_room(display, process, indent);
	put_cell(display, COLUMN_PROCESS, NULL, process);
	make_room(display, request, indent);
	put(display, reason ? BOLD : NULL, request);
	make_room(display, detail, indent);
	put(display, NULL, detail);
	make_room(display, advice, indent);
	put(display, DIM, advice);
}

static void put_json(const struct display *display, const json_t *event)
{
	AUTO_FREE char *text = json_dumps(event, JSON_COMPACT | JSON_ENSURE_ASCII);

	fprintf(display->out, "%s\n", text ?: "{}");
}

void display_event(struct display *display, const json_t *event)
{
	const char *verdict = json_text(event, "verdict") ?: "-";

	if (display->style == DISPLAY_JSON) {
		put_json(display, event);
		return;
	}
	put_time(display, json_text(event, "time") ?: "-");
	put_cell(display, COLUMN_SANDBOX, CYAN, json_text(event, "sandbox") ?: "-");
	put_cell(display, COLUMN_VERDICT, verdict_colour(verdict), verdict);
	if (json_text(event, "notice")) {
		AUTO_FREE char *notice = xasprintf("%s: %s", json_text(event, "notice"),
		                                   json_text(event, "message") ?: "");

		put(display, NULL, notice);
	} else {
		put_decision(display, event);
	}
	end_line(display);
}
