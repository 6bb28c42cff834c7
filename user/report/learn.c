#include "report/learn.h"

#include <string.h>

#include "policy/hint.h"
#include "policy/ports.h"
#include "policy/stand_in.h"
#include "policy/words.h"
#include "report/learn_kubernetes.h"
#include "shared/address.h"
#include "util/net.h"
#include "util/text.h"

/* Look-ups are counted apart, so that a flood of them crowds out no connection. */
#define MAX_USES 20000
#define ADDRESSES_PER_USE 8
#define MAX_REQUESTS 50000
#define MAX_RULE_ITEMS 256

#define ONLY_LOOKED_UP "looked up, but never connected to"

static bool read_service(const json_t *event, __u32 *service)
{
	json_int_t port = json_integer_value(json_object_get(event, "port"));
	bool udp = json_says(event, "proto", "udp");

	if (json_says(event, "proto", "icmp"))
		*service = SERVICE(PROTO_ICMP, 0);
	else if ((udp || json_says(event, "proto", "tcp")) && port >= 1 && port <= PORT_MAX)
		*service = SERVICE(udp ? PROTO_UDP : PROTO_TCP, port);
	else
		return false;
	return true;
}

/* A sandbox chooses its names, and may ask for "*", "10.0.0.1" or "localhost". */
static bool is_one_name(const char *name)
{
	AUTO_FREE char *entry =
		hint_entry(&(struct entry_parts){ name, true, "", .check = CHECK_BY_PORT });

	return entry && !strcmp(entry, name);
}

/* Leaves the rule zeroed if there is no text, or it is no entry. */
static void read_rule(const char *text, struct rule *rule)
{
	struct error ignored;

	if (!text || rule_parse(text, false, rule, &ignored))
		*rule = (struct rule){ 0 };
}

/* The client used an address long after its look-up, which only an address rule allows. */
static bool is_stale(const json_t *event)
{
	AUTO(rule_clear) struct rule hinted = { 0 };

	if (json_says(event, "reason", "expired"))
		read_rule(field_hinted_entry(event), &hinted);
	return hinted.text && hinted.host.kind == HOST_PREFIX;
}

/* Fills in the host, address and service. Returns why no rule may be made of them, or NULL. */
static const char *read_destination(const json_t *event, struct use *seen)
{
	const char *name_key = json_text(event, "dialled") ? "dialled" : "name";

	seen->has_address = address_parse(json_text(event, "addr") ?: "", &seen->address);
	seen->address = address_canonical(&seen->address);
	seen->by_name = json_text(event, name_key) && !is_stale(event);
	seen->host = seen->by_name ? field_clipped(event, name_key, NAME_SIZE, "")
	                           : xstrdup(address_format(&seen->address).text);

	/* Postern's own stand-in only says that the name went through a proxy. */
	if (seen->by_name && stand_in_is_of(seen->host, &seen->address))
		seen->has_address = false;

	if (json_text(event, "direction"))
		return "a caller, which 'inbound: deny' refuses";
	if (json_says(event, "reason", "deny-rule") ||
	    (json_text(event, "dialled") && json_text(event, "rule")) ||
	    (json_says(event, "reason", "request-not-allowed") && json_text(event, "rule")))
		return "a deny rule covers it";
	if (field_advice(event))
		return field_advice(event);
	if (json_says(event, "reason", "lockdown"))
		return "tried during a lockdown";
	if (json_says(event, "reason", "budget-spent"))
		return "over the budget of max_sent";
	if (seen->has_address && address_is_metadata(&seen->address))
		return "cloud metadata, which hands out credentials";
	if (json_says(event, "proto", "dns"))
		return ONLY_LOOKED_UP;
	if (json_says(event, "reason", "protocol-not-allowed") ||
	    !read_service(event, &seen->service) || !(seen->by_name || seen->has_address))
		return "no rule can allow it";
	return NULL;
}

static char *use_key(const struct use *use)
{
	return xasprintf("%d %u %s %s %s", use->by_name, use->service, use->excluded ?: "",
	                 use->via ?: "", use->host);
}

/* Finds the use that is like `seen`, or adds a copy. Returns NULL once the table is full. */
static struct use *find_use(struct learner *learner, struct table *table, const struct use *seen)
{
	AUTO_FREE char *key = use_key(seen);
	struct use *use = table_get(table, key, strlen(key));

	if (use)
		return use;
	if (table->count >= (learner->limit ?: MAX_USES)) {
		learner->overflowed = true;
		return NULL;
	}
	use = xmemdup(seen, sizeof(*seen));
	use->host = xstrdup(seen->host);
	use->via = seen->via ? xstrdup(seen->via) : NULL;
	use->invalid = use->by_name && (!use->excluded || table == &learner->lookups) &&
	               (!is_one_name(use->host) || (use->via && !is_one_name(use->via)));
	table_put(table, key, strlen(key), use);
	return use;
}

