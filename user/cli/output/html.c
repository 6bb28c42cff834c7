#include "cli/output/html.h"

#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "cli/output/html_style.h"
#include "cli/output/phrases.h"
#include "cli/output/print.h"
#include "events/fields.h"
#include "shared/postern.h"
#include "util/text.h"
#include "util/timestamp.h"
#include "util/units.h"

/* Later sandboxes start folded. */
#define UNFOLDED_SANDBOXES 10

#define DATE_AND_TIME "%F %T"

struct html {
	FILE *out;
	const char *time_format; /* for the sandbox at hand */
};

/* All text from events goes through this, and only between tags. */
static void put_text(const struct html *html, const char *before, const char *text,
                     const char *after)
{
	AUTO_FREE char *safe = text_printable(text ?: "");

	fputs(before, html->out);
	for (const char *at = safe; *at; at++)
		fprintf(html->out, strchr("&<>\"'", *at) ? "&#%d;" : "%c", *at);
	fputs(after, html->out);
}

static __u64 timestamp_of(const json_t *object, const char *key)
{
	__u64 timestamp;

	return timestamp_parse(json_text(object, key) ?: "", &timestamp) ? timestamp : 0;
}

/* The file may be read in another time zone, so its times are in UTC. */
static struct units_text format_time(const char *format, __u64 timestamp)
{
	struct units_text out = { "-" };
	struct tm calendar;

	if (timestamp)
		strftime(out.text, sizeof(out.text), format,
		         gmtime_r(&(time_t){ timestamp / SECOND }, &calendar));
	return out;
}

static struct units_text format_count(__u64 count)
{
	struct units_text out;

	snprintf(out.text, sizeof(out.text), "%llu", count);
	return out;
}

static double percent(json_int_t part, json_int_t whole)
{
	return whole ? 100 * (double)part / (double)whole : 0;
}

static const char *tone_of(const json_t *object)
{
	if (json_count(object, "denied"))
		return "bad";
	return json_count(object, "would_deny") || report_is_in_doubt(object) ? "warn" : "good";
}

/* Charts */

static void print_chart(const struct html *html, const json_t *timeline, const char *title,
                        const char *tone, struct units_text (*format)(__u64))
{
	const json_t *counts = json_object_get(timeline, "counts"), *count;
	__u64 step = (__u64)(json_number_value(json_object_get(timeline, "step")) * SECOND);
	__u64 start = timestamp_of(timeline, "start");
	json_int_t most = 0;
	size_t i;

	json_array_foreach(counts, i, count)
		most = MAX(most, json_integer_value(count));
	if (!most || json_array_size(counts) < 2)
		return;
	fprintf(html->out,
	        "<figure><figcaption>%s in each %s, at most %s</figcaption>"
	        "<div class=\"bars %s\" role=img aria-label=\"%s over time\">",
	        title, duration_format(step).text, format(most).text, tone, title);
	json_array_foreach(counts, i, count) {
		json_int_t value = json_integer_value(count);

		if (value)
			fprintf(html->out,
			        "<span title=\"%s: %s\"><i style=height:%.0f%%></i></span>",
			        format_time(html->time_format, start + i * step).text,
			        format(value).text, percent(value, most));
		else
			fputs("<span></span>", html->out);
	}
	fprintf(html->out,
	        "</div><div class=\"ends dim\"><span>%s</span><span>%s</span></div></figure>\n",
	        format_time(html->time_format, start).text,
	        format_time(html->time_format, start + json_array_size(counts) * step).text);
}

/* Tables */

static void print_share(const struct html *html, const char *tone, json_int_t part, json_int_t most)
{
	fprintf(html->out, "<td class=\"share %s\">", tone);
	if (part)
		fprintf(html->out, "<i style=width:%.0f%%></i>", percent(part, most));
}

