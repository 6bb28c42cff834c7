/* sandbox-runtime and Claude Code: a TCP proxy. A denial wins, and no port means every port. */
#include <string.h>

#include "import/importer.h"
#include "policy/ports.h"
#include "util/net.h"
#include "util/text.h"

#define FETCH_RULE "WebFetch(domain:"

static const struct dialect allowing = { .wildcards = WILDCARDS_LEADING,
	                                 .qualified = true,
	                                 .ports = true,
	                                 .name_ports = ":*",
	                                 .address_ports = ":*" };
static const struct dialect denying = { .deny = true, .ports = true };

static json_t *find_network(const struct source *source)
{
	return json_object_get(json_object_get(source->root, "sandbox"), "network")
	               ?: json_object_get(source->root, "network");
}

static bool matches(const struct source *source)
{
	const json_t *network = find_network(source);

	return json_object_get(network, "allowedDomains") ||
	       json_object_get(network, "deniedDomains");
}

/* Claude Code may apply the domains of its WebFetch permissions to the sandbox too. */
static void read_permissions(struct import *import, const char *key, bool deny)
{
	const json_t *permissions = json_object_get(import->source->root, "permissions");
	const json_t *list = import_array(import, permissions, key), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		const char *text = json_string_value(item);

		if (!text || !text_starts_with(text, FETCH_RULE))
			continue;
		text += strlen(FETCH_RULE);

		AUTO_FREE char *domain = xstrndup(text, strcspn(text, ")"));
		AUTO_FREE char *where = xasprintf("permissions.%s[%zu]", key, index);

		if (deny)
			import_entry(import, where, domain, &denying);
		else
			import_warn(import, "%s (%s) is left out: it is a permission of one tool",
			            where, import_safe_text(domain));
	}
}

/* What sandbox-runtime's schema refuses, though a policy would take it. */
static const char *why_invalid(const char *text)
{
	const char *colon = strrchr(text, ':');
	size_t length = strcspn(text, ":");

	if (*text != '[' && colon && colon != text + length)
		return "sandbox-runtime needs brackets around an IPv6 address";
	if (colon && colon[1] == '0' && !strchr(colon, ']'))
		return "sandbox-runtime takes no port that starts with 0";
	if (length && text[length - 1] == '.')
		return "sandbox-runtime takes no final dot";
	if (text_starts_with(text, "*.") && !strchr(text + 2, '.'))
		return "sandbox-runtime takes no wildcard over a top-level domain";
	return NULL;
}

static void read_allowed(struct import *import, const json_t *network)
{
	const json_t *list = import_array(import, network, "allowedDomains"), *item;
	size_t index;

	json_array_foreach(list, index, item) {
		AUTO_FREE char *where = xasprintf("allowedDomains[%zu]", index);
		const char *text = json_string_value(item), *why = text ? why_invalid(text) : NULL;

		if (text && (!strcmp(text, "*") || text_starts_with(text, "*:")))
			import_fail(
				import,
				"%s is a bare '*', which sandbox-runtime refuses; list the domains",
				where);
		else if (why)
			import_drop(import, where, false, why);
		else
			import_entry(import, where, text, &allowing);
	}
}

/* Denies the host of each HOST[:PORT][/PATH] in `value`, which is one, a list, or { path: ... }. */
static void deny_hosts(struct import *import, const char *key, const json_t *value)
{
	const char *text = json_string_value(value);
	const json_t *item;
	size_t index;

	if (!value || json_is_null(value))
		return;
	if (json_object_get(value, "path")) {
		deny_hosts(import, key, json_object_get(value, "path"));
		return;
	}
	if (json_is_array(value)) {
		json_array_foreach(value, index, item)
			deny_hosts(import, key, item);
		return;
	}

	AUTO_FREE char *host = text ? xstrndup(text, strcspn(text, "/")) : NULL;

	/* In these lists, a '*' also matches dots. */
	if (host && strchr(host, '*') && (strrchr(host, '*') != host || !strchr(".:", host[1])))
		import_drop(import, key, true, "a policy has no wildcard that spans labels there");
	import_entry(import, key, host, &denying);
	import_warn(import,
	            "%s is denied as a whole: Postern cannot see requests, as '%s' needs to",
	            import_safe_text(host), key);
}

/* Rules on methods and paths bind a host even if allowedDomains lists it. */
static void read_request_rules(struct import *import, const json_t *network)
{
	static const char *const limits[] = { "allowRead", "askRead", "askWrite", "denyRead",
		                              "denyWrite" };
	const json_t *writable = import_array(import, network, "allowWrite"), *item;
	size_t index;

	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		deny_hosts(import, limits[i], json_object_get(network, limits[i]));
	deny_hosts(import, "mitmProxy",
	           json_object_get(json_object_get(network, "mitmProxy"), "domains"));
	json_array_foreach(writable, index, item) {
		const char *text = json_string_value(item);

		if (text && !strchr(text, '/'))
			import_warn(import,
			            "allowWrite[%zu] is left out; list its host in allowedDomains",
			            index);
		else
			deny_hosts(import, "allowWrite", item);
	}
}

