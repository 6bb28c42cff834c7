/* Turns needs into rules, one for all of a host's ports that take the same options. */
#include <string.h>

#include "policy/words.h"
#include "report/learn.h"
#include "shared/address.h"
#include "util/text.h"

/* So many fit into an entry. */
#define PORTS_PER_RULE 500

#define WEB_QUIC SERVICE(PROTO_UDP, 443)
#define WEB_TLS SERVICE(PROTO_TCP, 443)

struct want {
	const struct need *need;
	enum check check; /* CHECK_BY_PORT if the default will do */
};

struct draft {
	const struct baseline *baseline;
	struct want *wants;
	size_t want_count;
	json_t **notes;
	size_t note_count;
	struct table connected, over_tls; /* sets of names */
};

static bool has_name(const struct table *names, const struct need *need)
{
	return table_get(names, need->host, strlen(need->host));
}

static char *spell_destination(const struct need *need, const char *ports)
{
	enum proto proto = SERVICE_PROTO(need->service);

	if (proto == PROTO_ICMP)
		return xasprintf("%s/icmp", need->host);
	return xasprintf(strchr(need->host, ':') ? "[%s]:%s%s" : "%s:%s%s", need->host, ports,
	                 proto == PROTO_UDP ? "/udp" : "");
}

static void leave_out(struct draft *draft, const struct need *need, const char *why)
{
	AUTO_FREE char *port = xasprintf("%u", SERVICE_PORT(need->service));
	AUTO_FREE char *destination =
		need->refusal ? xstrdup(need->host) : spell_destination(need, port);

	*APPEND(draft->notes, draft->note_count) =
		json_pack("{s:o, s:s, s:o}", "destination", text_json(destination), "why", why,
	                  "processes", programs_json(&need->programs));
}

/* What the baseline's rules say. With none, it is a denial. */
static struct verdict judge(const struct baseline *baseline, const struct need *need)
{
	struct destination to = {
		.name = need->by_name ? need->host : NULL,
		.address = need->has_address ? &need->address : NULL,
		.own_address =
			need->private && !(need->has_address && guard_length(&need->address)),
		.service = need->service,
	};

	return baseline->ruleset ? ruleset_explain(baseline->ruleset, &to, 0).verdict
	                         : (struct verdict){ 0 };
}

/* Those of the need's checks that take a rule. A rule with no check lets every connection pass. */
static unsigned missing_checks(const struct need *need, const struct verdict *verdict)
{
	if (verdict->until && !verdict->checks)
		return 0;
	if (!need->by_name || need->checks & 1 << CHECK_NONE)
		return 1 << CHECK_NONE;
	return need->checks & ~(verdict->until ? verdict->checks : 0);
}

static void want(struct draft *draft, const struct need *need, unsigned checks)
{
	struct rule plain = { .host.kind = need->by_name ? HOST_NAME : HOST_PREFIX,
		              .check = CHECK_BY_PORT };
	enum check usual = rule_check(&plain, need->service);

	for (enum check check = 0; check < CHECK_COUNT; check++)
		if (checks & 1 << check)
			*APPEND(draft->wants, draft->want_count) =
				(struct want){ need, check == usual ? CHECK_BY_PORT : check };
}

static void consider_connection(struct draft *draft, const struct need *need)
{
	if (need->refusal || need->invalid) {
		leave_out(draft, need, need->refusal ?: "not a plain name");
		return;
	}

	struct verdict verdict = judge(draft->baseline, need);
	unsigned checks = missing_checks(need, &verdict);

	if (!verdict.until && verdict.reason == REASON_DENY_RULE)
		leave_out(draft, need, "a deny rule covers it");
	else if (checks && need->service == WEB_QUIC && has_name(&draft->over_tls, need))
		leave_out(draft, need, "QUIC, which has no name check; clients fall back to TCP");
	else
		want(draft, need, checks);
}

static void consider_lookup(struct draft *draft, const struct need *need)
{
	const struct ruleset *ruleset = draft->baseline->ruleset;

	if (!has_name(&draft->connected, need) &&
	    !(ruleset && ruleset_explain_lookup(ruleset, need->host, 0).verdict.until))
		leave_out(draft, need, need->refusal);
}

