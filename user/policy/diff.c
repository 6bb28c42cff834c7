#include "policy/diff.h"

#include <string.h>

#include "policy/grant.h"
#include "policy/proxy.h"
#include "policy/secret.h"
#include "util/net.h"
#include "util/table.h"
#include "util/text.h"
#include "util/units.h"

#define MAX_LISTED 100

/* Lines are compared by their sorted hashes, and formatted again only if they are listed. */
struct line {
	__u64 hash;
	size_t number;
};

struct lines {
	const struct policy *policy;
	char **settings; /* the first lines; the rest are the rules */
	size_t setting_count, count;
	size_t limit_count; /* the first settings: the mode, `inbound` and the budget */
	struct line *sorted;
};

const char *rule_effect(const struct rule *rule)
{
	if (rule->deny)
		return "deny";
	return rule_is_grant(rule) ? "grant" : "allow";
}

static void add(struct lines *lines, char *text)
{
	*APPEND(lines->settings, lines->setting_count) = text;
}

static char *line_text(const struct lines *lines, size_t number)
{
	if (number < lines->setting_count)
		return xstrdup(lines->settings[number]);

	const struct rule *rule = &lines->policy->rules[number - lines->setting_count];

	return xasprintf("%s %s%s", rule_effect(rule), rule->text,
	                 rule->expires ? " (expires)" : "");
}

static int by_hash(const void *one, const void *other)
{
	const struct line *first = one, *second = other;

	return (first->hash > second->hash) - (first->hash < second->hash);
}

static struct lines lines_of(const struct policy *policy)
{
	struct lines lines = { .policy = policy };

	add(&lines, xasprintf("mode: %s", policy_mode(policy)));
	add(&lines, xasprintf("inbound: %s", policy->no_inbound ? "deny" : "allow"));
	if (policy->max_sent != FOREVER)
		add(&lines, xasprintf("max_sent: %s", size_format(policy->max_sent).text));
	lines.limit_count = lines.setting_count;
	for (size_t i = 0; i < policy->upstream_count; i++)
		add(&lines, xasprintf("upstream: %s port %u",
		                      address_format(&policy->upstreams[i].address).text,
		                      policy->upstreams[i].port));
	for (size_t i = 0; i < policy->trusted_count; i++)
		add(&lines, xasprintf("trusted range: %s", policy->trusted[i].text));
	for (size_t i = 0; i < policy->secret_count; i++) {
		AUTO_FREE char *secret = secret_format(&policy->secrets[i]);

		add(&lines, xasprintf("secret %s", secret));
	}
	if (policy->proxy) {
		AUTO_FREE char *proxy = proxy_format(policy->proxy);

		add(&lines, xasprintf("proxy: %s", proxy));
	}

	lines.count = lines.setting_count + policy->rule_count;
	lines.sorted = xalloc(lines.count * sizeof(*lines.sorted));
	for (size_t i = 0; i < lines.count; i++) {
		AUTO_FREE char *text = line_text(&lines, i);

		lines.sorted[i] = (struct line){ hash_bytes(text, strlen(text)), i };
	}
	qsort(lines.sorted, lines.count, sizeof(*lines.sorted), by_hash);
	return lines;
}

static void lines_clear(struct lines *lines)
{
	for (size_t i = 0; i < lines->setting_count; i++)
		free(lines->settings[i]);
	free(lines->settings);
	free(lines->sorted);
}

/* For each line, whether `other` lacks it. The caller frees the array. */
static bool *find_lacking(const struct lines *lines, const struct lines *other)
{
	bool *lacking = xalloc(lines->count);

	for (size_t i = 0, j = 0; i < lines->count; i++) {
		while (j < other->count && other->sorted[j].hash < lines->sorted[i].hash)
			j++;
		lacking[lines->sorted[i].number] =
			j == other->count || other->sorted[j].hash != lines->sorted[i].hash;
	}
	return lacking;
}

/* Lists the lines that `other` lacks, in the order written. */
static size_t subtract(const struct lines *lines, const struct lines *other, json_t *list)
{
	AUTO_FREE bool *lacking = find_lacking(lines, other);
	size_t count = 0;

	for (size_t i = 0; i < lines->count; i++) {
		if (lacking[i] && count++ < MAX_LISTED) {
			AUTO_FREE char *text = line_text(lines, i);

			json_array_append_new(list, text_json(text));
		}
	}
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

/* Whether `other` lacks one of the lines that are deny rules, or with `deny` false, one of those
 * that may open something. */
static bool lacks_any(const struct lines *lines, const struct lines *other, bool deny)
{
	AUTO_FREE bool *lacking = find_lacking(lines, other);

	for (size_t i = lines->limit_count; i < lines->count; i++)
		if (lacking[i] && deny == (i >= lines->setting_count &&
		                           lines->policy->rules[i - lines->setting_count].deny))
			return true;
	return false;
}

bool policy_widens(const struct policy *old, const struct policy *new)
{
	AUTO(lines_clear) struct lines before = lines_of(old), after = lines_of(new);

	return new->audit > old->audit || new->no_inbound < old->no_inbound ||
	       new->max_sent > old->max_sent || lacks_any(&before, &after, true) ||
	       lacks_any(&after, &before, false);
}
