#include "report/learn.h"

#include <string.h>

#include "policy/name.h"
#include "policy/ports.h"
#include "policy/words.h"
#include "shared/address.h"
#include "util/net.h"
#include "util/text.h"

/* Look-ups are counted apart, so that a flood of them crowds out no connection. */
#define MAX_USES 20000
#define ADDRESSES_PER_USE 8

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
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	return name_is_plain(name) &&
	       !rule_from_entry(&(struct entry){ .to = name }, &rule, &ignored) &&
	       rule.host.kind == HOST_NAME && !strcmp(rule.host.text, name);
}

/* Fills in the host, address and service. Returns why no rule may be made of them, or NULL. */
static const char *read_destination(const json_t *event, struct use *seen)
{
	seen->has_address = address_parse(json_text(event, "addr") ?: "", &seen->address);
	seen->address = address_canonical(&seen->address);
	seen->by_name = json_text(event, "name");
	seen->host = field_clipped(event, "name", NAME_SIZE, address_format(&seen->address).text);

	if (json_text(event, "direction"))
		return "a caller, which 'inbound: deny' refuses";
	if (json_says(event, "reason", "deny-rule"))
		return "a deny rule covers it";
	if (json_says(event, "reason", "lockdown"))
		return "tried during a lockdown";
	if (json_says(event, "reason", "budget-spent"))
		return "over the budget of max_sent";
	if (seen->has_address && address_is_metadata(&seen->address))
		return "cloud metadata, which hands out credentials";
	if (json_says(event, "proto", "dns"))
		return "looked up, but never connected to";
	if (json_says(event, "reason", "protocol-not-allowed") ||
	    !read_service(event, &seen->service) || !(seen->by_name || seen->has_address))
		return "no rule can allow it";
	return NULL;
}

/* Returns NULL once the table is full. */
static struct use *find_use(struct learner *learner, const json_t *event, const struct use *seen)
{
	bool lookup = json_says(event, "proto", "dns");
	struct table *table = lookup ? &learner->lookups : &learner->uses;
	AUTO_FREE char *label = seen->excluded && !lookup ? field_destination(event) : NULL;
	AUTO_FREE char *key = xasprintf("%d %u %s %s", seen->by_name, seen->service,
	                                seen->excluded ?: "", label ?: seen->host);
	struct use *use = table_get(table, key, strlen(key));

	if (use)
		return use;
	if (table->count >= (learner->limit ?: MAX_USES)) {
		learner->overflowed = true;
		return NULL;
	}
	use = xmemdup(seen, sizeof(*seen));
	use->host = TAKE(label) ?: xstrdup(seen->host);
	use->invalid = use->by_name && !use->excluded && !is_one_name(use->host);
	table_put(table, key, strlen(key), use);
	return use;
}

/* The name check could not read the connection, so its event has no name. */
static bool is_unreadable(const json_t *event)
{
	return json_says(event, "reason", "name-mismatch") && !json_text(event, "name");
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

	for (enum check check = 0; check < CHECK_COUNT; check++)
		if (SERVICE_PROTO(service) == PROTO_TCP &&
		    json_says(event, "presented", check_word(check)))
			return check;
	if (is_unreadable(event) || SERVICE_PROTO(service) != PROTO_TCP)
		return CHECK_NONE;
	return rule_check(allowed_by->text ? allowed_by : &plain, service);
}

static void note_connection(struct use *use, const struct use *seen, const json_t *event)
{
	const char *text = json_says(event, "verdict", "allow") ? json_text(event, "rule") : NULL;
	AUTO(rule_clear) struct rule rule = { 0 };
	struct error ignored;

	if (text && rule_parse(text, false, &rule, &ignored))
		rule = (struct rule){ 0 };
	use->checks |= 1 << check_passed(event, &rule, use->service);

	/* The host's own addresses are guarded too, which only the reason or the rule tells. */
	if ((seen->has_address && guard_length(&seen->address)) ||
	    json_says(event, "reason", "private-address") ||
	    (rule.private && strchr(use->host, '.'))) {
		use->private = true;
		use->address = seen->address;
		use->has_address = seen->has_address;
	}
}

void learner_add(struct learner *learner, const json_t *event)
{
	bool denied =
		json_says(event, "verdict", "deny") || json_says(event, "verdict", "would-deny");
	struct use seen = { 0 };

	if (!denied && !json_says(event, "verdict", "allow"))
		return;
	seen.excluded = read_destination(event, &seen);
	if (!seen.excluded && is_unreadable(event))
		recover_name(learner, &seen);

	struct use *use = find_use(learner, event, &seen);

	free(seen.host);
	if (!use)
		return;
	use->denied |= denied;
	programs_add(&use->programs, json_text(event, "comm"));
	if (use->excluded)
		return;
	note_connection(use, &seen, event);
	if (use->by_name && seen.has_address)
		remember_name(learner, &seen.address, use);
}

static void use_free(void *value)
{
	struct use *use = value;

	programs_clear(&use->programs);
	free(use->host);
	free(use);
}

void learner_release(struct learner *learner)
{
	table_clear(&learner->uses, use_free);
	table_clear(&learner->lookups, use_free);
	table_clear(&learner->latest, NULL);
}