static int compare_ports(const void *one, const void *other)
{
	return *(const __u16 *)one - *(const __u16 *)other;
}

/* Denies each TCP port of an address that is not in the list `open`, where 0 is every port. */
static void deny_other_ports(struct import *import, const char *address, const json_t *open)
{
	AUTO_FREE __u16 *ports = NULL;
	size_t count = 0, index;
	const json_t *item;
	unsigned next = 1;

	json_array_foreach(open, index, item) {
		if (!json_integer_value(item))
			return;
		*APPEND(ports, count) = json_integer_value(item);
	}
	if (count)
		qsort(ports, count, sizeof(*ports), compare_ports);
	for (size_t i = 0; i <= count; i++) {
		unsigned end = i < count ? ports[i] : PORT_MAX + 1;
		AUTO_FREE char *range = xasprintf(":%u-%u", next, end - 1);

		if (next < end)
			import_add(import, address, range, &denying);
		next = end + 1;
	}
}

/* Adds the addresses that the policy allows so far to `hosts`. Returns { ADDRESS: [PORT] }, where 0
 * is every port. */
static json_t *find_allowed_addresses(const struct import *import, struct hosts *hosts)
{
	json_t *ports = json_object(), *unused;
	const char *text;

	json_object_foreach(import->allow, text, unused) {
		AUTO(rule_clear) struct rule rule = { 0 };
		struct error ignored;

		if (rule_parse(text, false, &rule, &ignored) || rule.host.kind != HOST_PREFIX)
			continue;
		if (!json_object_get(ports, rule.host.text)) {
			struct host *host = APPEND(hosts->items, hosts->count);

			*host = rule.host;
			host->text = xstrdup(rule.host.text);
			json_object_set_new(ports, host->text, json_array());
		}

		const struct range *range = rule.ranges;

		json_array_append_new(
			json_object_get(ports, rule.host.text),
			json_integer(range->first == range->last ? SERVICE_PORT(range->first) : 0));
	}
	return ports;
}

/* No name may resolve into these ranges, except to an address and port that is allowed itself. In a
 * policy a denial wins, so those are cut out. */
static void read_denied_addresses(struct import *import, const json_t *network)
{
	AUTO(hosts_clear) struct hosts denied = { 0 }, allowed = { 0 }, rest = { 0 };
	AUTO_JSON json_t *ports = find_allowed_addresses(import, &allowed);
	const struct address any_ipv4 = address_from_ipv4(0);

	hosts_read_list(import, network, "deniedResolvedAddresses", &denying, &denied);
	for (size_t i = 0, count = denied.count; i < count; i++) {
		const struct host range = denied.items[i];
		struct address masked = prefix_mask(&any_ipv4, range.length);

		if (range.kind != HOST_PREFIX)
			import_fail(import,
			            "deniedResolvedAddresses takes only addresses and prefixes");
		/* Node.js matches an IPv4 address against an IPv6 range in its mapped form. */
		else if (range.length < IPV4_PREFIX && address_equal(&masked, &range.address))
			hosts_read(import, "", "0.0.0.0/0", &denying, &denied);
	}
	hosts_merge(&allowed);
	hosts_merge(&denied);
	for (size_t i = 0; i < denied.count; i++)
		hosts_subtract(&denied.items[i], &allowed, true, &rest);
	for (size_t i = 0; i < rest.count; i++)
		import_add(import, rest.items[i].text, "", &denying);
	for (size_t i = 0; i < allowed.count; i++) {
		AUTO(hosts_clear) struct hosts outside = { 0 };
		const char *address = allowed.items[i].text;

		hosts_subtract(&allowed.items[i], &denied, true, &outside);
		if (!outside.count)
			deny_other_ports(import, address, json_object_get(ports, address));
	}
}

static void read_denials(struct import *import, json_t *network)
{
	static const char *const known[] = {
		"allowedDomains",
		"deniedDomains",
		"deniedDomainReasons",
		"deniedResolvedAddresses",
		"allowRead",
		"allowWrite",
		"askRead",
		"askWrite",
		"denyRead",
		"denyWrite",
		"mitmProxy",
		"default",
		"strictAllowlist",
		NULL,
	};

	import_entries(import, network, "deniedDomains", &denying);
	read_denied_addresses(import, network);
	read_request_rules(import, network);
	import_warn_of_others(import, network, known);
}

static void read_sandbox_runtime(struct import *import)
{
	json_t *network = find_network(import->source);
	json_t *outer = json_object_get(import->source->root, "network");

	read_allowed(import, network);
	read_permissions(import, "allow", false);
	read_denials(import, network);
	if (outer != network)
		read_denials(import, outer);
	read_permissions(import, "deny", true);
}

const struct format format_sandbox_runtime = {
	.name = "sandbox-runtime",
	.title = "sandbox-runtime or Claude Code",
	.signature = "network.allowedDomains or network.deniedDomains",
	.structured = true,
	.matches = matches,
	.read = read_sandbox_runtime,
};
