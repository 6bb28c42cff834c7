#include "cli/output/summary.h"

#include <string.h>

#include "cli/output/print.h"
#include "events/fields.h"
#include "policy/hint.h"
#include "policy/ports.h"
#include "policy/query.h"
#include "report/requests.h"
#include "util/net.h"
#include "util/text.h"

#define MAX_GROUPS 2000
#define MAX_SHOWN 25
#define MAX_UNPAIRED 4096
#define MAX_MESSAGES 8
#define MAX_REQUESTS 20000
#define MAX_REQUESTS_SHOWN 3

/* The denials of one destination, for one reason. */
struct denial_group {
	json_t *event; /* the first */
	char *destination;
	json_int_t attempts;
	struct programs programs;
	char *remedy;       /* says how the destination came to be allowed; or NULL */
	bool rules_changed; /* since its last denial or remedy, by a reload or the end of a grant */

	/* If the denials are of requests */
	char *shown_requests[MAX_REQUESTS_SHOWN];
	json_int_t other_requests;   /* attempts */
	struct request_set requests; /* those that a rule could allow */
};

static bool is_lookup(const json_t *event)
{
	return json_says(event, "proto", "dns");
}

static const char *reason_of(const json_t *event)
{
	return json_text(event, "reason") ?: "denied";
}

/* A client may present one name to several hosts, and each of them has a hint of its own. */
static char *group_key(const json_t *event)
{
	AUTO_FREE char *destination = field_destination(event);
	const char *rule = event_is_request(event) ? json_text(event, "rule") : NULL;

	return xasprintf("%s %s %s %s %s", reason_of(event), destination,
	                 json_text(event, "dialled") ?: "", rule ?: "",
	                 json_text(event, "detail") ?: "");
}

/* Audit mode logs a denied connection a second time if it also fails the name check. That event's
 * hint has the check. */
static bool is_logged_again(const struct denial_group *group, const json_t *event)
{
	return json_says(event, "verdict", "would-deny") && json_text(event, "presented") &&
	       !json_text(group->event, "presented");
}

/* For a connection that is logged again under the name that it presented: the group that has it
 * under the name that it dialled. Otherwise NULL. */
static struct denial_group *find_dialled(const struct summary *summary, const json_t *event)
{
	if (!json_text(event, "dialled") || !json_text(event, "hint"))
		return NULL;

	AUTO_JSON json_t *first = json_deep_copy(event);

	json_object_set(first, "name", json_object_get(event, "dialled"));
	json_object_del(first, "dialled");

	AUTO_FREE char *key = group_key(first);
	struct denial_group *group = table_get(&summary->by_key, key, strlen(key));

	return group && is_logged_again(group, event) ? group : NULL;
}

/* Returns NULL once there are too many groups. */
static struct denial_group *find_group(struct summary *summary, const json_t *event)
{
	AUTO_FREE char *key = group_key(event);
	struct denial_group *group =
		table_get(&summary->by_key, key, strlen(key)) ?: find_dialled(summary, event);

	if (group || summary->group_count == MAX_GROUPS)
		return group;
	group = xalloc(sizeof(*group));
	group->event = json_deep_copy(event);
	group->destination = field_destination(event);
	table_put(&summary->by_key, key, strlen(key), group);
	return *APPEND(summary->groups, summary->group_count) = group;
}

/* One look-up by a program is two queries, for A and AAAA, and events do not say which is which.
 * So each two queries of one process for one name count as one attempt, as does an odd one. */
static json_int_t count_lookups(struct summary *summary, const json_t *event)
{
	AUTO_FREE char *key = xasprintf("%lld %s %s", json_count(event, "pid"), reason_of(event),
	                                json_text(event, "name") ?: "");
	json_int_t queries =
		field_count(event) - !!table_remove(&summary->unpaired, key, strlen(key));

	if (summary->unpaired.count == MAX_UNPAIRED)
		table_clear(&summary->unpaired, NULL);
	if (queries % 2)
		table_put(&summary->unpaired, key, strlen(key), summary);
	return (queries + 1) / 2;
}

static void show_request(struct denial_group *group, const json_t *event)
{
	AUTO_FREE char *request = field_request(event);

	for (size_t i = 0; i < MAX_REQUESTS_SHOWN; i++) {
		if (!group->shown_requests[i])
			group->shown_requests[i] = xstrdup(request);
		if (!strcmp(group->shown_requests[i], request))
			return;
	}
	group->other_requests += field_count(event);
}

