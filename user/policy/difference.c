#include "policy/difference.h"

#include <string.h>

#include "policy/grant.h"
#include "util/net.h"
#include "util/table.h"
#include "util/text.h"
#include "util/units.h"

#define MAX_LISTED 100

struct lines {
	char **texts;
	size_t count;
	struct table set;
};

const char *rule_effect(const struct rule *rule)
{
	if (rule->deny)
		return "deny";
	return rule_is_grant(rule) ? "grant" : "allow";
}

static void add(struct lines *lines, char *text)
{
	*APPEND(lines->texts, lines->count) = text;
	table_put(&lines->set, text, strlen(text), text);
}

static struct lines lines_of(const struct policy *policy)
{
	struct lines lines = { 0 };

	add(&lines, xasprintf("mode: %s", policy->audit ? "audit" : "enforce"));
	add(&lines, xasprintf("inbound: %s", policy->no_inbound ? "deny" : "allow"));
	if (policy->max_sent != FOREVER)
		add(&lines, xasprintf("max_sent: %s", size_format(policy->max_sent).text));
	for (size_t i = 0; i < policy->upstream_count; i++)
		add(&lines, xasprintf("upstream: %s port %u",
		                      address_format(&policy->upstreams[i].address).text,
		                      policy->upstreams[i].port));
	for (size_t i = 0; i < policy->rule_count; i++)
		add(&lines,
		    xasprintf("%s %s", rule_effect(&policy->rules[i]), policy->rules[i].text));
	return lines;
}

static void lines_clear(struct lines *lines)
{
	for (size_t i = 0; i < lines->count; i++)
		free(lines->texts[i]);
	free(lines->texts);
	table_clear(&lines->set, NULL);
}

/* Lists the lines that `other` lacks. */
static size_t subtract(const struct lines *lines, const struct lines *other, json_t *list)
{
	size_t count = 0;

	for (size_t i = 0; i < lines->count; i++)
		if (!table_get(&other->set, lines->texts[i], strlen(lines->texts[i])) &&
		    count++ < MAX_LISTED)
			json_array_append_new(list, text_json(lines->texts[i]));
	return count;
}

json_t *policy_difference(const struct policy *old, const struct policy *new)
{
	AUTO(lines_clear) struct lines before = lines_of(old), after = lines_of(new);
	json_t *added = json_array(), *removed = json_array();
	json_int_t added_count = subtract(&after, &before, added);
	json_int_t removed_count = subtract(&before, &after, removed);

	return json_pack("{s:o, s:o, s:I, s:I}", "added", added, "removed", removed, "added_count",
	                 added_count, "removed_count", removed_count);
}
