/* Prints a proposal as a policy file. */
#include <string.h>
#include <sys/param.h>

#include "policy/hint.h"
#include "policy/yaml_writer.h"
#include "report/learn.h"
#include "util/text.h"

/* Comments line up after entries no longer than this. */
#define MAX_ALIGNED 52
#define MAX_PER_REASON 25
#define MAX_COVERED 2

static void print_rules(const json_t *rules, FILE *out)
{
	const json_t *rule;
	size_t i, width = 0;

	json_array_foreach(rules, i, rule) {
		AUTO_FREE char *entry = yaml_rule(json_text(rule, "entry"));

		width = strlen(entry) > MAX_ALIGNED ? width : MAX(width, strlen(entry));
	}
	fputs(json_array_size(rules) ? "allow:\n" : "allow: []\n", out);
	json_array_foreach(rules, i, rule) {
		AUTO_FREE char *entry = yaml_rule(json_text(rule, "entry"));
		AUTO_FREE char *processes = texts_join(json_object_get(rule, "processes"));
		const char *caution = json_text(rule, "caution");

		if (caution && !json_says(json_array_get(rules, i - 1), "caution", caution))
			fprintf(out, "  # %s\n", caution);
		if (!*processes) {
			fprintf(out, "  - %s\n", entry);
			continue;
		}
		fprintf(out, "  - %-*s  ", (int)width, entry);
		yaml_comment(out, "%s", processes);
	}
}

/* Prints the notes from `first` on that have its reason, and returns how many there are. */
static size_t print_left_out(const json_t *notes, size_t first, FILE *out)
{
	const char *why = json_text(json_array_get(notes, first), "why");
	size_t count = 0;

	fputc('\n', out);
	yaml_comment(out, "Left out (%s):", why);
	for (const json_t *note;
	     json_says(note = json_array_get(notes, first + count), "why", why);) {
		AUTO_FREE char *processes = texts_join(json_object_get(note, "processes"));

		if (++count <= MAX_PER_REASON)
			yaml_comment(out, "  %s%s%s", json_text(note, "destination"),
			             *processes ? "  by " : "", processes);
	}
	if (count > MAX_PER_REASON)
		yaml_comment(out, "  and %zu more, which --json lists", count - MAX_PER_REASON);
	return count;
}

static void print_suggestion(const json_t *suggestion, FILE *out)
{
	const json_t *covers = json_object_get(suggestion, "covers");
	size_t count = json_array_size(covers);
	AUTO_FREE char *covered =
		count > MAX_COVERED ? xasprintf("%zu of the rules", count) : texts_join(covers);

	if (json_text(suggestion, "use"))
		yaml_comment(out, "  use: [%s]  covers %s", json_text(suggestion, "use"), covered);
	else
		yaml_comment(out, "  - \"%s\"  covers %s", json_text(suggestion, "allow"), covered);
}

void proposal_print(const json_t *proposal, FILE *out)
{
	const json_t *notes = json_object_get(proposal, "left_out");
	const json_t *item;
	size_t i;

	json_array_foreach(json_object_get(proposal, "gaps"), i, item)
		yaml_comment(out, "INCOMPLETE: %s.", json_string_value(item));
	print_rules(json_object_get(proposal, "allow"), out);
	if (json_object_get(proposal, "trusted_ranges"))
		fputs("\n# Names resolved to stand-in addresses, as some VPNs hand "
		      "out.\n" HINT_TRUST_STAND_INS "\n",
		      out);
	for (i = 0; i < json_array_size(notes);)
		i += print_left_out(notes, i, out);
	json_array_foreach(json_object_get(proposal, "suggestions"), i, item) {
		if (!i)
			fputs("\n# Shorter, but wider:\n", out);
		print_suggestion(item, out);
	}
}