static void add_request(struct summary *summary, struct denial_group *group, const json_t *event)
{
	size_t room = MAX_REQUESTS - summary->request_count, known = group->requests.by_text.count;

	show_request(group, event);
	if (!field_hinted_entry(event))
		return;
	if (!json_text(group->event, "hint"))
		json_object_set(group->event, "hint", json_object_get(event, "hint"));
	request_set_add(&group->requests, event, &room);
	summary->request_count = MAX_REQUESTS - room;

	/* A grant covered only the requests that came before it. */
	if (group->requests.by_text.count > known)
		free(TAKE(group->remedy));
}

static void add_denial(struct summary *summary, const json_t *event)
{
	json_int_t attempts = is_lookup(event) ? count_lookups(summary, event) : field_count(event);
	struct denial_group *group = find_group(summary, event);
	const char *name = json_text(event, "name");

	if (!group) {
		summary->ungrouped += attempts;
		return;
	}
	if (is_logged_again(group, event))
		json_object_set(group->event, "hint", json_object_get(event, "hint"));
	else
		group->attempts += attempts;
	programs_add(&group->programs, json_text(event, "comm"));
	if (event_is_request(event))
		add_request(summary, group, event);
	if (name && !is_lookup(event) && json_says(event, "verdict", "would-deny"))
		table_put(&summary->audited_names, name, strlen(name), summary);

	/* Repeats are logged late, so one from before a grant can follow the grant's notice. Only a
	 * later change of the rules makes a denial new. */
	if (group->rules_changed)
		free(TAKE(group->remedy));
	group->rules_changed = false;
}

static bool allows(const struct ruleset *ruleset, const struct rule *rule,
                   const struct denial_group *group)
{
	const char *name = json_text(group->event, "dialled") ?: json_text(group->event, "name");
	bool private = json_says(group->event, "reason", "private-address");
	struct query query;
	struct error ignored;

	if (!event_is_request(group->event) &&
	    !strcmp(field_hinted_entry(group->event) ?: "", rule->text))
		return true;
	if (is_lookup(group->event))
		return name && (!private || rule->private) &&
		       ruleset_explain_lookup(ruleset, name, 0).verdict.until;
	if (query_parse(group->destination, &query, &ignored))
		return false;
	query.has_address = address_parse(json_text(group->event, "addr") ?: "", &query.address);

	struct destination to = { .name = name,
		                  .address = query.has_address ? &query.address : NULL,
		                  .own_address = private,
		                  .service = query.service };
	struct verdict verdict = ruleset_explain(ruleset, &to, 0).verdict;

	if (event_is_request(group->event))
		return verdict.until && request_set_is_allowed(&group->requests, ruleset, &to);

	/* A client that failed the name check may fail the grant's too. */
	return verdict.until &&
	       !(verdict.checks && json_says(group->event, "reason", "name-mismatch"));
}

static void set_remedy(struct denial_group *group, char *remedy)
{
	free(group->remedy);
	group->remedy = remedy;
	group->rules_changed = false;
}

static void note_grant(struct summary *summary, const char *entry)
{
	AUTO_JSON json_t *source = json_pack("{s:[s]}", "allow", entry);
	AUTO(policy_release) struct policy *policy = NULL;
	struct error ignored;

	if (policy_load(source, &policy, &ignored) || !policy->rule_count)
		return;

	AUTO(ruleset_release) struct ruleset *ruleset = ruleset_compile(policy);

	for (size_t i = 0; i < summary->group_count; i++) {
		struct denial_group *group = summary->groups[i];

		if (json_text(group->event, "hint") && allows(ruleset, policy->rules, group))
			set_remedy(group, xasprintf("granted later: %s", entry));
	}
}

static void note_change_of_rules(struct summary *summary)
{
	summary->rules_changed = true;
	for (size_t i = 0; i < summary->group_count; i++)
		summary->groups[i]->rules_changed = true;
}

/* A reload's notice does not say what was added, but a connection that is now allowed does. */
static void note_allowed(struct summary *summary, const json_t *event)
{
	AUTO_FREE char *destination = field_destination(event);
	const char *name = json_text(event, "name"), *rule = json_text(event, "rule");

	for (size_t i = 0; rule && i < summary->group_count; i++) {
		struct denial_group *group = summary->groups[i];

		if (!group->rules_changed || group->remedy || !json_text(group->event, "hint") ||
		    json_says(group->event, "reason", "name-mismatch") ||
		    event_is_request(group->event))
			continue;
		if (is_lookup(group->event) ? name && json_says(group->event, "name", name)
		                            : !strcmp(group->destination, destination))
			set_remedy(group, xasprintf("allowed later: %s", rule));
	}
}

static void note_message(json_t **messages, const json_t *event)
{
	*messages = *messages ?: json_object();
	if (json_text(event, "message") && json_object_size(*messages) < MAX_MESSAGES)
		json_object_set_new(*messages, json_text(event, "message"), json_true());
}

