/* Turns uses into rules, one for all of a host's ports that take the same options. */
#include <string.h>

#include "policy/words.h"
#include "report/learn.h"
#include "shared/address.h"
#include "util/text.h"

/* This many ports fit into one entry. */
#define PORTS_PER_RULE 500

#define WEB_QUIC SERVICE(PROTO_UDP, 443)
#define WEB_TLS SERVICE(PROTO_TCP, 443)

struct candidate {
	const struct use *use;
	enum check check; /* CHECK_BY_PORT if the default will do */
};

struct builder {
	const struct baseline *baseline;
	struct candidate *candidates;
	size_t candidate_count;
	json_t **notes;
	size_t note_count;
	struct table connected, over_tls; /* sets of names */
};

static bool has_name(const struct table *names, const struct use *use)
{
	return table_get(names, use->host, strlen(use->host));
}

static char *format_destination(const struct use *use, const char *ports)
{
	enum proto proto = SERVICE_PROTO(use->service);

	if (proto == PROTO_ICMP)
		return xasprintf("%s/icmp", use->host);
	return xasprintf(strchr(use->host, ':') ? "[%s]:%s%s" : "%s:%s%s", use->host, ports,
	                 proto == PROTO_UDP ? "/udp" : "");
}

static void leave_out(struct builder *builder, const struct use *use, const char *why)
{
	AUTO_FREE char *port = xasprintf("%u", SERVICE_PORT(use->service));
	AUTO_FREE char *destination =
		use->excluded ? xstrdup(use->host) : format_destination(use, port);

	*APPEND(builder->notes, builder->note_count) =
		json_pack("{s:o, s:s, s:o}", "destination", text_json(destination), "why", why,
	                  "processes", programs_json(&use->programs));
}

/* Returns the verdict of the baseline's rules. With no rules, it is a denial. */
static struct verdict baseline_verdict(const struct baseline *baseline, const struct use *use)
{
	struct destination to = {
		.name = use->by_name ? use->host : NULL,
		.address = use->has_address ? &use->address : NULL,
		.own_address = use->private && !(use->has_address && guard_length(&use->address)),
		.service = use->service,
	};

	return baseline->ruleset ? ruleset_explain(baseline->ruleset, &to, 0).verdict
	                         : (struct verdict){ 0 };
}

/* Returns those of the use's checks that need a new rule. A rule with no check lets every
 * connection pass. */
static unsigned missing_checks(const struct use *use, const struct verdict *verdict)
{
	if (verdict->until && !verdict->checks)
		return 0;
	if (!use->by_name || use->checks & 1 << CHECK_NONE)
		return 1 << CHECK_NONE;
	return use->checks & ~(verdict->until ? verdict->checks : 0);
}

static void add_candidates(struct builder *builder, const struct use *use, unsigned checks)
{
	struct rule plain = { .host.kind = use->by_name ? HOST_NAME : HOST_PREFIX,
		              .check = CHECK_BY_PORT };
	enum check usual = rule_check(&plain, use->service);

	for (enum check check = 0; check < CHECK_COUNT; check++)
		if (checks & 1 << check)
			*APPEND(builder->candidates, builder->candidate_count) =
				(struct candidate){ use, check == usual ? CHECK_BY_PORT : check };
}

static void consider_connection(struct builder *builder, const struct use *use)
{
	if (use->excluded || use->invalid) {
		leave_out(builder, use, use->excluded ?: "not a plain name");
		return;
	}

	struct verdict verdict = baseline_verdict(builder->baseline, use);
	unsigned checks = missing_checks(use, &verdict);

	if (!verdict.until && verdict.reason == REASON_DENY_RULE)
		leave_out(builder, use, "a deny rule covers it");
	else if (checks && use->service == WEB_QUIC && has_name(&builder->over_tls, use))
		leave_out(builder, use, "QUIC, which has no name check; clients fall back to TCP");
	else
		add_candidates(builder, use, checks);
}

static void consider_lookup(struct builder *builder, const struct use *use)
{
	const struct ruleset *ruleset = builder->baseline->ruleset;

	if (!has_name(&builder->connected, use) &&
	    !(ruleset && ruleset_explain_lookup(ruleset, use->host, 0).verdict.until))
		leave_out(builder, use, use->excluded);
}