static void consider_all(struct draft *draft, const struct learner *learner)
{
	struct need *need;

	table_foreach(&learner->needs, need) {
		if (need->by_name)
			table_put(&draft->connected, need->host, strlen(need->host), need);
		if (need->by_name && need->service == WEB_TLS)
			table_put(&draft->over_tls, need->host, strlen(need->host), need);
	}
	table_foreach(&learner->needs, need)
		if (need->denied || !draft->baseline->only_denied)
			consider_connection(draft, need);
	table_foreach(&learner->lookups, need)
		consider_lookup(draft, need);
	table_clear(&draft->connected, NULL);
	table_clear(&draft->over_tls, NULL);
}

/* Zero if one rule can hold both. Names come before addresses. */
static int compare_rules(const struct want *one, const struct want *other)
{
	const struct need *a = one->need, *b = other->need;
	int order = b->by_name - a->by_name ?: strverscmp(a->host, b->host);

	order = order ?: (int)SERVICE_PROTO(a->service) - (int)SERVICE_PROTO(b->service);
	order = order ?: a->private - b->private;
	return order ?: (int)other->check - (int)one->check;
}

static int compare_wants(const void *one, const void *other)
{
	const struct want *a = one, *b = other;

	return compare_rules(a, b) ?: (int)a->need->service - (int)b->need->service;
}

static int compare_notes(const void *one, const void *other)
{
	const json_t *a = *(json_t *const *)one, *b = *(json_t *const *)other;

	return strcmp(json_text(a, "why"), json_text(b, "why"))
	               ?: strverscmp(json_text(a, "destination"), json_text(b, "destination"));
}

/* The entry goes through the parser, so it is canonical, and its ports are joined into ranges. */
static void add_rule(struct draft *draft, const struct want *wants, size_t count, json_t *rules)
{
	AUTO(programs_clear) struct programs programs = { 0 };
	char ports[PORTS_PER_RULE * sizeof(",65535")] = "", *end = ports;
	const struct need *need = wants->need;

	for (size_t i = 0; i < count; i++) {
		end += sprintf(end, i ? ",%u" : "%u", SERVICE_PORT(wants[i].need->service));
		for (size_t j = 0; j < MAX_PROGRAMS; j++)
			programs_add(&programs, wants[i].need->programs.names[j]);
	}

	AUTO_FREE char *to = spell_destination(need, ports);
	AUTO(rule_clear) struct rule rule = { 0 };
	struct entry entry = {
		.to = to,
		.private = need->private ? CHOICE_YES : CHOICE_NO,
		.check = wants->check == CHECK_BY_PORT ? NULL : check_word(wants->check),
	};
	struct error ignored;

	if (rule_from_entry(&entry, &rule, &ignored))
		leave_out(draft, need, "no rule can allow it");
	else
		json_array_append_new(rules, json_pack("{s:s, s:o}", "entry", rule.text,
		                                       "processes", programs_json(&programs)));
}

static json_t *make_rules(struct draft *draft)
{
	const struct want *wants = draft->wants;
	json_t *rules = json_array();

	if (!wants)
		return rules;
	qsort(draft->wants, draft->want_count, sizeof(*wants), compare_wants);
	for (size_t first = 0, end = 1; first < draft->want_count; first = end++) {
		while (end < draft->want_count && end - first < PORTS_PER_RULE &&
		       !compare_rules(&wants[first], &wants[end]))
			end++;
		add_rule(draft, &wants[first], end - first, rules);
	}
	return rules;
}

static json_t *take_notes(struct draft *draft)
{
	AUTO_FREE json_t **notes = TAKE(draft->notes);
	json_t *list = json_array();

	if (!notes)
		return list;
	qsort(notes, draft->note_count, sizeof(json_t *), compare_notes);
	for (size_t i = 0; i < draft->note_count; i++)
		json_array_append_new(list, notes[i]);
	return list;
}

json_t *learner_lesson(const struct learner *learner, const struct baseline *baseline)
{
	struct draft draft = { .baseline = baseline };

	consider_all(&draft, learner);

	json_t *rules = make_rules(&draft);

	free(draft.wants);
	return json_pack("{s:o, s:o}", "allow", rules, "left_out", take_notes(&draft));
}
