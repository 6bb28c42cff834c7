#include "policy/query.h"

#include <errno.h>
#include <string.h>

#include "policy/hint.h"
#include "policy/host.h"
#include "policy/routes.h"
#include "policy/trusted.h"
#include "policy/words.h"
#include "util/net.h"
#include "util/text.h"

/* A destination may be a whole URL, which an entry may not. */
static void trim_url(char *text)
{
	char *mark = strstr(text, "://");

	if (!mark)
		return;

	char *host = mark + strlen("://");

	host[strcspn(host, "/?#")] = '\0';

	const char *user_end = strrchr(host, '@');

	if (user_end)
		memmove(host, user_end + 1, strlen(user_end));
}

/* Turns a destination into an entry. A 6to4 address becomes the IPv4 address inside it. */
static char *as_entry(const char *text)
{
	AUTO_FREE char *copy = xstrdup(text);
	struct address address;

	trim_url(copy);

	const char *bracket = strchr(copy, '['), *start = bracket ? bracket + 1 : copy;
	const char *end = strchrnul(start, bracket ? ']' : '/');
	AUTO_FREE char *host = xstrndup(start, end - start);

	if (!address_parse(host, &address) || (bracket && !*end))
		return TAKE(copy);
	address = address_canonical(&address);
	if (!address_is_ipv4(&address))
		return TAKE(copy);
	return xasprintf("%.*s%s%s", (int)((bracket ?: copy) - copy), copy,
	                 address_format(&address).text, bracket ? end + 1 : end);
}

static int read_destination(const char *text, struct query *query, struct error *error)
{
	AUTO_FREE char *entry = as_entry(text);
	AUTO(rule_clear) struct rule rule = { 0 };
	struct host prefixes[2];

	if (rule_from_entry(&(struct entry){ .to = entry }, &rule, error))
		return -EINVAL;
	*query = (struct query){ .has_address = host_prefixes(&rule.host, prefixes) };
	if (rule.host.kind == HOST_PATTERN ||
	    (query->has_address && prefixes[0].length < ADDRESS_BITS))
		return fail(error, EINVAL, "'%s' is many hosts; ask for one name or address",
		            entry);
	if (!rule.portless && (rule.range_count > 1 || rule.ranges[0].first < rule.ranges[0].last))
		return fail(error, EINVAL, "'%s' has many ports; ask for one", entry);
	query->service = rule.portless ? SERVICE(PROTO_TCP, 443) : rule.ranges[0].first;
	if (query->has_address)
		query->address = prefixes[0].address;
	else
		snprintf(query->name, sizeof(query->name), "%s", rule.host.text);
	return 0;
}

/* A client sends no fragment, and "/" for an empty path. */
static int read_target(const char *url, struct query *query, struct error *error)
{
	const char *host = strstr(url, "://") + strlen("://");
	const char *target = host + strcspn(host, "/?#");
	size_t length = strcspn(target, "#");

	if (length + 1 >= sizeof(query->target))
		return fail(error, EINVAL, "the URL's path is longer than %d bytes",
		            QUERY_TARGET_SIZE - 2);
	if (length || *query->method)
		snprintf(query->target, sizeof(query->target), "%s%.*s", *target == '/' ? "" : "/",
		         (int)length, target);
	return 0;
}

int query_parse(const char *text, struct query *query, struct error *error)
{
	const char *start = text + strspn(text, " ");
	size_t length = strcspn(start, " .:/");
	const char *rest = start + length + strspn(start + length, " ");
	bool has_method = start[length] == ' ' && *rest;
	AUTO_FREE char *method = xstrndup(start, has_method ? length : 0);
	const char *destination = has_method ? rest : text;
	bool is_url = strstr(destination, "://");

	if (has_method && (!is_url || !word_is_token(method) || length >= sizeof(query->method) ||
	                   strpbrk(method, "abcdefghijklmnopqrstuvwxyz")))
		return fail(error, EINVAL,
		            "a request is a method in upper case and a URL, as in "
		            "'POST https://example.com/path'");
	if (read_destination(destination, query, error))
		return -EINVAL;
	snprintf(query->method, sizeof(query->method), "%s", method);
	return is_url ? read_target(destination, query, error) : 0;
}