static void consider_all(struct builder *builder, const struct learner *learner)
{
	struct use *use;

	table_foreach(&learner->uses, use) {
		if (use->by_name)
			table_put(&builder->connected, use->host, strlen(use->host), use);
		if (use->by_name && use->service == WEB_TLS)
			table_put(&builder->over_tls, use->host, strlen(use->host), use);
	}
	table_foreach(&learner->uses, use)
		if (use->denied || !builder->baseline->only_denied)
			consider_connection(builder, use);
	table_foreach(&learner->lookups, use)
		consider_lookup(builder, use);
	table_clear(&builder->connected, NULL);
	table_clear(&builder->over_tls, NULL);
}

/* Zero if one rule can hold both. Names come before addresses. */
static int compare_rules(const struct candidate *one, const struct candidate *other)
{
	const struct use *a = one->use, *b = other->use;
	int order = b->by_name - a->by_name ?: strverscmp(a->host, b->host);

	order = order ?: (int)SERVICE_PROTO(a->service) - (int)SERVICE_PROTO(b->service);
	order = order ?: a->private - b->private;
	return order ?: (int)other->check - (int)one->check;
}

static int compare_candidates(const void *one, const void *other)
{
	const struct candidate *a = one, *b = other;

	return compare_rules(a, b) ?: (int)a->use->service - (int)b->use->service;
}

static int compare_notes(const void *one, const void *other)
{
	const json_t *a = *(json_t *const *)one, *b = *(json_t *const *)other;

	return strcmp(json_text(a, "why"), json_text(b, "why"))
	               ?: strverscmp(json_text(a, "destination"), json_text(b, "destination"));
}

/* The entry goes through the parser, so it is canonical, and its ports are joined into ranges. */
static void add_rule(struct builder *builder, const struct candidate *candidates, size_t count,
                     json_t *rules)
{
	AUTO(programs_clear) struct programs programs = { 0 };
	char ports[PORTS_PER_RULE * sizeof(",65535")] = "", *end = ports;
	const struct use *use = candidates->use;

	for (size_t i = 0; i < count; i++) {
		end += sprintf(end, i ? ",%u" : "%u", SERVICE_PORT(candidates[i].use->service));
		for (size_t j = 0; j < MAX_PROGRAMS; j++)
			programs_add(&programs, candidates[i].use->programs.names[j]);
	}

	AUTO_FREE char *to = format_destination(use, ports);
	AUTO(rule_clear) struct rule rule = { 0 };
	struct entry entry = {
		.to = to,
		.private = use->private ? CHOICE_YES : CHOICE_NO,
		.check = candidates->check == CHECK_BY_PORT ? NULL : check_word(candidates->check),
	};
	struct error ignored;

	if (rule_from_entry(&entry, &rule, &ignored))
		leave_out(builder, use, "no rule can allow it");
	else
		json_array_append_new(rules, json_pack("{s:s, s:o}", "entry", rule.text,
		                                       "processes", programs_json(&programs)));
}

static json_t *make_rules(struct builder *builder)
{
	const struct candidate *candidates = builder->candidates;
	json_t *rules = json_array();

	if (!candidates)
		return rules;
	qsort(builder->candidates, builder->candidate_count, sizeof(*candidates),
	      compare_candidates);
	for (size_t first = 0, end = 1; first < builder->candidate_count; first = end++) {
		while (end < builder->candidate_count && end - first < PORTS_PER_RULE &&
		       !compare_rules(&candidates[first], &candidates[end]))
			end++;
		add_rule(builder, &candidates[first], end - first, rules);
	}
	return rules;
}

static json_t *take_notes(struct builder *builder)
{
	AUTO_FREE json_t **notes = TAKE(builder->notes);
	json_t *list = json_array();

	if (!notes)
		return list;
	qsort(notes, builder->note_count, sizeof(json_t *), compare_notes);
	for (size_t i = 0; i < builder->note_count; i++)
		json_array_append_new(list, notes[i]);
	return list;
}

json_t *learner_propose(const struct learner *learner, const struct baseline *baseline)
{
	struct builder builder = { .baseline = baseline };

	consider_all(&builder, learner);

	json_t *rules = make_rules(&builder);

	free(builder.candidates);
	return json_pack("{s:o, s:o}", "allow", rules, "left_out", take_notes(&builder));
}
