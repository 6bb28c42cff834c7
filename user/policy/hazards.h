/* Well-known destinations through which a sandbox can reach much more than their names suggest. */
#pragma once

#include "policy/ruleset.h"

enum hazard_kind {
	HAZARD_RESOLVER, /* answers any look-up over HTTPS or TLS */
	HAZARD_HOSTING,  /* serves anyone who signs up */
};

struct hazard {
	enum hazard_kind kind;
	const char *host; /* a name or an address */
};

/* Fills a table from a rule's address to a hazard that it opens. Clear it with no release. */
void hazards_find(const struct ruleset *ruleset, struct table *by_rule);
const struct hazard *hazard_of(const struct table *by_rule, const struct rule *rule);

/* A stranger's host that the pattern matches, or NULL. */
const char *hazard_tenant_under(const char *pattern);
