#include "policy/words.h"

#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "util/alloc.h"

#define MAX_WORD 32
#define TOKEN_LETTERS                                                                              \
	"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"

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
		[REASON_GATEWAY] = "gateway-required",
		[REASON_REQUEST] = "request-not-allowed",
		[REASON_CREDENTIAL] = "foreign-credential",
		[REASON_CERTIFICATE] = "bad-certificate",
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

size_t word_distance(const char *typed, const char *word)
{
	size_t row[MAX_WORD + 1], length = strnlen(word, MAX_WORD);

	for (size_t j = 0; j <= length; j++)
		row[j] = j;
	for (size_t i = 0; typed[i] && i < MAX_WORD; i++) {
		size_t diagonal = row[0]++;

		for (size_t j = 1; j <= length; j++) {
			size_t swap = diagonal + (strncasecmp(&typed[i], &word[j - 1], 1) != 0);

			diagonal = row[j];
			row[j] = MIN(swap, MIN(row[j], row[j - 1]) + 1);
		}
	}
	return row[length];
}

bool word_is_token(const char *text)
{
	return *text && !text[strspn(text, TOKEN_LETTERS)];
}
