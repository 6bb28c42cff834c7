/* Turns uses into rules, one for all of a host's ports that take the same options. */
#include <string.h>

#include "policy/hint.h"
#include "policy/routes.h"
#include "report/learn.h"
#include "shared/address.h"
#include "util/text.h"

/* This many ports fit into one entry. */
#define PORTS_PER_RULE 500

#define NEEDED_CAUTION                                                                             \
	"only looked up, but a connection may depend on it: check that the name is no leak of "    \
	"data"

#define BYPASS_CAUTION "this host has request rules on another port, which do not hold on this one"

#define STALE_CAUTION                                                                              \
	"may go stale: a connection from before the attach shows only its address. Write the "     \
	"host's name instead, or attach before the workload starts"

#define WEB_QUIC SERVICE(PROTO_UDP, 443)
#define WEB_TLS SERVICE(PROTO_TCP, 443)

struct candidate {
	struct use use;         /* a shallow copy */
	enum check check;       /* CHECK_BY_PORT if the default will do */
	const char *caution;    /* or NULL */
	struct item_list items; /* of `http` */
};

struct builder {
	const struct learner *learner;
	const struct baseline *baseline;
	bool needs_trust; /* in STAND_IN_RANGE */
	struct candidate *candidates;
	size_t candidate_count;
	json_t **notes;
	size_t note_count;
	/* Sets of names */
	struct table connected, over_tls, decrypted;
	struct table settled; /* they were only looked up, and need no comment */
};

static bool has_name(const struct table *names, const char *name)
{
	return table_get(names, name, strlen(name));
}

static void put_name(struct table *names, const char *name)
{
	table_put(names, name, strlen(name), names);
}

static void leave_out(struct builder *builder, const struct use *use, const char *why)
{
	AUTO_FREE char *port = xasprintf("%u", SERVICE_PORT(use->service));
	AUTO_FREE char *suffix = ports_suffix(SERVICE_PROTO(use->service), port);
	bool brackets = *suffix == ':' && strchr(use->host, ':');
	AUTO_FREE char *destination =
		use->excluded ? xstrdup(use->host)
			      : xasprintf(brackets ? "[%s]%s" : "%s%s", use->host, suffix);

	*APPEND(builder->notes, builder->note_count) =
		json_pack("{s:o, s:s, s:o}", "destination", text_json(destination), "why", why,
	                  "processes", programs_json(&use->programs));
}

static struct verdict baseline_lookup(const struct baseline *baseline, const char *name)
{
	return baseline->ruleset
	               ? ruleset_explain_searched(baseline->ruleset, name, baseline->search, 0)
	                         .verdict
	               : (struct verdict){ 0 };
}

static struct destination destination_of(const struct builder *builder, const struct use *use)
{
	return (struct destination){
		.name = use->by_name ? use->host : NULL,
		.address = use->has_address ? &use->address : NULL,
		.own_address = use->private && !(use->has_address && guard_length(&use->address)),
		.service = use->service,
		.search = builder->baseline->search,
	};
}

/* Returns the verdict of the baseline's rules. With no rules, it is a denial. */
static struct verdict baseline_verdict(const struct builder *builder, const struct use *use)
{
	const struct baseline *baseline = builder->baseline;
	struct destination to = destination_of(builder, use);

	if (!baseline->ruleset)
		return (struct verdict){ 0 };

	struct verdict verdict = ruleset_explain(baseline->ruleset, &to, 0).verdict;

