/* Presets and wildcards that could replace learned rules. They allow more, so they are only
 * suggested. */
#include <libpsl.h>
#include <string.h>

#include "policy/presets.h"
#include "policy/warnings.h"
#include "report/learn.h"
#include "util/text.h"

#define WILDCARD_SIBLINGS 3

/* The policy of one flag, or NULL. */
static struct policy *load_flag(const char *flag, const char *value)
{
	AUTO_JSON json_t *source = json_pack("{s:[s]}", flag, value);
	struct policy *policy = NULL;
	struct error ignored;

	return policy_load(source, &policy, &ignored) ? NULL : policy;
}

/* Accepts only an entry without options, so one that is not private and has no check of its own. */
static bool parse_public_name(const json_t *learned, struct rule *rule)
{
	const char *entry = json_text(learned, "entry");
	struct error ignored;

	return *entry != '{' && !rule_parse(entry, false, rule, &ignored) &&
	       rule->host.kind == HOST_NAME && !rule->private;
}

/* A rule for every name covers anything, which says nothing of the job. */
static bool allows_by_name(const struct ruleset *ruleset, const struct destination *to)
{
	struct explanation explanation = ruleset_explain(ruleset, to, 0);

	return explanation.verdict.until && explanation.rule && rule_is_by_name(explanation.rule) &&
	       strcmp(explanation.rule->host.text, "*") != 0;
}

static bool covers(const struct ruleset *ruleset, const struct rule *rule)
{
	struct destination to = { .name = rule->host.text };

	for (const struct range *range = rule->ranges; range < rule->ranges + rule->range_count;
	     range++)
		for (to.service = range->first; to.service <= range->last; to.service++)
			if (!allows_by_name(ruleset, &to))
				return false;
	return true;
}

static void suggest_preset(const char *name, const json_t *rules, json_t *suggestions)
{
	AUTO(policy_release) struct policy *policy = load_flag("use", name);
	AUTO(ruleset_release) struct ruleset *ruleset = policy ? ruleset_compile(policy) : NULL;
	AUTO_JSON json_t *covered = json_array();
	const json_t *learned;
	size_t i;

	json_array_foreach(rules, i, learned) {
		AUTO(rule_clear) struct rule rule = { 0 };

		if (ruleset && parse_public_name(learned, &rule) && covers(ruleset, &rule))
			json_array_append(covered, json_object_get(learned, "entry"));
	}
	if (json_array_size(covered))
		json_array_append_new(suggestions,
		                      json_pack("{s:s, s:O}", "use", name, "covers", covered));
}

/* Neither the name nor its parent is a public suffix, so its siblings have the same owner. */
static bool has_owned_parent(const char *name)
{
	const char *dot = strchr(name, '.');

	return dot && !psl_is_public_suffix(psl_builtin(), name) &&
	       !psl_is_public_suffix(psl_builtin(), dot + 1);
}

static bool passes_check(const char *entry)
{
	AUTO(policy_release) struct policy *policy = load_flag("allow", entry);
	AUTO_JSON json_t *warnings = policy ? policy_warnings(policy) : NULL;

	return warnings && !json_array_size(warnings);
}

static void suggest_wildcards(const json_t *rules, json_t *suggestions)
{
	AUTO_JSON json_t *families = json_object();
	json_t *learned, *siblings;
	const char *wildcard;
	size_t i;

	json_array_foreach(rules, i, learned) {
		AUTO(rule_clear) struct rule rule = { 0 };

		if (!parse_public_name(learned, &rule) || !has_owned_parent(rule.host.text))
			continue;

		AUTO_FREE char *pattern = xasprintf("*%s", strchr(rule.text, '.'));

		if (!json_object_get(families, pattern))
			json_object_set_new(families, pattern, json_array());
		json_array_append_new(json_object_get(families, pattern), json_string(rule.text));
	}
	json_object_foreach(families, wildcard, siblings)
		if (json_array_size(siblings) >= WILDCARD_SIBLINGS && passes_check(wildcard))
			json_array_append_new(suggestions, json_pack("{s:s, s:O}", "allow",
			                                             wildcard, "covers", siblings));
}

void proposal_add_suggestions(json_t *proposal)
{
	const json_t *rules = json_object_get(proposal, "allow");
	json_t *suggestions = json_array();

	for (const struct preset *preset = presets; preset->name; preset++)
		suggest_preset(preset->name, rules, suggestions);
	suggest_wildcards(rules, suggestions);
	json_object_set_new(proposal, "suggestions", suggestions);
}