static struct use lookup_of(const char *name)
{
	return (struct use){ .host = (char *)name, .by_name = true, .excluded = ONLY_LOOKED_UP };
}

const struct use *learner_lookup(const struct learner *learner, const char *name)
{
	struct use wanted = lookup_of(name);
	AUTO_FREE char *key = use_key(&wanted);

	return table_get(&learner->lookups, key, strlen(key));
}

bool learner_saw_connection(const struct learner *learner, const char *name, __u32 service)
{
	struct use wanted = { .host = (char *)name, .by_name = true, .service = service };
	AUTO_FREE char *key = use_key(&wanted);

	return table_get(&learner->uses, key, strlen(key));
}

/* The name check could not read the connection, and its event has no name, as in release 0.1.0. */
static bool is_unreadable(const json_t *event)
{
	return json_says(event, "reason", "name-mismatch") && !json_text(event, "name") &&
	       !json_text(event, "dialled");
}

/* A connection with no readable name gets the name that was last seen with its address. */
static void recover_name(const struct learner *learner, struct use *seen)
{
	const struct use *last = table_get(&learner->latest, &seen->address, sizeof(seen->address));

	if (!last)
		return;
	free(seen->host);
	seen->host = xstrdup(last->host);
	seen->by_name = true;
}

static void remember_name(struct learner *learner, const struct address *address, struct use *use)
{
	if (learner->latest.count < ADDRESSES_PER_USE * learner->uses.count ||
	    table_get(&learner->latest, address, sizeof(*address)))
		table_put(&learner->latest, address, sizeof(*address), use);
}

/* A connection that was allowed is known to pass its rule's check, and no other. */
static enum check check_passed(const json_t *event, const struct rule *allowed_by, __u32 service)
{
	static const struct rule plain = { .host.kind = HOST_NAME, .check = CHECK_BY_PORT };

	if (json_text(event, "dialled"))
		return CHECK_NONE;
	for (enum check check = 0; check < CHECK_COUNT; check++)
		if (SERVICE_PROTO(service) == PROTO_TCP &&
		    json_says(event, "presented", check_word(check)))
			return check;
	if (is_unreadable(event) || SERVICE_PROTO(service) != PROTO_TCP)
		return CHECK_NONE;
	return rule_check(allowed_by->text ? allowed_by : &plain, service);
}

/* The host's own addresses are guarded too, which only the reason or a rule tells. */
static void note_guard(struct use *use, const struct use *seen, const json_t *event,
                       const struct rule *allowed_by)
{
	bool by_rule = allowed_by->private && strchr(use->host, '.');
	AUTO(rule_clear) struct rule hinted = { 0 };

	/* A pod's Services need no `private: true`. */
	if (event_is_pods(event) && use->by_name && strstr(use->host, ".svc."))
		return;
	read_rule(field_hinted_entry(event), &hinted);
	if (!by_rule && !json_says(event, "reason", "private-address") &&
	    !(seen->has_address && (guard_length(&seen->address) || hinted.private)))
		return;

	bool stand_in = !by_rule && seen->has_address && address_is_stand_in(&seen->address);

	if (!stand_in || !use->private) {
		use->address = seen->address;
		use->has_address = seen->has_address;
	}
	use->stand_in |= stand_in;
	use->private |= !stand_in;
	use->trusted |= hinted.text && !hinted.private;
}

/* The kernel cannot tell which of an address's names a connection was meant for. */
static void note_other_names(struct learner *learner, const json_t *event, __u32 service)
{
	const json_t *name;
	size_t i;

	json_array_foreach(json_object_get(event, "other_names"), i, name) {
		struct use seen = lookup_of(json_string_value(name) ?: "");
		struct use *lookup =
			is_one_name(seen.host) ? find_use(learner, &learner->lookups, &seen) : NULL;

		if (lookup && !lookup->service)
			lookup->service = service;
	}
}

static void note_requests(struct learner *learner, struct use *use, const json_t *event,
                          const struct rule *rule)
{
	size_t room = learner->is_full_of_requests ? 0 : MAX_REQUESTS - learner->request_count;
	size_t before = room;

	use->decrypted |= rule->item_count || event_is_request(event);
	if (!event_is_request(event)) {
		for (size_t i = 0; i < rule->item_count && use->rule_items.count < MAX_RULE_ITEMS;
		     i++)
			item_list_add(&use->rule_items, rule->items[i]);
		return;
	}
	use->requests_logged |= !json_says(event, "verdict", "deny");
	learner->overflowed |= !request_set_add(&use->requests, event, &room);
	learner->request_count += before - room;
}