void summary_add(struct summary *summary, const json_t *event)
{
	bool denied = json_says(event, "verdict", "deny");

	if (denied || json_says(event, "verdict", "would-deny")) {
		*(denied ? &summary->denied : &summary->would_deny) += field_count(event);
		add_denial(summary, event);
	} else if (json_says(event, "verdict", "allow") && !event_is_usage(event) &&
	           summary->rules_changed) {
		note_allowed(summary, event);
	} else if (json_says(event, "notice", "lost")) {
		summary->lost += field_count(event);
	} else if (json_says(event, "notice", "lookups-dropped")) {
		summary->lookups_dropped += json_count(event, "lookups");
	} else if (json_says(event, "notice", "table-full")) {
		note_message(&summary->full_tables, event);
	} else if (json_says(event, "notice", "gateway-untrusted") ||
	           json_says(event, "notice", "gateway-error")) {
		note_message(&summary->gateway_troubles, event);
	} else if (json_says(event, "notice", "grant")) {
		note_grant(summary, json_text(event, "rule") ?: "");
	} else if (json_says(event, "notice", "reload") || json_says(event, "notice", "revoke") ||
	           json_says(event, "notice", "grant-expired")) {
		note_change_of_rules(summary);
	}
}

bool summary_has_denials(const struct summary *summary)
{
	return summary->denied || summary->would_deny || summary->lost || summary->incomplete;
}

static void print_text(FILE *out, const char *format, const char *text)
{
	AUTO_FREE char *safe = text_printable(text);

	fprintf(out, format, safe);
}

static void print_group(const struct denial_group *group, FILE *out)
{
	char *const *programs = group->programs.names;

	fprintf(out, "  %5lld  ", group->attempts);
	print_text(out, "%-36s", group->destination);
	print_text(out, programs[0] ? "  %-20s" : "  %s", reason_of(group->event));
	for (size_t i = 0; i < MAX_PROGRAMS && programs[i]; i++)
		print_text(out, i ? ", %s" : "  by %s", programs[i]);
	if (json_text(group->event, "dialled"))
		print_text(out, "\n         presented to %s", json_text(group->event, "dialled"));
	for (size_t i = 0; i < MAX_REQUESTS_SHOWN && group->shown_requests[i]; i++)
		print_text(out, "\n         %s", group->shown_requests[i]);
	if (group->other_requests)
		fprintf(out, "\n         and %lld more", group->other_requests);
	if (json_text(group->event, "detail"))
		print_text(out, "\n         (%s)", json_text(group->event, "detail"));
	if (event_is_request(group->event) && json_text(group->event, "rule"))
		print_text(out, "\n         (the policy denies %s)",
		           json_text(group->event, "rule"));
	if (group->remedy)
		print_text(out, "\n         %s", group->remedy);
	fputc('\n', out);
}

/* One request's hint gives the host and the options, and all of them together give the items. */
static json_t *entries_for(const struct denial_group *group, bool *folded)
{
	const char *entry = field_hinted_entry(group->event);
	AUTO(item_list_clear) struct item_list items = { 0 };
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if (!entry || group->remedy)
		return NULL;
	if (group->requests.by_text.count < 2 || rule_parse(entry, false, &rule, &ignored))
		return json_pack("[s]", entry);

	AUTO_FREE char *ports = ports_format(&rule);

	request_set_fold(&group->requests, NULL, NULL, &items);
	*folded |= items.folded;
	return item_list_entries(&items, &(struct entry_parts){
						 .host = rule.host.text,
						 .by_name = true,
						 .ports = ports ?: "",
						 .private = rule.private ? CHOICE_YES : CHOICE_NO,
						 .check = rule.check,
					 });
}

static void print_flag(const char *entry, json_t *seen, FILE *out)
{
	AUTO_FREE char *word = text_shell_word(entry);

	if (json_object_get(seen, entry))
		return;
	if (!json_object_size(seen))
		fputs("postern: to allow what you trust, add:", out);
	json_object_set_new(seen, entry, json_true());
	print_text(out, " --allow %s", word);
}

/* In audit mode, a host that no rule allows may still be decrypted, for a secret or a deny rule.
 * Then its connection's hint would allow all requests, and theirs is enough. */
static bool has_request_hint(const struct denial_group **groups, size_t count,
                             const struct denial_group *connection)
{
	for (size_t i = 0; i < count && !event_is_request(connection->event); i++)
		if (groups[i]->requests.by_text.count &&
		    !strcmp(groups[i]->destination, connection->destination) &&
		    json_says(connection->event, "verdict", "would-deny") &&
		    !json_text(connection->event, "presented"))
			return true;
	return false;
}