/* The rows are sorted, so `top` has the longest bar. */
static void print_row(const struct html *html, const json_t *row, const json_t *top)
{
	AUTO_FREE char *destination = phrase_destination(row);
	AUTO_FREE char *processes = texts_join(json_object_get(row, "processes"));
	json_int_t count = json_count(row, "count"), sent = json_count(row, "sent");

	put_text(html, "<tr><td><code>", destination, "</code>");
	if (!json_says(row, "verdict", "allow")) {
		fprintf(html->out, "<td class=number>%lld", count);
		print_share(html, json_says(row, "verdict", "deny") ? "bad" : "warn", count,
		            json_count(top, "count"));
	} else if (json_object_get(row, "sent")) {
		fprintf(html->out, "<td class=number>%s", size_format(sent).text);
		print_share(html, "sent", sent, json_count(top, "sent"));
		fprintf(html->out, "<td class=number>%s",
		        json_object_get(row, "audit") ? "-" : format_count(count).text);
	} else {
		fputs("<td class=number>-<td class=share><td class=number>-", html->out);
	}
	put_text(html, "<td><code>", phrase_cause(row), "</code>");
	if (json_says(row, "verdict", "would-deny"))
		fputs(" <span class=\"dim warn\">let through</span>", html->out);
	put_text(html, "<td><code>", *processes ? processes : "-", "</code>");
	fprintf(html->out, "<td class=dim>%s<td class=dim>%s\n",
	        format_time(html->time_format, timestamp_of(row, "first")).text,
	        format_time(html->time_format, timestamp_of(row, "last")).text);
}

static void print_table(const struct html *html, const json_t *sandbox, const char *side,
                        const char *title, const char *columns)
{
	const json_t *rows = json_object_get(sandbox, side), *row;
	AUTO_FREE char *unlisted = phrase_unlisted(sandbox, side);
	size_t i;

	if (!report_has_side(sandbox, side))
		return;
	fprintf(html->out,
	        "<h3>%s</h3><div class=rows tabindex=0><table><thead><tr><th>Destination%s"
	        "<th>Process<th>First<th>Last<tbody>\n",
	        title, columns);
	json_array_foreach(rows, i, row)
		print_row(html, row, json_array_get(rows, 0));
	fputs("</table></div>\n", html->out);
	if (unlisted)
		put_text(html, "<p class=dim>", unlisted, "</p>\n");
}

/* Sandboxes */

static void print_rules_to_add(const struct html *html, const json_t *sandbox)
{
	AUTO_FREE char *text = phrase_rules_to_add(sandbox);

	fputs("<h3>Rules to add, if you trust them</h3><pre tabindex=0>", html->out);
	for (char *rest = text, *line; (line = strsep(&rest, "\n")) && rest;)
		put_text(html, "", line, "\n");
	fputs("</pre>\n", html->out);
}

static void print_coverage_gaps(const struct html *html, const json_t *gaps)
{
	const json_t *gap;
	size_t i;

	fputs("<h3 class=warn>Coverage gaps: traffic may have left unseen</h3><ul>", html->out);
	json_array_foreach(gaps, i, gap)
		put_text(html, "<li>", json_text(gap, "message"), "</li>");
	fputs("</ul>\n", html->out);
}

static void print_title(struct html *html, const json_t *sandbox, bool partial)
{
	__u64 first = timestamp_of(sandbox, "first"), last = timestamp_of(sandbox, "last");
	bool one_day = !strcmp(format_time("%F", first).text, format_time("%F", last).text);
	AUTO_FREE char *denials = phrase_denials(sandbox), *usage = phrase_usage(sandbox);

	html->time_format = one_day ? "%T" : "%m-%d %R";
	put_text(html, "<summary><h2>", json_text(sandbox, "name"), "</h2>");
	if (partial)
		fputs("<span class=warn>partial coverage</span>", html->out);
	if (report_has_side(sandbox, "denials"))
		fprintf(html->out, "<span class=%s>%s</span>", tone_of(sandbox), denials);
	if (json_object_get(sandbox, "sent"))
		fprintf(html->out, "<span>%s</span>", usage);
	put_text(html, "</summary>\n<p class=dim><code>", json_text(sandbox, "id"), "</code>");
	fprintf(html->out, ", %s to %s UTC</p>\n", format_time(DATE_AND_TIME, first).text,
	        format_time(one_day ? "%T" : DATE_AND_TIME, last).text);
}