int query_mark_own(struct query *query, struct error *error)
{
	struct address canonical = address_canonical(&query->address);
	AUTO_FREE struct address *own = NULL;
	size_t count = 0;
	int result = query->has_address ? address_list_own(&own, &count) : 0;

	if (result)
		return fail(error, -result, "cannot list this host's addresses: %m");
	for (size_t i = 0; i < count; i++)
		query->own_address |= address_equal(&own[i], &canonical);
	return 0;
}

/* A name that cannot be looked up is never connected to, whatever address rules say. */
static struct explanation explain_connection(const struct ruleset *ruleset,
                                             const struct destination *destination, __u64 now)
{
	struct explanation connection = ruleset_explain(ruleset, destination, now);

	if (!destination->name ||
	    (!connection.verdict.until && connection.verdict.reason == REASON_DENY_RULE))
		return connection;

	struct explanation lookup =
		ruleset_explain_searched(ruleset, destination->name, destination->search, now);

	return lookup.verdict.until ? connection : lookup;
}

/* The full name that a client ends up with, or NULL: the first that resolves for it, or else the
 * first of all if deny rules cover every one. */
static char *find_full_name(const struct query *query, const struct ruleset *ruleset, __u64 now)
{
	bool all_denied = true;

	if (query->as_is || !search_count(query->search))
		return NULL;
	for (size_t i = 0; i < query->search->count; i++) {
		AUTO_FREE char *full = search_expand(query->search, i, query->name);

		if (!full)
			continue;

		struct verdict verdict =
			ruleset_explain_searched(ruleset, full, query->search, now).verdict;

		if (verdict.until ||
		    ruleset_locality(ruleset, full, query->search, now) == LOCAL_LOOPBACK)
			return TAKE(full);
		all_denied &= verdict.reason == REASON_DENY_RULE;
	}
	return all_denied && !name_is_this_host(query->name, NULL)
	               ? search_expand(query->search, 0, query->name)
	               : NULL;
}

static void add_note(json_t *notes, bool applies, const char *text)
{
	if (applies)
		json_array_append_new(notes, json_string(text));
}

static json_t *list_notes(const struct query *query, const struct policy *policy,
                          const struct verdict *verdict)
{
	struct address address = address_canonical(&query->address);
	bool loopback = query->has_address && address_is_loopback(&address);
	bool denied = !verdict->until;
	json_t *notes = json_array();

	add_note(notes, denied && policy->audit,
	         "The policy is in audit mode: this is logged, and goes through.");
	add_note(notes, denied && policy->ask && verdict->reason == REASON_NAME,
	         "The policy is in ask mode: TCP to a public name waits for 'postern approve'.");
	add_note(notes, denied && loopback,
	         "A sandbox always reaches its own listeners on loopback. This verdict is for any "
	         "other listener there.");
	add_note(notes, denied && query->own_address && !loopback,
	         "The address is this host's own, so it counts as private.");
	add_note(notes, denied && query->has_address && address_is_metadata(&address),
	         "This is a cloud metadata address, which hands out credentials.");
	add_note(notes, denied && !*query->name && verdict->reason == REASON_ADDRESS,
	         "A name rule opens the address too, once the sandbox has resolved that name to "
	         "it.");
	add_note(notes, !denied && !query->has_address,
	         "The name is taken to resolve to a public address that has no rule of its own.");
	add_note(notes, *query->name && query->has_address && trusted_has(policy, &address),
	         "The address is in dns.trusted_ranges, so the name needs no 'private: true'.");
	add_note(notes, SERVICE_PORT(query->service) == DNS_PORT,
	         "Whatever the verdict, Postern itself answers all that is sent to port 53.");
	return notes;
}