	/* An address rule does not let a name resolve. */
	if (verdict.until && use->by_name && learner_lookup(builder->learner, use->host)) {
		struct verdict lookup = baseline_lookup(baseline, use->host);

		return lookup.until ? verdict : lookup;
	}
	return verdict;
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

static const char *caution_for(const struct builder *builder, const struct use *use,
                               const struct item_list *items)
{
	if (use->by_name && !has_name(&builder->connected, use->host))
		return NEEDED_CAUTION;
	if (!use->by_name && use->unowned)
		return STALE_CAUTION;
	if (!items->count && has_name(&builder->decrypted, use->host))
		return BYPASS_CAUTION;
	return items->folded ? FOLDED_CAUTION : NULL;
}

static void add_candidates(struct builder *builder, const struct use *use, unsigned checks,
                           const struct item_list *items)
{
	struct rule plain = { .host.kind = use->by_name ? HOST_NAME : HOST_PREFIX,
		              .check = CHECK_BY_PORT };
	enum check usual = rule_check(&plain, use->service);
	const char *caution = caution_for(builder, use, items);

	for (enum check check = 0; check < CHECK_COUNT; check++) {
		if (!(checks & 1 << check))
			continue;

		struct candidate *candidate = APPEND(builder->candidates, builder->candidate_count);

		*candidate = (struct candidate){ *use, check == usual ? CHECK_BY_PORT : check,
			                         .caution = caution };
		for (size_t i = 0; i < items->count; i++)
			item_list_add(&candidate->items, items->texts[i]);
	}
}

/* A rule must cover every address of the name, also one that the client did not pick: its removal
 * from an answer is a denial. */
static struct use with_lookup(const struct builder *builder, const struct use *connection)
{
	struct use use = *connection;
	const struct use *lookup = use.by_name ? learner_lookup(builder->learner, use.host) : NULL;

