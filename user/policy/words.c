#include "policy/words.h"

#include <netinet/in.h>
#include <string.h>

#include "policy/name.h"
#include "util/net.h"

const char *reason_word(enum reason reason)
{
	static const char *const words[] = {
		[REASON_ADDRESS] = "address-not-allowed",
		[REASON_NAME] = "name-not-allowed",
		[REASON_PORT] = "port-not-allowed",
		[REASON_PRIVATE] = "private-address",
		[REASON_DENY_RULE] = "deny-rule",
		[REASON_NAME_MISMATCH] = "name-mismatch",
		[REASON_PROTOCOL] = "protocol-not-allowed",
		[REASON_EXPIRED] = "expired",
		[REASON_BUDGET] = "budget-spent",
		[REASON_LOCKDOWN] = "lockdown",
		[REASON_DEADLINE] = "expired",
		[REASON_INBOUND] = "deny-rule",
	};

	_Static_assert(ARRAY_SIZE(words) == REASON_COUNT, "a word for each reason");
	return reason < REASON_COUNT ? words[reason] : "unknown";
}

const char *check_word(enum check check)
{
	static const char *const words[] = {
		[CHECK_NONE] = "none",
		[CHECK_TLS] = "tls",
		[CHECK_HTTP] = "http",
	};

	_Static_assert(ARRAY_SIZE(words) == CHECK_COUNT, "a word for each check");
	return check < CHECK_COUNT ? words[check] : "unknown";
}

struct proto_word proto_word(__u32 service)
{
	static const struct proto_word known[] = {
		[PROTO_TCP] = { "tcp" },
		[PROTO_UDP] = { "udp" },
		[PROTO_ICMP] = { "icmp" },
	};
	static const struct {
		unsigned number;
		struct proto_word word;
	} others[] = {
		{ IPPROTO_ICMP, { "icmp" } },       { IPPROTO_IGMP, { "igmp" } },
		{ IPPROTO_TCP, { "tcp" } },         { IPPROTO_UDP, { "udp" } },
		{ IPPROTO_DCCP, { "dccp" } },       { IPPROTO_GRE, { "gre" } },
		{ IPPROTO_ESP, { "esp" } },         { IPPROTO_AH, { "ah" } },
		{ IPPROTO_ICMPV6, { "icmp" } },     { IPPROTO_SCTP, { "sctp" } },
		{ IPPROTO_UDPLITE, { "udplite" } }, { IPPROTO_RAW, { "raw" } },
		{ IPPROTO_MPTCP, { "mptcp" } },
	};
	struct proto_word word;

	if (SERVICE_PROTO(service) < PROTO_OTHER)
		return known[SERVICE_PROTO(service)];
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (others[i].number == SERVICE_PORT(service))
			return others[i].word;
	snprintf(word.text, sizeof(word.text), "%u", SERVICE_PORT(service));
	return word;
}

static bool a_rule_would_help(enum reason reason)
{
	return reason == REASON_ADDRESS || reason == REASON_NAME || reason == REASON_PORT ||
	       reason == REASON_PRIVATE || reason == REASON_NAME_MISMATCH ||
	       reason == REASON_EXPIRED;
}

/* The entry goes through the parser, so a hint is canonical and is of the kind that was meant: a
 * sandbox may ask for the name "10.0.0.1". */
static char *format_hint(const char *host, enum host_kind kind, __u32 service, bool private)
{
	bool web = service == SERVICE(PROTO_TCP, 443) || service == SERVICE(PROTO_TCP, 80);
	AUTO(rule_clear) struct rule rule = { 0 };
	AUTO_FREE char *to = NULL;
	struct error ignored;

	if (SERVICE_PROTO(service) == PROTO_ICMP)
		to = xasprintf("%s/icmp", host);
	else if (web && kind == HOST_NAME)
		to = xstrdup(host);
	else
		to = xasprintf(strchr(host, ':') ? "[%s]:%u/%s" : "%s:%u/%s", host,
		               SERVICE_PORT(service), proto_word(service).text);

	struct entry entry = { .to = to, .private = private ? CHOICE_YES : CHOICE_UNSET };

	if (rule_from_entry(&entry, &rule, &ignored) || rule.host.kind != kind)
		return NULL;
	return xasprintf("allow %s", rule.text);
}

char *hint_for(const struct destination *destination, enum reason reason)
{
	const char *name = destination->name;
	bool private = reason == REASON_PRIVATE || destination->own_address;
	struct address address = { 0 };

	if (!a_rule_would_help(reason) || SERVICE_PROTO(destination->service) >= PROTO_OTHER)
		return NULL;
	if (destination->address) {
		address = address_canonical(destination->address);
		private |= guard_length(&address) != 0;
	}
	if (name && !address_is_metadata(&address))
		return name_is_plain(name)
		               ? format_hint(name, HOST_NAME, destination->service, private)
		               : NULL;
	if (!destination->address)
		return NULL;
	return format_hint(address_format(&address).text, HOST_PREFIX, destination->service, false);
}

char *hint_for_lookup(const char *name, enum reason reason)
{
	return hint_for(&(struct destination){ .name = name, .service = SERVICE(PROTO_TCP, 443) },
	                reason);
}