static void describe_allowed(json_t *answer, const struct verdict *verdict)
{
	json_t *checks = json_array();

	for (enum check check = CHECK_TLS; check < CHECK_COUNT; check++)
		if (verdict->checks & 1 << check)
			json_array_append_new(checks, json_string(check_word(check)));
	json_object_set_new(answer, "held_by", json_string(verdict->checks ? "name" : "address"));
	json_object_set_new(answer, "checks", checks);
}

static void describe_denied(json_t *answer, const struct ruleset *ruleset,
                            const struct destination *destination, const struct verdict *verdict,
                            const char *item, __u64 now)
{
	struct denied_use use = { .to = *destination, .reason = verdict->reason, .item = item };
	AUTO_FREE char *hint = hint_for(ruleset, &use, now);

	json_object_set_new(answer, "reason", json_string(reason_word(verdict->reason)));
	if (verdict->quiet)
		json_object_set_new(answer, "quiet", json_true());
	if (hint)
		json_object_set_new(answer, "hint", json_string(hint));
}

/* What the gateway makes of a request on a connection that is allowed. */
struct judgement {
	const char *detail;
	char *item; /* for a hint */
};

static void judgement_clear(struct judgement *judgement)
{
	free(judgement->item);
}

static bool has_secret(const struct policy *policy, const struct destination *to)
{
	for (size_t i = 0; i < policy->secret_count; i++)
		if (secret_is_for(&policy->secrets[i], to->name, to->service))
			return true;
	return false;
}

static struct judgement judge_request(const struct query *query, const struct policy *policy,
                                      const struct ruleset *ruleset, const struct destination *to,
                                      __u64 now, struct explanation *said)
{
	const char *method = *query->method ? query->method : "GET";
	size_t count;
	AUTO_FREE struct request_rule *rules = ruleset_request_rules(ruleset, to, &count);
	struct request_verdict verdict = request_decide(rules, count, method, query->target, now);

	if (!strcmp(method, "TRACE") && has_secret(policy, to))
		verdict = (struct request_verdict){ .fault = "TRACE would send a secret back" };
	said->rule = verdict.rule ? policy_rule_of(policy, verdict.rule) : NULL;
	if (!verdict.allowed)
		said->verdict = (struct verdict){ .reason = REASON_REQUEST,
			                          .quiet = verdict.rule && verdict.rule->quiet };
	return (struct judgement){
		.detail = verdict.fault,
		.item = verdict.rule || verdict.fault ? NULL
		                                      : request_item_for(method, query->target),
	};
}

static void describe_request(json_t *answer, const struct query *query, const char *detail)
{
	AUTO_FREE char *path = xstrndup(query->target, strcspn(query->target, "?"));

	json_object_set_new(answer, "method", json_string(*query->method ? query->method : "GET"));
	json_object_set_new(answer, "path", text_json(path));
	if (detail)
		json_object_set_new(answer, "detail", json_string(detail));
}

static void describe_routes(json_t *answer, const struct query *query, const struct policy *policy,
                            const struct ruleset *ruleset, const struct destination *to,
                            __u8 routes)
{
	json_t *notes = json_object_get(answer, "notes");
	bool allowed = !json_object_get(answer, "reason"), decrypted = routes & ROUTE_DECRYPT;
	bool by_rule = json_says(answer, "reason", reason_word(REASON_DENY_RULE));

	add_note(notes, allowed && *query->method && !decrypted,
	         "This is not decrypted, so every request passes, whatever its method and path.");
	if (!policy_needs_gateway(policy))
		return;
	json_object_set_new(answer, "decrypted", json_boolean(decrypted));
	json_object_set_new(answer, "proxied", json_boolean(routes & ROUTE_PROXY));
	add_note(notes, allowed && decrypted && !*query->target,
	         "Each request is judged too. Ask for one as 'GET https://NAME/PATH'.");
	add_note(notes, allowed && decrypted && has_secret(policy, to),
	         "The host has a secret. Headers are not judged here, and one with another "
	         "credential "
	         "may be denied.");
	add_note(notes, routes & ROUTE_CLOSED,
	         "This is the proxy, which only the gateway may use.");
	add_note(notes,
	         by_rule && to->service == SERVICE(PROTO_UDP, 443) &&
	                 !json_object_get(answer, "rule"),
	         "The name is decrypted, and the gateway does not speak HTTP/3. Clients fall back "
	         "to "
	         "TCP.");
	add_note(notes,
	         !allowed && !by_rule && !decrypted && ruleset_has_http_rule(ruleset, to) &&
	                 !json_object_get(answer, "hint"),
	         "There is no hint, since a rule for this would get around the name's 'http' "
	         "rules.");
}

