#include "policy/hazards.h"

#include "policy/index.h"
#include "util/net.h"
#include "util/text.h"

#define DNS_OVER_TLS 853

/* The hosts come from their vendors' docs. "anyone" stands for a label that a customer chooses.
 * These add to the Public Suffix List, which does not tell what lies deeper under a name. */
static const struct hazard hazards[] = {
	{ HAZARD_RESOLVER, "dns.google" },
	{ HAZARD_RESOLVER, "dns.google.com" },
	{ HAZARD_RESOLVER, "cloudflare-dns.com" },
	{ HAZARD_RESOLVER, "mozilla.cloudflare-dns.com" },
	{ HAZARD_RESOLVER, "chrome.cloudflare-dns.com" },
	{ HAZARD_RESOLVER, "one.one.one.one" },
	{ HAZARD_RESOLVER, "dns.quad9.net" },
	{ HAZARD_RESOLVER, "doh.opendns.com" },
	{ HAZARD_RESOLVER, "dns.nextdns.io" },
	{ HAZARD_RESOLVER, "dns.adguard-dns.com" },
	{ HAZARD_RESOLVER, "doh.cleanbrowsing.org" },
	{ HAZARD_RESOLVER, "dns.mullvad.net" },
	{ HAZARD_RESOLVER, "dns.alidns.com" },
	{ HAZARD_RESOLVER, "doh.pub" },
	{ HAZARD_RESOLVER, "1.1.1.1" },
	{ HAZARD_RESOLVER, "1.0.0.1" },
	{ HAZARD_RESOLVER, "8.8.8.8" },
	{ HAZARD_RESOLVER, "8.8.4.4" },
	{ HAZARD_RESOLVER, "9.9.9.9" },
	{ HAZARD_RESOLVER, "149.112.112.112" },
	{ HAZARD_RESOLVER, "208.67.222.222" },
	{ HAZARD_RESOLVER, "2606:4700:4700::1111" },
	{ HAZARD_RESOLVER, "2606:4700:4700::1001" },
	{ HAZARD_RESOLVER, "2001:4860:4860::8888" },
	{ HAZARD_RESOLVER, "2001:4860:4860::8844" },
	{ HAZARD_RESOLVER, "2620:fe::fe" },
	{ HAZARD_HOSTING, "anyone.s3.amazonaws.com" },
	{ HAZARD_HOSTING, "s3.amazonaws.com" },
	{ HAZARD_HOSTING, "anyone.s3.us-east-1.amazonaws.com" },
	{ HAZARD_HOSTING, "anyone.execute-api.us-east-1.amazonaws.com" },
	{ HAZARD_HOSTING, "anyone.lambda-url.us-east-1.on.aws" },
	{ HAZARD_HOSTING, "storage.googleapis.com" },
	{ HAZARD_HOSTING, "anyone.storage.googleapis.com" },
	{ HAZARD_HOSTING, "script.google.com" },
	{ HAZARD_HOSTING, "anyone.googleusercontent.com" },
	{ HAZARD_HOSTING, "anyone.blob.core.windows.net" },
	{ HAZARD_HOSTING, "anyone.eastus.cloudapp.azure.com" },
	{ HAZARD_HOSTING, "anyone.r2.cloudflarestorage.com" },
	{ HAZARD_HOSTING, "anyone.nyc3.digitaloceanspaces.com" },
	{ HAZARD_HOSTING, "anyone.oss-cn-hangzhou.aliyuncs.com" },
	{ HAZARD_HOSTING, "anyone.global.ssl.fastly.net" },
	{ HAZARD_HOSTING, "anyone.sharepoint.com" },
	{ HAZARD_HOSTING, "anyone.atlassian.net" },
	{ HAZARD_HOSTING, "anyone.hf.space" },
};

static void try_port(const struct ruleset *ruleset, const struct hazard *hazard, __u16 port,
                     struct table *by_rule)
{
	struct destination destination = { .service = SERVICE(PROTO_TCP, port) };
	struct address address;

	if (address_parse(hazard->host, &address))
		destination.address = &address;
	else
		destination.name = hazard->host;

	struct explanation explanation = ruleset_explain(ruleset, &destination, 0);
	uintptr_t key = (uintptr_t)explanation.rule;

	if (explanation.verdict.until && !hazard_of(by_rule, explanation.rule))
		table_put(by_rule, &key, sizeof(key), (void *)hazard);
}

void hazards_find(const struct ruleset *ruleset, struct table *by_rule)
{
	for (size_t i = 0; i < ARRAY_SIZE(hazards); i++) {
		try_port(ruleset, &hazards[i], 443, by_rule);
		if (hazards[i].kind == HAZARD_RESOLVER)
			try_port(ruleset, &hazards[i], DNS_OVER_TLS, by_rule);
	}
}

const struct hazard *hazard_of(const struct table *by_rule, const struct rule *rule)
{
	uintptr_t key = (uintptr_t)rule;

	return table_get(by_rule, &key, sizeof(key));
}

const char *hazard_tenant_under(const char *pattern)
{
	for (size_t i = 0; i < ARRAY_SIZE(hazards); i++)
		if (text_starts_with(hazards[i].host, "anyone.") &&
		    index_pattern_matches(pattern, hazards[i].host))
			return hazards[i].host;
	return NULL;
}