static void print_flags(const struct denial_group **groups, size_t count, FILE *out)
{
	AUTO_JSON json_t *seen = json_object();
	bool folded = false;

	for (size_t i = 0; i < count; i++) {
		AUTO_JSON json_t *entries = has_request_hint(groups, count, groups[i])
		                                    ? NULL
		                                    : entries_for(groups[i], &folded);

		for (size_t j = 0; j < json_array_size(entries); j++)
			print_flag(json_string_value(json_array_get(entries, j)), seen, out);
	}
	if (json_object_size(seen))
		fputc('\n', out);
	if (folded)
		fputs("postern: " FOLDED_CAUTION "\n", out);
}

static void print_advice(const struct denial_group **groups, size_t count, FILE *out)
{
	for (size_t i = 0; i < count; i++) {
		const char *advice = field_advice(groups[i]->event);

		for (size_t earlier = 0; earlier < i; earlier++)
			if (field_advice(groups[earlier]->event) == advice)
				advice = NULL;
		if (advice)
			fprintf(out, "postern: %s: %s\n", reason_of(groups[i]->event), advice);
	}
}

/* This hint is a setting, which no flag gives. */
static void print_trust_hint(const struct denial_group **groups, size_t count, FILE *out)
{
	for (size_t i = 0; i < count; i++) {
		if (groups[i]->remedy || !json_says(groups[i]->event, "hint", HINT_TRUST_STAND_INS))
			continue;
		fputs("postern: if a VPN hands out these addresses, add to the "
		      "policy: " HINT_TRUST_STAND_INS "\n",
		      out);
		return;
	}
}

/* In audit mode a look-up goes on to a connection. The two are one attempt, and the connection's
 * line has the port. */
static bool led_to_connection(const struct summary *summary, const json_t *event)
{
	const char *name = json_text(event, "name");

	return name && is_lookup(event) && json_says(event, "verdict", "would-deny") &&
	       table_get(&summary->audited_names, name, strlen(name));
}

static void print_troubles(const struct summary *summary, FILE *out)
{
	const json_t *seen;
	const char *message;

	if (summary->lookups_dropped)
		fprintf(out,
		        "postern: %lld look-ups failed because they came too fast or the daemon "
		        "was "
		        "down\n",
		        summary->lookups_dropped);
	json_object_foreach(summary->full_tables, message, seen)
		print_text(out, "postern: under load: %s\n", message);
	json_object_foreach(summary->gateway_troubles, message, seen)
		print_text(out, "postern: gateway: %s\n", message);
}

void summary_print(const struct summary *summary, FILE *out)
{
	const struct denial_group *shown[MAX_SHOWN];
	json_int_t total = summary->ungrouped, unlisted = summary->ungrouped;
	size_t count = 0;

	for (size_t i = 0; i < summary->group_count; i++) {
		const struct denial_group *group = summary->groups[i];

		if (led_to_connection(summary, group->event))
			continue;
		total += group->attempts;
		if (count < MAX_SHOWN)
			shown[count++] = group;
		else
			unlisted += group->attempts;
	}
	if (total)
		fprintf(out, "postern: %s %lld attempt%s:\n",
		        summary->denied ? "denied" : "would have denied", total,
		        total == 1 ? "" : "s");
	for (size_t i = 0; i < count; i++)
		print_group(shown[i], out);
	if (unlisted)
		fprintf(out, "  %5lld  to other destinations; --log FILE lists them\n", unlisted);
	print_flags(shown, count, out);
	print_trust_hint(shown, count, out);
	print_advice(shown, count, out);
	if (summary->lost)
		fprintf(out, "postern: %lld more came too fast to be recorded\n", summary->lost);
	print_troubles(summary, out);
	if (summary->incomplete)
		fputs("postern: the daemon was away for a while, so denials may be missing here; "
		      "the policy held throughout\n",
		      out);
}

static void group_free(void *value)
{
	struct denial_group *group = value;

	json_decref(group->event);
	programs_clear(&group->programs);
	for (size_t i = 0; i < MAX_REQUESTS_SHOWN; i++)
		free(group->shown_requests[i]);
	request_set_clear(&group->requests);
	free(group->destination);
	free(group->remedy);
	free(group);
}

void summary_release(struct summary *summary)
{
	table_clear(&summary->by_key, group_free);
	table_clear(&summary->unpaired, NULL);
	table_clear(&summary->audited_names, NULL);
	json_decref(summary->full_tables);
	json_decref(summary->gateway_troubles);
	free(summary->groups);
}