static void print_sandbox(struct html *html, const json_t *sandbox, bool unfolded)
{
	const json_t *gaps = json_object_get(sandbox, "coverage_gaps");

	fputs(unfolded ? "<details open>" : "<details>", html->out);
	print_title(html, sandbox, json_array_size(gaps));
	if (json_array_size(gaps))
		print_coverage_gaps(html, gaps);
	fputs("<div class=charts>", html->out);
	if (report_sent_over_time(sandbox))
		print_chart(html, json_object_get(sandbox, "sent_timeline"), "Bytes sent", "sent",
		            size_format);
	print_chart(html, json_object_get(sandbox, "timeline"), "Denials", tone_of(sandbox),
	            format_count);
	fputs("</div>\n", html->out);
	print_table(html, sandbox, "denials", "Denied",
	            "<th class=number>Count<td class=share><th>Reason");
	print_table(html, sandbox, "allowed", "Allowed",
	            "<th class=number>Sent<td class=share><th class=number>Connections<th>Rule");
	if (json_array_size(json_object_get(sandbox, "denials")))
		print_rules_to_add(html, sandbox);
	fputs("</details>\n", html->out);
}

/* The page */

static void print_head(const struct html *html, const char *title)
{
	fprintf(html->out,
	        "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
	        "<meta http-equiv=Content-Security-Policy "
	        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
	        "<meta name=viewport content=\"width=device-width,initial-scale=1\">\n"
	        "<title>Postern: %s</title>\n<style>\n",
	        title);
	for (size_t i = 0; i < ARRAY_SIZE(html_style); i++)
		fprintf(html->out, "%s\n", html_style[i]);
	fputs("</style>\n", html->out);
}

static void print_alerts(const struct html *html, const char *before, const json_t *sentences)
{
	const json_t *sentence;
	size_t i;

	json_array_foreach(sentences, i, sentence)
		put_text(html, before, json_string_value(sentence), ".</p>\n");
}

static void print_total(const struct html *html, const char *title, const char *value)
{
	fprintf(html->out, "<div><dt>%s<dd>%s</div>", title, value);
}

static void print_totals(const struct html *html, const json_t *report)
{
	bool more = json_is_true(json_object_get(report, "more_sandboxes"));

	fputs("<dl>", html->out);
	print_total(html, more ? "Sandboxes listed, of more" : "Sandboxes",
	            format_count(json_array_size(json_object_get(report, "sandboxes"))).text);
	print_total(html, "Denied", format_count(json_count(report, "denied")).text);
	if (json_count(report, "would_deny"))
		print_total(html, "Would have been denied",
		            format_count(json_count(report, "would_deny")).text);
	if (json_object_get(report, "sent")) {
		print_total(html, "Sent", size_format(json_count(report, "sent")).text);
		print_total(html, "Allowed connections",
		            format_count(json_count(report, "connections")).text);
	}
	fputs("</dl>\n", html->out);
}

void html_print(const json_t *report, const json_t *faults, FILE *out)
{
	const json_t *sandboxes = json_object_get(report, "sandboxes"), *sandbox;
	AUTO_FREE char *denials = phrase_denials(report);
	struct html html = { .out = out };
	size_t i;

	print_head(&html, denials);
	fprintf(out, "<header><p class=dim>Postern report</p><h1 class=%s>%s</h1></header>\n<main>",
	        tone_of(report), denials);
	print_alerts(&html, "<p class=\"alert bad\"><b>Failed:</b> ", faults);
	print_alerts(&html, "<p class=\"alert warn\"><b>Incomplete:</b> ",
	             json_object_get(report, "gaps"));
	if (report_is_partial(report))
		fputs("<p class=\"alert warn\"><b>Coverage was partial:</b> traffic may have left "
		      "unseen.</p>\n",
		      out);
	print_totals(&html, report);
	if (!json_array_size(sandboxes))
		fputs("<p class=dim>No sandbox has events in this part of the log.</p>\n", out);
	json_array_foreach(sandboxes, i, sandbox)
		print_sandbox(&html, sandbox, i < UNFOLDED_SANDBOXES);
	fputs("</main><footer>Times are in UTC. Bytes are those of IP packets, with their headers. "
	      "Written by Postern " VERSION ".</footer></html>\n",
	      out);
}
