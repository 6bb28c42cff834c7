#include "cli/output/phrases.h"

#include <string.h>

#include "cli/output/print.h"
#include "events/fields.h"
#include "report/learn.h"
#include "util/text.h"
#include "util/units.h"

#define SHOWN_PATH 48

bool report_is_partial(const json_t *report)
{
	return json_is_true(json_object_get(report, "partial"));
}

bool report_is_in_doubt(const json_t *report)
{
	return report_is_partial(report) || json_array_size(json_object_get(report, "gaps"));
}

bool report_has_side(const json_t *sandbox, const char *side)
{
	AUTO_FREE char *unlisted = phrase_unlisted(sandbox, side);

	return unlisted || json_array_size(json_object_get(sandbox, side));
}

bool report_sent_over_time(const json_t *sandbox)
{
	const json_t *counts = json_object_get(json_object_get(sandbox, "sent_timeline"), "counts");
	const json_t *count;
	size_t steps = 0, i;

	json_array_foreach(counts, i, count)
		steps += json_integer_value(count) > 0;
	return steps > 1;
}

char *phrase_denials(const json_t *object)
{
	json_int_t denied = json_count(object, "denied"), would = json_count(object, "would_deny");

	if (denied && would)
		return xasprintf("%lld denied, and %lld more would have been", denied, would);
	if (would)
		return xasprintf("%lld would have been denied", would);
	if (denied)
		return xasprintf("%lld denied", denied);
	return xstrdup(report_is_in_doubt(object) ? "no denial logged" : "nothing denied");
}

char *phrase_usage(const json_t *object)
{
	json_int_t connections = json_count(object, "connections");

	if (!connections)
		return xasprintf("%s sent", size_format(json_count(object, "sent")).text);
	return xasprintf("%s sent, %lld connection%s", size_format(json_count(object, "sent")).text,
	                 connections, connections == 1 ? "" : "s");
}

char *phrase_destination(const json_t *row)
{
	const char *destination = json_text(row, "destination"), *method = json_text(row, "method");
	AUTO_FREE char *path = field_clipped(row, "path", SHOWN_PATH, "");

	if (!method)
		return xstrdup(destination);
	return xasprintf("%s %s %s%s", destination, method, path,
	                 json_count(row, "other_paths") ? " and others" : "");
}

const char *phrase_cause(const json_t *row)
{
	if (json_is_true(json_object_get(row, "audit")))
		return "none (audit mode)";
	return json_text(row, "reason") ?: json_text(row, "rule");
}

char *phrase_unlisted(const json_t *sandbox, const char *side)
{
	const json_t *unlisted = json_object_get(sandbox, "unlisted");
	json_int_t count = json_count(unlisted, side);
	json_int_t sent = strcmp(side, "allowed") ? 0 : json_count(unlisted, "sent");

	if (sent)
		return xasprintf(
			"and %s in %lld connections to too many other destinations to list",
			size_format(sent).text, count);
	return count ? xasprintf("and %lld attempts at too many other destinations to list", count)
	             : NULL;
}

char *phrase_rules_to_add(const json_t *sandbox)
{
	char *text = NULL;
	size_t size;
	FILE *memory = open_memstream(&text, &size);

	if (!memory)
		abort();
	proposal_print(json_object_get(sandbox, "to_add"), memory);
	if (fclose(memory))
		abort();
	return text;
}