	if (!lookup)
		return use;
	if (!use.private && (lookup->private || lookup->stand_in)) {
		use.address = lookup->address;
		use.has_address = lookup->has_address;
	}
	use.private |= lookup->private;
	use.stand_in |= lookup->stand_in;
	use.denied |= lookup->unlisted;
	use.denied_checks |= lookup->unlisted ? use.checks : 0;
	return use;
}

/* Chooses between `private: true` and dns.trusted_ranges, for a use that needs a rule or either of
 * them. A proposal of only the denied uses follows their hints. */
static void choose_guard(struct builder *builder, struct use *use)
{
	const struct ruleset *ruleset = builder->baseline->ruleset;

	if (builder->baseline->only_denied) {
		use->private = (use->private || use->stand_in) && !use->trusted;
	} else if (ruleset && use->has_address && ruleset_trusts(ruleset, &use->address)) {
		use->private = false;
	} else if (use->by_name && use->stand_in && !use->private) {
		builder->needs_trust = true;
		use->has_address = false;
	}
}

/* What the baseline says of the requests to one host. */
struct request_baseline {
	struct request_rule *rules;
	size_t count;
	bool only_denied;
	bool connects;  /* its rules let the connections through */
	bool forbidden; /* a deny rule covers one of the requests */
};

static bool needs_item(const struct seen_request *request, void *context)
{
	struct request_baseline *baseline = context;
	struct request_verdict verdict = request_decide(baseline->rules, baseline->count,
	                                                request->method, request->target, 0);

	if (verdict.rule && verdict.rule->deny) {
		baseline->forbidden = true;
		return false;
	}
	return (request->denied || !baseline->only_denied) &&
	       !(verdict.allowed && baseline->connects);
}

/* A host that had request rules gets a rule with `http`, or none. An enforced job logs no allowed
 * request, so for those the items of the rule that allowed its connections have to do. */
static void consider_requests(struct builder *builder, struct use *use, bool connects)
{
	const struct ruleset *ruleset = builder->baseline->ruleset;
	struct request_baseline baseline = { .only_denied = builder->baseline->only_denied,
		                             .connects = connects };
	struct destination to = destination_of(builder, use);
	AUTO_FREE struct request_rule *rules =
		ruleset ? ruleset_request_rules(ruleset, &to, &baseline.count) : NULL;
	AUTO(item_list_clear) struct item_list items = { 0 };
	bool keeps_rule = !connects && !use->requests_logged &&
	                  !(baseline.only_denied && use->requests.by_text.count);

	baseline.rules = rules;
	request_set_fold(&use->requests, needs_item, &baseline, &items);
	for (size_t i = 0; keeps_rule && i < use->rule_items.count; i++)
		item_list_add(&items, use->rule_items.texts[i]);
	if (baseline.forbidden)
		leave_out(builder, use, "a deny rule covers some of its requests");
	else if (!items.count && !connects)
		leave_out(builder, use,
		          "it had request rules, and no request that a rule may allow was logged");
	if (!items.count)
		return;
	choose_guard(builder, use);

	/* `http` needs the name check, on the ports that have one. */
	add_candidates(builder, use, use->checks & ~(1 << CHECK_NONE) ?: 1 << CHECK_NONE, &items);
}

static void consider_connection(struct builder *builder, const struct use *connection)
{
	struct use use = with_lookup(builder, connection);

	if (builder->baseline->only_denied && !use.denied)
		return;
	if (builder->baseline->only_denied)
		use.checks = use.denied_checks;
	if (use.excluded || use.invalid) {
		leave_out(builder, &use, use.excluded ?: "not a plain name");
		return;
	}

	struct verdict verdict = baseline_verdict(builder, &use);

	if (!verdict.until && verdict.reason == REASON_DENY_RULE) {
		leave_out(builder, &use, "a deny rule covers it");
		return;
	}
	if (use.decrypted && use.by_name) {
		consider_requests(builder, &use, !missing_checks(&use, &verdict));
		return;
	}
	if (!missing_checks(&use, &verdict))
		return;
	if (use.service == WEB_QUIC && has_name(&builder->over_tls, use.host)) {
		leave_out(builder, &use, "QUIC, which has no name check; clients fall back to TCP");
		return;
	}
	choose_guard(builder, &use);
	verdict = baseline_verdict(builder, &use);
	add_candidates(builder, &use, missing_checks(&use, &verdict), &(struct item_list){ 0 });
}

/* The job needs to look this name up, though no connection is logged under it. A name resolves if
 * it is allowed on any port, so it gets the port of the connection that its look-up served. */
static void consider_needed(struct builder *builder, const char *name, __u32 service)
{
	static const struct rule plain = { .host.kind = HOST_NAME, .check = CHECK_BY_PORT };
	const struct use *lookup = learner_lookup(builder->learner, name);
	struct use use = { .host = (char *)name,
		           .by_name = true,
		           .service = service,
		           .checks = 1 << rule_check(&plain, service) };

	if (has_name(&builder->connected, name) || has_name(&builder->settled, name))
		return;
	put_name(&builder->settled, name);
	if (lookup)
		use.programs = lookup->programs;
	if (!baseline_lookup(builder->baseline, name).until ||
	    (lookup && (lookup->private || lookup->stand_in)))
		consider_connection(builder, &use);
}

/* Once a job has followed a name's service records, it needs that name and all their targets. */
static void consider_targets(struct builder *builder)
{
	const struct learner *learner = builder->learner;
	struct table followed = { 0 },
		     over_udp = { 0 }; /* sets of the names that have the records */
	const struct use *use;

	table_foreach(&learner->targets, use) {
		if (has_name(&builder->connected, use->host))
			put_name(&followed, use->via);
		if (!learner_saw_connection(learner, use->host, use->service) &&
		    learner_saw_connection(learner, use->host,
		                           SERVICE(PROTO_UDP, SERVICE_PORT(use->service))))
			put_name(&over_udp, use->via);
	}
	table_foreach(&learner->targets, use) {
		if (use->invalid || !has_name(&followed, use->via))
			continue;

		enum proto proto = has_name(&over_udp, use->via) ? PROTO_UDP : PROTO_TCP;
		__u32 service = SERVICE(proto, SERVICE_PORT(use->service));

		consider_needed(builder, use->via, service);
		consider_needed(builder, use->host, service);
	}
	table_clear(&followed, NULL);
	table_clear(&over_udp, NULL);
}

static void consider_lookup(struct builder *builder, const struct use *use)
{
	if (use->service)
		consider_needed(builder, use->host, use->service);
	if (use->denied && !has_name(&builder->connected, use->host) &&
	    !has_name(&builder->settled, use->host) &&
	    !baseline_lookup(builder->baseline, use->host).until)
		leave_out(builder, use, use->excluded);
}

static void consider_all(struct builder *builder)
{
	const struct learner *learner = builder->learner;
	const struct use *use;

	table_foreach(&learner->uses, use) {
		if (use->by_name)
			put_name(&builder->connected, use->host);
		if (use->by_name && use->decrypted)
			put_name(&builder->decrypted, use->host);
		if (use->by_name && use->service == WEB_TLS)
			put_name(&builder->over_tls, use->host);
	}
	table_foreach(&learner->uses, use)
		consider_connection(builder, use);
	consider_targets(builder);
	table_foreach(&learner->lookups, use)
		consider_lookup(builder, use);
	table_clear(&builder->connected, NULL);
	table_clear(&builder->over_tls, NULL);
	table_clear(&builder->decrypted, NULL);
	table_clear(&builder->settled, NULL);
}

/* Zero if one rule can hold both. Names come before addresses, and rules with a caution last. */
static int compare_rules(const struct candidate *one, const struct candidate *other)
{
	const struct use *a = &one->use, *b = &other->use;
	int order = strcmp(one->caution ?: "", other->caution ?: "");

	order = order ?: b->by_name - a->by_name;
	order = order ?: strverscmp(a->host, b->host);
	order = order ?: (int)SERVICE_PROTO(a->service) - (int)SERVICE_PROTO(b->service);
	order = order ?: a->private - b->private;
	order = order ?: !!one->items.count - !!other->items.count;
	order = order ?: one->items.count ? (int)a->service - (int)b->service : 0;
	return order ?: (int)other->check - (int)one->check;
}

static int compare_candidates(const void *one, const void *other)
{
	const struct candidate *a = one, *b = other;

	return compare_rules(a, b) ?: (int)a->use.service - (int)b->use.service;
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
	const struct use *use = &candidates->use;

	for (size_t i = 0; i < count; i++) {
		end += sprintf(end, i ? ",%u" : "%u", SERVICE_PORT(candidates[i].use.service));
		for (size_t j = 0; j < MAX_PROGRAMS; j++)
			programs_add(&programs, candidates[i].use.programs.names[j]);
	}

	AUTO_FREE char *suffix = ports_suffix(SERVICE_PROTO(use->service), ports);
	struct entry_parts parts = { use->host, use->by_name, suffix,
		                     use->private ? CHOICE_YES : CHOICE_NO,
		                     .check = candidates->check };
	AUTO_JSON json_t *entries = item_list_entries(&candidates->items, &parts);
	AUTO_FREE char *plain = candidates->items.count ? NULL : hint_entry(&parts);

	if (plain)
		json_array_append_new(entries, json_string(plain));
	if (!json_array_size(entries))
		leave_out(builder, use, "no rule can allow it");
	for (size_t i = 0; i < json_array_size(entries); i++)
		json_array_append_new(rules, json_pack("{s:O, s:o, s:s*}", "entry",
		                                       json_array_get(entries, i), "processes",
		                                       programs_json(&programs), "caution",
		                                       candidates->caution));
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
	struct address stand_in = address_from_ipv4(BE32(STAND_IN_BASE));
	bool has_trust = baseline->ruleset && ruleset_trusts(baseline->ruleset, &stand_in);
	struct builder builder = { .learner = learner,
		                   .baseline = baseline,
		                   .needs_trust = learner->lacked_trust && !has_trust };

	consider_all(&builder);

	json_t *rules = make_rules(&builder);

	for (size_t i = 0; i < builder.candidate_count; i++)
		item_list_clear(&builder.candidates[i].items);
	free(builder.candidates);
	return json_pack("{s:o, s:o, s:o*}", "allow", rules, "left_out", take_notes(&builder),
	                 "trusted_ranges",
	                 builder.needs_trust ? json_pack("[s]", STAND_IN_RANGE) : NULL);
}