static json_t *answer_as_asked(const struct query *query, const struct policy *policy,
                               const struct ruleset *ruleset, __u64 now)
{
	struct address address = address_canonical(&query->address);
	struct destination destination = { *query->name ? query->name : NULL,
		                           query->has_address ? &address : NULL, query->own_address,
		                           query->service, query->search };
	struct explanation said = explain_connection(ruleset, &destination, now);
	__u8 routes = ruleset_explain(ruleset, &destination, now).verdict.routes;
	bool is_request = *query->method || (*query->target && routes & ROUTE_DECRYPT);
	AUTO(judgement_clear) struct judgement judgement = { 0 };

	if (is_request && routes & ROUTE_DECRYPT && said.verdict.until)
		judgement = judge_request(query, policy, ruleset, &destination, now, &said);

	struct address_text address_text = address_format(&address);
	bool has_port = SERVICE_PROTO(query->service) != PROTO_ICMP;
	const char *denial = policy->audit ? "would-deny" : "deny";
	json_t *answer = json_pack("{s:s, s:s, s:s*, s:s*, s:o*, s:s*, s:o*}", "verdict",
	                           said.verdict.until ? "allow" : denial, "proto",
	                           proto_word(query->service).text, "name", destination.name,
	                           "addr", query->has_address ? address_text.text : NULL, "port",
	                           has_port ? json_integer(SERVICE_PORT(query->service)) : NULL,
	                           "rule", said.rule ? said.rule->text : NULL, "origin",
	                           text_json(said.rule ? said.rule->origin : NULL));

	if (said.verdict.until)
		describe_allowed(answer, &said.verdict);
	else
		describe_denied(answer, ruleset, &destination, &said.verdict, judgement.item, now);
	if (is_request)
		describe_request(answer, query, judgement.detail);
	json_object_set_new(answer, "notes", list_notes(query, policy, &said.verdict));
	describe_routes(answer, query, policy, ruleset, &destination, routes);
	return answer;
}

json_t *query_answer(const struct query *query, const struct policy *policy,
                     const struct ruleset *ruleset, __u64 now)
{
	AUTO_FREE char *full = find_full_name(query, ruleset, now);
	enum locality locality =
		*query->name ? ruleset_locality(ruleset, full ?: query->name, query->search, now)
			     : LOCAL_NONE;
	struct query meant = *query;

	if (full)
		snprintf(meant.name, sizeof(meant.name), "%s", full);
	if (!query->has_address && (locality == LOCAL_LOOPBACK || locality == LOCAL_BY_RULE)) {
		meant.address = address_from_ipv4(BE32(IPV4(127, 0, 0, 1)));
		meant.has_address = true;
	}
	if (locality == LOCAL_LOOPBACK)
		meant.name[0] = '\0';

	json_t *answer = answer_as_asked(&meant, policy, ruleset, now);
	json_t *notes = json_object_get(answer, "notes");

	if (*query->name)
		json_object_set_new(answer, "name", json_string(query->name));
	if (full) {
		json_object_set_new(answer, "full_name", json_string(full));
		json_array_append_new(
			notes,
			json_sprintf(
				"The search list turns the name into %s. If a hosts file or a "
				"container engine knows the short name, its verdict may differ.",
				full));
	}
	add_note(notes, locality == LOCAL_LOOPBACK,
	         "The name is local: it resolves to loopback with no rule, and opens nothing.");
	return answer;
}
