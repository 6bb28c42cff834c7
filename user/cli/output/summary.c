#include "cli/output/summary.h"

#include <string.h>

#include "cli/output/print.h"
#include "events/fields.h"
#include "util/text.h"

#define MAX_GROUPS 25
#define ALLOW "allow "

/* Returns NULL once there are too many groups. */
static json_t *find_group(struct summary *summary, const json_t *event)
{
	AUTO_FREE char *destination = field_destination(event);
	const char *reason = json_text(event, "reason") ?: "denied";
	json_t *group;
	size_t i;

	summary->groups = summary->groups ?: json_array();
	json_array_foreach(summary->groups, i, group)
		if (json_says(group, "destination", destination) &&
		    json_says(group, "reason", reason))
			return group;
	if (json_array_size(summary->groups) == MAX_GROUPS)
		return NULL;
	group = json_pack("{s:s, s:s, s:s*, s:{}}", "destination", destination, "reason", reason,
	                  "hint", json_text(event, "hint"), "programs");
	json_array_append_new(summary->groups, group);
	return group;
}

void summary_add(struct summary *summary, const json_t *event)
{
	json_int_t count = field_count(event);
	const char *program = json_text(event, "comm");

	if (json_says(event, "notice", "lost"))
		summary->lost += count;
	if (json_says(event, "verdict", "deny"))
		summary->denied += count;
	else if (json_says(event, "verdict", "would-deny"))
		summary->would_deny += count;
	else
		return;

	json_t *group = find_group(summary, event);
	json_t *programs = json_object_get(group, "programs");

	json_object_set_new(group, "count", json_integer(json_count(group, "count") + count));
	if (program && json_object_size(programs) < MAX_PROGRAMS)
		json_object_set_new(programs, program, json_true());
}

bool summary_has_denials(const struct summary *summary)
{
	return summary->denied || summary->would_deny || summary->lost || summary->incomplete;
}

/* The entry that would allow the group, if its hint names one. */
static const char *entry_to_allow(const json_t *group)
{
	const char *hint = json_text(group, "hint");

	return hint && text_starts_with(hint, ALLOW) ? hint + strlen(ALLOW) : NULL;
}

static void print_text(FILE *out, const char *format, const char *text)
{
	AUTO_FREE char *safe = text_printable(text);

	fprintf(out, format, safe);
}

static void print_group(const json_t *group, FILE *out)
{
	const char *format = "  by %s", *program;
	json_t *unused;

	fprintf(out, "  %5lld  ", json_count(group, "count"));
	print_text(out, "%-36s", json_text(group, "destination"));
	print_text(out, json_object_size(json_object_get(group, "programs")) ? "  %-20s" : "  %s",
	           json_text(group, "reason"));
	json_object_foreach(json_object_get(group, "programs"), program, unused) {
		print_text(out, format, program);
		format = ", %s";
	}
	if (json_text(group, "hint") && !entry_to_allow(group))
		print_text(out, "\n         %s", json_text(group, "hint"));
	fputc('\n', out);
}

static void print_flags(const json_t *groups, FILE *out)
{
	AUTO_JSON json_t *seen = json_object();
	json_t *group;
	size_t i;

	json_array_foreach(groups, i, group) {
		const char *entry = entry_to_allow(group);

		if (!entry || json_object_get(seen, entry))
			continue;

		AUTO_FREE char *word = text_shell_word(entry);

		if (!json_object_size(seen))
			fputs("postern: to allow what you trust, add:", out);
		json_object_set_new(seen, entry, json_true());
		print_text(out, " --allow %s", word);
	}
	if (json_object_size(seen))
		fputc('\n', out);
}

void summary_print(const struct summary *summary, FILE *out)
{
	json_int_t total = summary->denied + summary->would_deny, unlisted = total;
	json_t *group;
	size_t i;

	if (total)
		fprintf(out, "postern: %s %lld attempt%s:\n",
		        summary->denied ? "denied" : "would have denied", total,
		        total == 1 ? "" : "s");
	json_array_foreach(summary->groups, i, group) {
		print_group(group, out);
		unlisted -= json_count(group, "count");
	}
	if (unlisted)
		fprintf(out, "  %5lld  to other destinations; --log FILE lists them\n", unlisted);
	print_flags(summary->groups, out);
	if (summary->lost)
		fprintf(out, "postern: %lld more came too fast to be recorded\n", summary->lost);
	if (summary->incomplete)
		fputs("postern: the daemon was away for a while, so denials may be missing here; "
		      "the policy held throughout\n",
		      out);
}

void summary_release(struct summary *summary)
{
	json_decref(summary->groups);
}