/* A request that is left out still shows that its host had request rules. */
static void note_decrypted(struct learner *learner, const json_t *event)
{
	AUTO_FREE char *name = field_clipped(event, "name", NAME_SIZE, "");
	struct use seen = { .host = name, .by_name = true };
	struct use *use = read_service(event, &seen.service) && is_one_name(name)
	                          ? find_use(learner, &learner->uses, &seen)
	                          : NULL;

	if (use)
		use->decrypted = true;
}

static void note_connection(struct learner *learner, struct use *use, const struct use *seen,
                            const json_t *event)
{
	AUTO(rule_clear) struct rule rule = { 0 };
	bool allowed = json_says(event, "verdict", "allow");

	/* A hint with items has the options of the host's request rules, and stands in for them. */
	read_rule(allowed ? json_text(event, "rule") : field_hinted_entry(event), &rule);
	if (!allowed && !rule.item_count)
		rule_clear(&rule);
	note_requests(learner, use, event, &rule);

	unsigned check = 1 << check_passed(event, &rule, use->service);

	use->unowned |= !json_text(event, "comm");
	use->checks |= check;
	use->denied_checks |= seen->denied ? check : 0;
	note_guard(use, seen, event, &rule);
	note_other_names(learner, event, use->service);
	if (use->by_name && seen->has_address)
		remember_name(learner, &seen->address, use);
}

/* A record with no port is taken to be for 443. Its event does not tell TCP from UDP. */
static void note_target(struct learner *learner, const struct use *lookup, const json_t *event)
{
	json_int_t port = json_integer_value(json_object_get(event, "port"));
	AUTO_FREE char *via = field_clipped(event, "via", NAME_SIZE, "");
	struct use seen = { .host = lookup->host,
		            .by_name = true,
		            .via = via,
		            .service = SERVICE(PROTO_TCP,
		                               port >= 1 && port <= PORT_MAX ? port : 443) };

	find_use(learner, &learner->targets, &seen);
}

static void note_lookup(struct learner *learner, struct use *use, const struct use *seen,
                        const json_t *event)
{
	if (json_text(event, "via"))
		note_target(learner, use, event);

	/* A resolver answers 0.0.0.0 to block a name. */
	if (seen->has_address && address_is_unspecified(&seen->address))
		return;
	note_guard(use, seen, event, &(struct rule){ 0 });
	use->unlisted |= !json_says(event, "hint", HINT_TRUST_STAND_INS) &&
	                 (json_says(event, "verdict", "would-deny") ||
	                  json_says(event, "reason", "private-address"));
}

void learner_add(struct learner *learner, const json_t *event)
{
	bool denied =
		json_says(event, "verdict", "deny") || json_says(event, "verdict", "would-deny");
	bool lookup = json_says(event, "proto", "dns");
	bool lacks_trust = denied && json_says(event, "hint", HINT_TRUST_STAND_INS);
	struct use seen = { .denied = denied && !lacks_trust };

	if (!denied && !json_says(event, "verdict", "allow"))
		return;
	/* Bytes alone teach nothing: only a new connection tells what the client asked for. */
	if (event_is_usage(event) && (!field_count(event) || !json_text(event, "addr")))
		return;
	learner->lacked_trust |= lacks_trust;
	seen.excluded = read_destination(event, &seen);
	if (!seen.excluded && is_unreadable(event))
		recover_name(learner, &seen);
	if (seen.excluded && !lookup) {
		free(seen.host);
		seen.host = field_destination(event);
		if (json_says(event, "reason", "request-not-allowed") && event_is_request(event))
			note_decrypted(learner, event);
	}

	struct use *use = find_use(learner, lookup ? &learner->lookups : &learner->uses, &seen);

	free(TAKE(seen.host));
	if (!use)
		return;
	use->denied |= seen.denied;
	programs_add(&use->programs, json_text(event, "comm"));
	if (!use->excluded)
		note_connection(learner, use, &seen, event);
	else if (!strcmp(use->excluded, ONLY_LOOKED_UP))
		note_lookup(learner, use, &seen, event);
}

static void use_free(void *value)
{
	struct use *use = value;

	programs_clear(&use->programs);
	request_set_clear(&use->requests);
	item_list_clear(&use->rule_items);
	free(use->host);
	free(use->via);
	free(use);
}

void learner_release(struct learner *learner)
{
	table_clear(&learner->uses, use_free);
	table_clear(&learner->lookups, use_free);
	table_clear(&learner->targets, use_free);
	table_clear(&learner->latest, NULL);
}
